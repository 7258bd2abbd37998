"""What the planner needs from anything that guesses."""

from typing import NamedTuple, Protocol

from tui.engine.sampling import Sampler

TARGET, DRAFT, LOOKUP = "target", "draft", "lookup"


class Proposal(NamedTuple):
    token: int
    evidence: int  # a small grade, higher for a safer guess. `Odds` learns what each is worth.


class Drafter(Protocol):
    """`tokens` is the text so far. In `propose` it ends with this round's guesses."""

    def begin(self, tokens: list[int], sampler: Sampler) -> None:
        """Join a reply. The text may have nothing in common with the last."""

    def propose(self, tokens: list[int]) -> Proposal | None:
        """Guess the next token."""

    def commit(self, tokens: list[int]) -> None:
        """The round is over, and `tokens` is what stands."""
