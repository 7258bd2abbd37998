"""What the engine tells whoever is listening."""

from dataclasses import dataclass, field

from tui.message.parts import Notation
from tui.message.stats import Stats


@dataclass(frozen=True, slots=True)
class Token:
    id: int | None  # None for text that was held back until the end
    text: str
    source: str
    rejected: str = ""  # the guesses that this token overruled


@dataclass(frozen=True)
class PrefillProgress:
    """Progress through the part of the prompt that wasn't cached."""

    done: int
    total: int


@dataclass(frozen=True)
class Round:
    """New tokens. The last round of a reply has a stop reason in its statistics."""

    tokens: tuple[Token, ...]
    stats: Stats
    notation: Notation = field(default_factory=Notation)  # as far as it has been written
    draft_paused: bool = False  # the draft isn't being asked
