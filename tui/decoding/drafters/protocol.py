"""What the planner needs from anything that guesses."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits
from tui.decoding.sampling import Sampler

TARGET, DRAFT, LOOKUP, SCHEMA = "target", "draft", "lookup", "schema"
SMALLEST_WINDOW = 16  # tokens that a neural drafter reads at the least, however short of time
NEAR = 8  # this many unread tokens ride along with its guess, and are no backlog

_CONFIDENCE_GRADES = (0.15, 0.25, 0.35, 0.45, 0.6, 0.75, 0.88, 0.96, 0.99)
_CONFIDENCE_PRIORS = (-1.6, -1.3, -0.5, -0.3, 0.2, 0.7, 1.3, 2.1, 3.4, 4.0)


class Proposal(NamedTuple):
    token: int
    source: str  # who gets the credit
    kind: str  # proposals of one kind are about equally safe. `Odds` learns how safe.
    prior: float  # the log-odds to start from, fitted by `python -m benchmarks.replay fit`
    partial: bool = False  # it was made without having read all of the text
    private: bool = False  # it quotes another chat, so it mustn't be shown unless it is right
    echo: bool = False  # it quotes the reply itself


def graded(token: int, confidence: float, partial: bool = False) -> Proposal:
    """A neural drafter's proposal, by how clearly that token won."""
    grade = bisect.bisect(_CONFIDENCE_GRADES, confidence)
    kind = f"partial draft {grade}" if partial else f"draft {grade}"
    return Proposal(token, DRAFT, kind, _CONFIDENCE_PRIORS[grade], partial)


class Cost(NamedTuple):
    """Seconds, on the machine as it was when the drafter was timed."""

    here: float = 0.0  # a guess at this place
    onward: float = 0.0  # each guess after that
    extra: float = 0.0  # judging one more of the tokens `ahead` along with a guess


class Drafter(Protocol):
    """`tokens` is the text so far. In `cost` and `propose` it ends with this round's guesses.

    The defaults are those of a drafter that costs nothing, which is consulted at every place.
    """

    source: str

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        """Join a reply. The text may have nothing in common with the last."""

    def cost(self, tokens: list[int]) -> Cost:
        """The price of asking, once there is no backlog."""
        return Cost()

    def backlog(self, allowance: float | None) -> float:
        """Seconds of reading that it wants to do first. Past `allowance`, it skips some text.

        With None, the seconds of simply reading on from where it is.
        """
        return 0.0

    def catch_up(self, allowance: float, seconds: float) -> bool:
        """Work off the backlog for up to `seconds`. True if it is gone."""
        return True

    def propose(self, tokens: list[int], ahead: Sequence[int] = ()) -> Proposal | None:
        """Guess the next token. `ahead` is how the text may well go on."""

    def vet(self, tokens: list[int], hint: Proposal) -> Proposal | None:
        """Any free drafter's proposal, in the light of what this one knows. None rules it out."""
        return hint

    def observe(self, checked: Sequence[int], logits: Logits) -> None:
        """The target's logits after the text's last token, and after each guess that it checked."""
        return

    def commit(self, tokens: list[int]) -> None:
        """The round is over, and `tokens` is what stands."""
