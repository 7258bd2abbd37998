"""Guessing from what the target's passes worked out in vain (Token Recycling, arXiv 2408.08696)."""

from collections.abc import Sequence

from tui.decoding.drafters.protocol import LOOKUP, Drafter, Proposal
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits
from tui.decoding.sampling import Sampler

_AFTER_A_MISS, _AFTER_THIS_TOKEN = -2.2, -1.6  # priors


class TokenRecyclingDrafter(Drafter):
    """A pass also says what would have followed each wrong guess. It lasts for one reply."""

    source = LOOKUP

    def __init__(self) -> None:
        self._followers: dict[int, int] = {}  # the target's latest choice after each token
        self._by_place: dict[int, int] = {}  # those of the last pass, by the length before them
        self._settled = 0

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._followers, self._by_place, self._settled = {}, {}, len(tokens)

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        choices = logits.argmax(axis=1).tolist()
        self._followers.update(zip(verified, choices, strict=True))
        self._by_place = dict(enumerate(choices, self._settled))

    def commit(self, tokens: list[int]) -> None:
        self._settled = len(tokens)

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        # A corrected word is often followed by what would have followed the wrong one.
        if len(tokens) == self._settled and len(tokens) in self._by_place:
            return [Proposal(self._by_place[len(tokens)], LOOKUP, "after a miss", _AFTER_A_MISS)]
        if tokens[-1] in self._followers:
            return [Proposal(self._followers[tokens[-1]], LOOKUP, "follower", _AFTER_THIS_TOKEN)]
        return []
