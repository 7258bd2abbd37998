"""What the runner tells the screen or a command. Events come from any of its threads."""

from dataclasses import dataclass

from tui.engine.events import Reading, Round
from tui.library.info import ModelInfo
from tui.library.memory import Footprint
from tui.settings import LOOKUP, OFF

Draft = ModelInfo | str  # a model, OFF or LOOKUP


def draft_key(draft: Draft) -> str:
    return draft if isinstance(draft, str) else draft.key


def draft_setting(draft: Draft) -> str:
    """The draft as a profile names it."""
    return draft if isinstance(draft, str) else draft.path


def draft_label(draft: Draft) -> str:
    return {OFF: "off", LOOKUP: "lookup only"}[draft] if isinstance(draft, str) else draft.label


@dataclass(frozen=True)
class Loaded:
    """A model in memory, as llama.cpp really placed it."""

    model: ModelInfo
    n_ctx: int
    where: str
    ram: Footprint
    devices: dict[str, int]
    private_bytes: int  # RAM that unloading frees. A mapped file counts as free all along.
    kernels: str  # own or stock


@dataclass(frozen=True)
class Progress:
    """Loading or calibrating. A fraction of None means that it is over."""

    what: str
    fraction: float | None


@dataclass(frozen=True)
class Pairing:
    """What is really in use."""

    target: Loaded | None = None
    draft: Draft = OFF
    wanted: Draft = OFF  # differs from `draft` while that loads
    drafts: tuple[Loaded, ...] = ()  # in memory, in use or not
    exact: bool = True
    why_plain: str | None = None  # why this target can't speculate


@dataclass(frozen=True)
class Notice:
    text: str
    error: bool = False


Event = Progress | Pairing | Notice | Reading | Round
