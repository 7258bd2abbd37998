"""What decoding reports while it writes a reply."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tui.message.deltas import Delta
from tui.message.parts import Parts
from tui.message.stats import Stats

if TYPE_CHECKING:
    from tui.decoding.logprobs import TokenLogprobs


@dataclass(frozen=True, slots=True)
class Token:
    id: int | None  # None for text that was held back until the reply's end
    deltas: tuple[Delta, ...]
    source: str  # the drafter whose draft token it was, or the target
    rejected: str = ""  # the text of the draft tokens that were rejected in its favour
    logprobs: "TokenLogprobs | None" = None  # if asked for, and it is part of the answer


@dataclass(frozen=True)
class PrefillProgress:
    """In tokens of the part of the prompt that wasn't cached."""

    done: int
    total: int
    cached: int = 0  # the tokens before those
    at: float = field(default_factory=time.monotonic, compare=False)  # it may be read much later


@dataclass(frozen=True)
class Round:
    """The result of one decoding step. A reply's last round has a stop reason in `stats`."""

    tokens: tuple[Token, ...]
    parts: Parts  # the whole reply so far, including a partial reply that it continues
    stats: Stats
    draft_paused: bool = False
    stop_string: str | None = None  # that ended the answer

    @property
    def deltas(self) -> list[Delta]:
        return [delta for token in self.tokens for delta in token.deltas]
