"""What a session starts with. Mistakes in flags are reported here, before the UI starts."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tui.base import files
from tui.base.errors import DeckError
from tui.config import layers
from tui.config.layers import Layer
from tui.engine.draft import BUILT_IN, DraftModel, require_usable_draft
from tui.engine.loan import Loan
from tui.library.catalog import NotOnDisk
from tui.library.info import ModelInfo
from tui.session.setup.home import Home
from tui.store.chat import Chat
from tui.store.state import ChatFlags, State

PAIRING = ("target", "draft")
OF_ONE_MODEL = (*PAIRING, "load.mmproj", "prompt.template")


@dataclass
class Launch:
    home: Home
    interactive: bool = True  # if not, nothing is recovered, and no choice is remembered
    layer: Layer = field(default_factory=dict)  # the profile or the last pairing, and the flags
    flags: Layer = field(default_factory=dict)
    has_flags: bool = False  # any setting or a profile came from a command line
    profile: str | None = None
    saved: Layer = field(default_factory=dict)  # that profile, as it is stored
    edits: dict[str, Any] = field(default_factory=dict)  # unsaved, from the run that is continued
    chosen: bool = False  # the user named the model or the profile in this run
    resume: bool = False
    chat: Chat | None = None
    own_system: bool = False  # a system prompt was given, which overrides that chat's
    system_set_in: str | None = None  # the chat whose system prompt `edits` overrides
    mcp_files: tuple[str, ...] = ()  # from flags, as are the allowed tools: no profile holds them
    allowed_tools: tuple[str, ...] = ()
    loan: Loan | None = None  # of another process's model, in place of loading one
    notices: list[str] = field(default_factory=list)


def for_command(
    home: Home, flags: Layer, profile: str | None, resume: bool = False, chat_id: int | None = None
) -> Launch:
    launch = Launch(home, interactive=False, flags=flags)
    start = _start(launch, profile, resume, chat_id)
    launch.layer = layers.merge(start, launch.flags)
    if profile is None and "target" not in flags:  # the state chooses the model
        launch.notices += filter(None, [home.state.problem()])
    return launch


def for_app(
    home: Home, flags: Layer, profile: str | None, resume: bool = False, chat_id: int | None = None
) -> Launch:
    home.config  # noqa: B018 (report a broken config before the UI starts)
    launch = Launch(home, flags=flags, chosen=profile is not None or "target" in flags)
    launch.notices += filter(None, [home.state.problem()])
    home.state.upgrade()
    start: Layer = {}
    try:
        start = _start(launch, profile, resume, chat_id)
    except DeckError as error:
        if profile is not None:
            raise
        launch.notices.append(str(error))
    _check_pair(home, flags.get("target"), flags.get("draft"))
    if resume:
        state = home.state.read()
        launch.edits = _unsaved(state, launch.flags)
        if "system" in launch.edits:
            launch.system_set_in = state.system_set_in
    launch.layer = layers.merge(layers.apply(start, launch.edits), launch.flags)
    launch.own_system = "system" in flags
    if chat_id is not None:
        launch.chat = home.chats.load(chat_id)
    elif resume:
        launch.resume = True
        try:
            latest = home.chats.summaries()[:1]
            launch.chat = home.chats.load(latest[0].id) if latest else None
        except DeckError as error:
            launch.notices.append(str(error))
    return launch


def _start(launch: Launch, profile: str | None, resume: bool, chat_id: int | None) -> Layer:
    """The settings that the flags override. A stored chat's flags go under this run's.

    A profile that is named now replaces them all, and a model those that were another model's.
    """
    home, flags = launch.home, launch.flags
    launch.has_flags = bool(flags or profile)
    pairing: Layer = {}
    if profile is None and (stored := _chat_flags(home, resume, chat_id)):
        launch.has_flags = True
        launch.mcp_files = tuple(name for name in stored.mcp_files if files.exists(Path(name)))
        dropped = OF_ONE_MODEL if "target" in flags else PAIRING
        launch.flags = layers.merge(
            layers.apply(layers.nest(stored.settings), dict.fromkeys(dropped)), flags
        )
        if "target" not in flags:  # as in a profile, their files may have moved
            pairing = {key: stored.settings[key] for key in PAIRING if key in stored.settings}
            profile = stored.profile if stored.profile in home.profiles.names() else None
    launch.profile, launch.saved, start = home.starting_point(flags | pairing, profile)
    return start | pairing


def _chat_flags(home: Home, resume: bool, chat_id: int | None) -> ChatFlags | None:
    with contextlib.suppress(DeckError):  # opening the chat reports what is wrong with it
        key = (resume or chat_id is not None) and home.chats.key_of(chat_id)
        if key and (stored := home.state.read().chat_flags.get(key)):
            layers.check(layers.nest(stored.settings), "the chat's flags")
            return stored
    return None


def _unsaved(state: State, flags: Layer) -> dict[str, Any]:
    given = layers.flatten(flags)
    edits = {key: value for key, value in state.unsaved.items() if key not in given}
    with contextlib.suppress(DeckError):
        layers.check(layers.nest(edits), "the unsaved settings")
        return edits
    return {}


def _check_pair(home: Home, target_name: str | None, draft_name: str | None) -> None:
    if target := _on_disk(home, target_name):
        target.require_usable()
    model = _on_disk(home, draft_name, as_draft=True)
    if model and not model.can_draft:
        model.require_usable()
    draft = DraftModel(model) if model else BUILT_IN.get(draft_name or "")
    if target and draft:
        require_usable_draft(target, draft)


def _on_disk(home: Home, name: str | None, as_draft: bool = False) -> ModelInfo | None:
    if name is None or name in BUILT_IN:
        return None
    try:
        return home.catalog.find(name, as_draft)
    except NotOnDisk:
        return None  # the app fetches it
