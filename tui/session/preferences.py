"""Holds what the user has requested: the target, the draft, the settings and the profile."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from tui.base import files
from tui.config import layers
from tui.config.layers import Layer
from tui.engine.draft import LOOKUP, Draft
from tui.library.info import ModelInfo
from tui.session.setup.home import Home
from tui.session.setup.launch import PAIRING, Launch
from tui.session.snapshot import Requested
from tui.session.tasks import SessionTasks, background
from tui.store.state import ChatFlags, State

Undo = Callable[[], None]


@dataclass(frozen=True)
class Profile:
    name: str
    saved: Layer  # as it was read
    # The paths that its target and draft names resolve to. While those paths are in use, the
    # settings keep the profile's names for them.
    found: Mapping[str, str] = field(default_factory=dict)


class Preferences:
    def __init__(self, tasks: SessionTasks, home: Home, launch: Launch) -> None:
        self._tasks = tasks
        self._home = home
        self._persists = launch.interactive
        self._has_flags = launch.has_flags or bool(launch.mcp_files)
        self.mcp_files = tuple(str(files.expand(name).absolute()) for name in launch.mcp_files)
        # The chat that has these flags, and those that the state has yet to get, by their keys.
        self._flagged_chat = launch.chat.key if launch.chat else None
        self._chat_flags: dict[str, ChatFlags | None] = {}
        self.layer = launch.layer  # the settings that a profile would hold
        self._flags = layers.flatten(launch.flags)
        self.profile = Profile(launch.profile, launch.saved) if launch.profile else None
        self._edits = dict(launch.edits)  # made in the app and not saved, by dotted key
        self._target: ModelInfo | None = None
        self._draft: Draft = LOOKUP
        self._targets_with_mtp: set[str] = set()  # targets' paths
        # A reopened chat's system prompt, never saved in a profile.
        self._chat_system: str | None = None
        self._chat_key: str | None = None
        # The chat for which the layer's system prompt was set.
        self._system_set_in: str | None = None
        self._unwritten: set[Callable[[State], None]] = set()
        self._flushing = threading.Lock()
        self._chosen_by_user = True  # the user chose the target, and not a program
        self.requested = self._saved_pairing = self._describe()

    def _describe(self) -> Requested:
        settings = self._home.settings(self._target, self.layer)
        if self._chat_system is not None:
            settings = replace(settings, system=self._chat_system)
        unsaved = layers.changes(self.profile.saved, self.layer) if self.profile else self._edits
        return Requested(
            settings,
            self._target,
            self._draft,
            self.profile.name if self.profile else None,
            self._sources(),
            tuple(unsaved),
        )

    def _sources(self) -> dict[str, str]:
        model = self._target.default_layer if self._target else {}
        sources = dict.fromkeys(layers.flatten(model), "model")
        sources |= dict.fromkeys(layers.flatten(self._home.config_layer), "config")
        saved = layers.flatten(self.profile.saved if self.profile else {})
        for key, value in layers.flatten(self.layer).items():
            if saved.get(key) == value:
                sources[key] = "profile"
            elif key in ("target", "draft"):
                sources[key] = "in use"
            elif key not in self._edits and self._flags.get(key) == value:
                sources[key] = "flag"
            else:
                sources[key] = "set here"
        if self._chat_system is not None:
            sources["system"] = "this chat"
        return sources

    def _changed(self) -> None:
        self.requested = self._describe()
        self._tasks.changed()

    def change(self, values: Mapping[str, object]) -> None:
        """Set checked values by their dotted keys. None unsets one."""
        self.layer = layers.apply(self.layer, values)
        self._edits = {**self._edits, **values}
        if "system" in values:
            self.override_chat_system()
        self._changed()
        self.remember_edits()

    def assume(self, values: Mapping[str, object]) -> None:
        """`change`, for a program. As with a flag, the next run doesn't have these values."""
        self.layer = layers.apply(self.layer, values)
        self._flags = {**self._flags, **values}
        self._changed()

    def enter_chat(self, key: str, system: str | None) -> None:
        self._chat_key, self._chat_system = key, system
        self._changed()

    def override_chat_system(self) -> None:
        self._system_set_in, self._chat_system = self._chat_key, None
        self._changed()

    def switch_pairing(
        self,
        layer: Layer,
        profile: Profile | None,
        target: ModelInfo,
        draft: Draft | None,
        has_head: bool,
        chosen_by_user: bool,
    ) -> Undo:
        """Switch to another pairing. It is saved for the next run only if `chosen_by_user`.

        A `draft` of None means that the layer's draft wasn't found. Its name stays in the layer.
        """
        before = self.layer, self.profile, self._target, self._draft, self._edits, self._chat_system
        was_chosen, self._chosen_by_user = self._chosen_by_user, chosen_by_user

        def undo() -> None:
            self._chosen_by_user = was_chosen
            self.layer, self.profile, self._target, self._draft, self._edits, self._chat_system = (
                before
            )
            self._changed()

        self.layer, self.profile, self._target = layer, profile, target
        if has_head:
            self._targets_with_mtp.add(target.path)
        flat = layers.flatten(layer)
        kept = {key: value for key, value in self._edits.items() if flat.get(key) == value}
        if kept != self._edits:
            self._edits = kept
            self.remember_edits()
        self._set_model_name("target", target.setting)
        self._draft = LOOKUP
        if draft:
            self.choose_draft(draft)
        self._changed()
        return undo

    def choose_draft(self, draft: Draft) -> Undo:
        last, name = self._draft, self.layer.get("draft")

        def undo() -> None:
            self._draft, self.layer = last, layers.apply(self.layer, {"draft": name})
            self._changed()

        self._draft = draft
        self._set_model_name("draft", draft.setting)
        self._changed()
        return undo

    def _set_model_name(self, key: str, path: str) -> None:
        profile = self.profile
        name = profile.saved.get(key) if profile and profile.found.get(key) == path else path
        self.layer = layers.apply(self.layer, {key: name})

    async def save(self, name: str) -> None:
        """Save a profile. If it is the one in use, only the user's changes are written."""
        layer, profile = self.layer, self.profile
        loaded = profile.saved if profile and profile.name == name else None
        await background(lambda: self._home.profiles.save(name, layer, loaded))
        found = profile.found if profile else {}
        same = {k: v for k, v in found.items() if profile and profile.saved.get(k) == layer.get(k)}
        self.profile = Profile(name, layer, same)
        self._edits = layers.changes(layer, self.layer)
        self._changed()
        self.remember_edits()
        self.remember_pairing()

    async def rename_profile(self, name: str, new_name: str | None) -> None:
        """Rename any profile, or delete it if `new_name` is None."""
        await background(lambda: self._home.rename_profile(name, new_name))
        if (profile := self.profile) and profile.name == name:
            self.profile = Profile(new_name, profile.saved, profile.found) if new_name else None
            self._changed()

    def adopt_pairing(self) -> None:
        """Make a pairing that was only being tried the user's choice."""
        self._chosen_by_user = True
        self.remember_pairing()

    def remember_pairing(self) -> None:
        if self._chosen_by_user:
            self._saved_pairing = self.requested
            self._remember(self._write_pairing)
            self._remember_flags()

    def remember_edits(self) -> None:
        self._remember(self._write_edits)
        self._remember_flags()

    def remember_for_chat(self, key: str, is_new: bool) -> None:
        """So that --continue restores the settings. A command's flags go only to a new chat."""
        self._flagged_chat = self._chat_key = key
        self.remember_edits()
        if is_new and self._has_flags:
            self._remember_flags(always=True)

    def _remember_flags(self, always: bool = False) -> None:
        """The chat keeps its own system prompt, and no permission to run a tool."""
        if self._chat_key and self._chat_key == self._flagged_chat and (self._persists or always):
            given = {*self._flags, *PAIRING} - {"system"}
            kept = {key: value for key, value in layers.flatten(self.layer).items() if key in given}
            if self._persists and not self._chosen_by_user:
                chosen = self._saved_pairing.settings
                kept |= {key: name for key in PAIRING if (name := getattr(chosen, key))}
            flags = ChatFlags(self.requested.profile, kept, self.mcp_files)
            self._chat_flags[self._chat_key] = flags if self._has_flags else None
            self._remember(self._write_flags, always)

    def _write_flags(self, state: State) -> None:
        while self._chat_flags:
            state.set_chat_flags(*self._chat_flags.popitem())

    def _write_pairing(self, state: State) -> None:
        requested = self._saved_pairing
        if requested.target:
            state.target, state.profile = requested.target.path, requested.profile
            state.target_name = (
                requested.target.name if requested.target.source == "ollama" else None
            )
            draft = requested.settings.draft or LOOKUP.setting
            state.set_draft(
                state.target, draft, has_mtp_head=state.target in self._targets_with_mtp
            )

    def _write_edits(self, state: State) -> None:
        state.unsaved, state.system_set_in = self._edits, self._system_set_in

    def _remember(self, write: Callable[[State], None], always: bool = False) -> None:
        async def flush() -> None:
            await background(self.flush)

        if self._persists or always:
            self._unwritten.add(write)
            self._tasks.spawn(flush())

    def flush(self) -> None:
        """Write the latest values. Any thread may call this, and in any order."""
        with self._flushing:
            if self._unwritten:
                with self._home.state.remember() as state:
                    while self._unwritten:
                        self._unwritten.pop()(state)
