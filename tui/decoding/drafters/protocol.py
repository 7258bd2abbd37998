"""What the planner needs from a drafter."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tui.decoding.costs import DrafterCosts
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits
from tui.decoding.sampling import Sampler
from tui.prompt.prompt import Prompt

TARGET, DRAFT, LOOKUP, SCHEMA = "target", "draft", "lookup", "schema"  # a token's sources
MIN_WINDOW = 16  # a neural drafter prefills at least this many tokens, however short of time
MAX_INLINE_PREFILL = 8  # this many missing tokens join its next pass, and need no prefill

_CONFIDENCE_GRADES = (0.15, 0.25, 0.35, 0.45, 0.6, 0.75, 0.88, 0.96, 0.99)
_CONFIDENCE_PRIORS = (-1.6, -1.3, -0.5, -0.3, 0.2, 0.7, 1.3, 2.1, 3.4, 4.0)


class Proposal(NamedTuple):
    """A drafter's candidate for one position. The planner decides whether it is verified."""

    token: int
    source: str  # credited in the statistics
    kind: str  # `AcceptanceModel` learns one acceptance rate for each kind
    prior: float  # the log-odds of acceptance to start from, fitted by `benchmarks.replay`
    partial: bool = False  # the drafter has seen only the end of the text
    private: bool = False  # it quotes another chat, so it mustn't be shown if it is rejected
    echo: bool = False  # it quotes the reply itself


def neural_proposal(token: int, confidence: float, partial: bool = False) -> Proposal:
    """`confidence` is the probability that the drafter gives the token."""
    grade = bisect.bisect(_CONFIDENCE_GRADES, confidence)
    kind = f"partial draft {grade}" if partial else f"draft {grade}"
    return Proposal(token, DRAFT, kind, _CONFIDENCE_PRIORS[grade], partial)


class DraftCost(NamedTuple):
    """Seconds, at the speed that the machine had when the drafter was timed."""

    now: float = 0.0  # calling `propose` at this position
    next: float = 0.0  # each call after that
    per_lookahead: float = 0.0  # each token of `lookahead` that joins a call
    block: int = 1  # how many proposals one call pays for


class DraftPass(NamedTuple):
    """One sequence's part of a drafter's pass, which may be batched with the others' parts."""

    part: Any
    width: int  # its tokens
    run: Callable[[list[Any]], Sequence[Any]]  # several parts, giving a result for each
    costs: DrafterCosts
    deliver: Callable[[Any], None]


class Drafter(Protocol):
    """`tokens` is the text so far. In `cost` and `propose` it ends with this round's draft.

    The defaults are those of a free drafter, such as prompt lookup, which is consulted at every
    position. A neural drafter runs a model, and only where the planner expects that to pay.
    """

    source: str
    neural: bool = False
    call_seconds: float = 0.0005  # of Python around a neural proposal, which `cost` leaves out
    reads_ahead: bool = False  # its prefill needs nothing of the target, so it can come at any time

    def prepare(self, prompt: Prompt, seconds: float | None = 0) -> bool:
        """For a drafter that needs more than ids. True once it can `begin`, waiting this long."""
        return True

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        """Join a reply, at its start or later. It may have nothing in common with the last."""
        return

    def cost(self, tokens: list[int]) -> DraftCost:
        """The cost of `propose`, once the drafter's prefill is done."""
        return DraftCost()

    def prefill_seconds(self, allowance: float | None) -> float:
        """How long its prefill would take. To keep within `allowance`, it skips the oldest text.

        With None, it skips nothing more than it has already.
        """
        return 0.0

    def prefill(self, allowance: float, seconds: float) -> bool:
        """Prefill for up to `seconds`. True if the drafter has caught up with the text."""
        return True

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        """Proposals for the next positions, in order: none, one, or a block.

        `lookahead` is how the free drafters expect the text to go on. A draft model can run those
        tokens in the same pass, and then has its next proposals ready if they are right.
        """

    def next_pass(self, tokens: list[int], lookahead: Sequence[int]) -> DraftPass | None:
        """The pass that `propose` would begin with. If it isn't delivered, `propose` runs it."""
        return None

    def batch_discount(self, sequences: int) -> float:
        """What a call costs in a batch of this many, as a share of what it costs alone."""
        return 1.0

    def review(self, tokens: list[int], proposal: Proposal) -> Proposal | None:
        """Adjust any free drafter's proposal by what this one knows. None rules it out."""
        return proposal

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        """The target's logits after the text's last token, and after each draft token."""
        return

    def commit(self, tokens: list[int]) -> None:
        """The round is over, and `tokens` is the text with the accepted tokens."""
        return
