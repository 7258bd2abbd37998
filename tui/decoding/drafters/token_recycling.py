"""Token Recycling (arXiv 2408.08696): drafts from the logits of the target's earlier passes."""

from collections.abc import Sequence

from tui.decoding.drafters.protocol import LOOKUP, Drafter, Proposal
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits
from tui.decoding.sampling import Sampler

_PRIOR_AFTER_REJECTION, _PRIOR_SUCCESSOR = -2.2, -1.6  # in log-odds


class TokenRecyclingDrafter(Drafter):
    """A pass also predicts the token after each rejected draft token. Reset for each reply."""

    source = LOOKUP

    def __init__(self) -> None:
        self._successors: dict[int, int] = {}  # the target's latest greedy choice after each token
        self._by_position: dict[int, int] = {}  # the last pass's greedy choices, by position
        self._committed = 0

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._successors, self._by_position, self._committed = {}, {}, len(tokens)

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        choices = logits.argmax(axis=1).tolist()
        self._successors.update(zip(verified, choices, strict=True))
        self._by_position = dict(enumerate(choices, self._committed))

    def commit(self, tokens: list[int]) -> None:
        self._committed = len(tokens)

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        # A corrected word is often followed by what would have followed the wrong one.
        if len(tokens) == self._committed and len(tokens) in self._by_position:
            return [
                Proposal(
                    self._by_position[len(tokens)], LOOKUP, "after a miss", _PRIOR_AFTER_REJECTION
                )
            ]
        if tokens[-1] in self._successors:
            return [Proposal(self._successors[tokens[-1]], LOOKUP, "follower", _PRIOR_SUCCESSOR)]
        return []
