"""What a session starts with. Mistakes in flags are reported here, before the UI starts."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

from tui.base.errors import DeckError
from tui.config import layers
from tui.config.layers import Layer
from tui.engine.draft import BUILT_IN, DraftModel, require_usable_draft
from tui.library.catalog import NotOnDisk
from tui.library.info import ModelInfo
from tui.session.setup.home import Home
from tui.store.chat import Chat
from tui.store.state import State


@dataclass
class Launch:
    home: Home
    interactive: bool = True  # if not, nothing is recovered, and no choice is remembered
    layer: Layer = field(default_factory=dict)  # the profile or the last pairing, and the flags
    flags: Layer = field(default_factory=dict)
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
    notices: list[str] = field(default_factory=list)


def for_command(home: Home, flags: Layer, profile: str | None) -> Launch:
    _, _, start = home.starting_point(flags, profile)
    launch = Launch(home, interactive=False, layer=layers.merge(start, flags))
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
        launch.profile, launch.saved, start = home.starting_point(flags, profile)
    except DeckError as error:
        if profile is not None:
            raise
        launch.notices.append(str(error))
    _check_pair(home, flags.get("target"), flags.get("draft"))
    if resume:
        state = home.state.read()
        launch.edits = _unsaved(state, flags)
        if "system" in launch.edits:
            launch.system_set_in = state.system_set_in
    launch.layer = layers.merge(layers.apply(start, launch.edits), flags)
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
