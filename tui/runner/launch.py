"""What the app starts with. Mistakes in flags are reported here, before the screen is taken."""

from dataclasses import dataclass, field

from tui import layers, settings
from tui.errors import DeckError
from tui.layers import Layer
from tui.library.catalog import NotOnDisk
from tui.library.info import ModelInfo
from tui.runner.home import Home
from tui.store.chat import Chat


@dataclass
class Launch:
    home: Home
    layer: Layer = field(default_factory=dict)  # the profile or the last pairing, and the flags
    profile: str | None = None
    chosen: bool = False  # the user named the model or the profile in this run
    chat: Chat | None = None
    chat_system: str | None = None
    notices: list[str] = field(default_factory=list)


def prepare(
    home: Home, flags: Layer, profile: str | None, resume: bool = False, chat_id: int | None = None
) -> Launch:
    home.config  # noqa: B018 (a broken config is an error now, not on the screen)
    launch = Launch(home, chosen=profile is not None or "target" in flags)
    start: Layer = {}
    try:
        launch.profile, start = home.starting_point(flags, profile)
    except DeckError as error:
        if profile is not None:
            raise
        launch.notices.append(str(error))
    launch.layer = layers.merge(start, flags)
    target, draft = (_check(home, flags.get(key)) for key in ("target", "draft"))
    if target and draft:
        from tui.library.pairing import require_compatible

        require_compatible(target, draft)
    if chat_id is not None:
        launch.chat = home.chats.load(chat_id)
    elif resume:
        try:
            latest = home.chats.summaries()[:1]
            launch.chat = home.chats.load(latest[0].id) if latest else None
        except DeckError as error:
            launch.notices.append(str(error))
    if launch.chat and "system" not in flags:
        launch.chat_system = launch.chat.system or ""
    return launch


def _check(home: Home, name: str | None) -> ModelInfo | None:
    if name is None or name in (settings.OFF, settings.LOOKUP):
        return None
    try:
        model = home.catalog.find(name)
    except NotOnDisk:
        return None  # the app fetches it
    if not model.usable:
        raise DeckError(model.clause())
    return model
