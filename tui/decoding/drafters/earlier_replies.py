"""Guessing that the model says again what it said in other replies."""

from collections.abc import Sequence

from tui.decoding.drafters.lookup import PRIORS
from tui.decoding.drafters.protocol import LOOKUP, Drafter, Proposal
from tui.decoding.drafters.suffix_index import SuffixIndex
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler

_DISTANCE = 0.5  # in log-odds: a match in another reply is less safe than one in this text
_GAP = -1  # between two replies


class EarlierRepliesDrafter(Drafter):
    """It knows only the replies that it was last given, and stores nothing."""

    source = LOOKUP

    def __init__(self) -> None:
        self._replies = SuffixIndex()

    def index(self, replies: Sequence[Sequence[int]]) -> None:
        """The likeliest come last."""
        self._replies.set_text([token for reply in replies for token in (*reply, _GAP)])

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        pass

    def commit(self, tokens: list[int]) -> None:
        pass

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        match = self._replies.vote(self._replies.matches(tokens))
        if match is None or (token := self._replies.tokens[match.position]) == _GAP:
            return []
        prior = PRIORS[match.bucket] - _DISTANCE
        return [Proposal(token, LOOKUP, f"recall {match.bucket}", prior, private=True)]
