"""Commands that save and manage profiles and that change settings."""

import functools
import re

from tui.base import files, text
from tui.base.errors import DeckError
from tui.config import layers
from tui.config.settings import PROFILE_FIELDS, TEXT_OR_PATH, Field
from tui.session.tasks import background
from tui.ui.actions.base import Actions
from tui.ui.screens.dialog import ChoiceDialog, InputDialog
from tui.ui.screens.picker import Choice, Picker

_PROFILE_KEYS = {"ctrl+f": "default", "ctrl+r": "rename", "ctrl+d": "delete"}


class SettingsActions(Actions):
    async def do_save(self, name: str) -> None:
        target, in_use = self.session.target(), self.session.snapshot.requested.profile
        suggested = in_use or re.sub(r"[^\w.]+", "-", target.label.lower())[:60].strip("-.")
        dialog = InputDialog("Save a profile", "A name for this pair and its settings.", suggested)
        name = (name or await self.host.ask(dialog) or "").strip()
        if not name:
            return
        if name != in_use and files.exists(self.session.home.profiles.path(name)):
            question = ChoiceDialog(
                "Save a profile", f"{name} exists already.", {"y": "Replace it"}
            )
            if not await self.host.ask(question):
                return
        await self.session.preferences.save(name)
        self.host.show_notice(f"Saved the profile {name}.")

    def _profile_choices(self) -> list[Choice]:
        default = self.session.home.state.read().default_profile
        choices = []
        for listed in self.session.home.profiles.listing():
            marks = {"in use": self.session.snapshot.requested.profile, "default": default}
            note = ", ".join(mark for mark, name in marks.items() if name == listed.name)
            names = {key: listed.layer.get(key, "default") for key in ("target", "draft")}
            pair = "\n".join(f"{key}: {name.rpartition('/')[2]}" for key, name in names.items())
            if listed.problem:
                choices.append(Choice(listed.name, listed.name, "broken", listed.problem, "error"))
            else:
                choices.append(Choice(listed.name, listed.name, note, pair))
        return choices

    async def do_profile(self, name: str) -> None:
        empty = f"No profiles found. {self.main.keys.hint('save')} saves one."
        start = self.session.snapshot.requested.profile
        while not name:
            choices = await background(self._profile_choices)
            picker = Picker("Profiles", choices, "switch", _PROFILE_KEYS, start, empty=empty)
            picked = await self.host.ask(picker)
            if picked is None:
                return
            key, start = picked
            if key == "enter":
                name = picked[1]
            else:
                await self._manage_profile(_PROFILE_KEYS[key], picked[1])
        self.session.target_switcher.open_profile(name)
        self.main.go_to("chat")

    async def _manage_profile(self, verb: str, name: str) -> None:
        home, new_name = self.session.home, None
        if verb == "default":
            is_default = home.state.read().default_profile == name
            await background(lambda: home.set_default_profile(None if is_default else name))
            return
        if verb == "rename":
            new_name = await self.host.ask(InputDialog("Rename a profile", "Its new name.", name))
            if not new_name:
                return
        elif not await self.host.ask(
            ChoiceDialog("Delete a profile", f"Delete {name}?", {"y": "Delete"})
        ):
            return
        await self.session.preferences.rename_profile(name, new_name)

    def _value(self, key: str) -> str:
        current = self.session.snapshot.requested.settings
        return layers.format_value(functools.reduce(getattr, key.split("."), current))

    def _setting_choice(self, field: Field) -> Choice:
        asked, key = self.session.snapshot.requested, field.key
        label = f"{key} (unsaved)" if key in asked.unsaved else key
        source = asked.sources.get(key, "default")
        role = "muted" if source == "default" else "accent"
        value = self._value(key) or "unset"
        value = value.rpartition("/")[2] if key in ("target", "draft") else value
        return Choice(key, label, value, _help(field), role, aside=source)

    async def do_set(self, argument: str) -> None:
        if argument:
            key, _, typed = re.sub(r"\s*=\s*|\s+", " ", argument, count=1).partition(" ")
            await self._edit(_find_field(key), typed or None)
        else:
            await self._browse_settings()
        self.session.target_switcher.apply()

    async def _browse_settings(self) -> None:
        key = ""
        while picked := await self.host.ask(
            Picker(
                "Settings",
                [*map(self._setting_choice, PROFILE_FIELDS.values())],
                "change",
                start=key,
            )
        ):
            key = picked[1]
            await self._edit(PROFILE_FIELDS[key], None)

    async def _edit(self, field: Field, typed: str | None) -> None:
        """Set a field. With no `typed` value, show a dialog until the value is valid."""
        if typed is not None:
            await self._apply(field, typed)
            return
        words = f"{_help(field)} Leave it empty for the default."
        lines, typed, problem = (
            field.key in ("system", *TEXT_OR_PATH),
            self._value(field.key),
            "",
        )
        while (
            typed := await self.host.ask(InputDialog(field.key, words, typed, lines, problem))
        ) is not None:
            try:
                await self._apply(field, typed)
            except DeckError as error:
                problem = str(error)
            else:
                return

    async def _apply(self, field: Field, typed: str) -> None:
        if field.key == "target":
            self.host.perform("model", typed)
        elif field.key == "draft":
            usual = await self.session.library.default_draft(self.session.target())
            self.host.perform("draft", typed or usual.setting)
        else:
            self.session.set(field.key, layers.parse(field.key, typed))
            value = text.one_line(self._value(field.key))[:60] or "unset"
            self.host.show_notice(
                f"{field.key} is now {value}. {self.main.keys.hint('save')} saves it."
            )


def _help(field: Field) -> str:
    return f"{field.sentence} It takes {field.expects}."


def _find_field(name: str) -> Field:
    """Find a setting by its dotted key, or by the last part of that key."""
    known = {
        key.rpartition(".")[2]: field for key, field in PROFILE_FIELDS.items()
    } | PROFILE_FIELDS
    if name not in known:
        raise DeckError(f"There is no setting {name}.{text.suggestion(name, known)}")
    return known[name]
