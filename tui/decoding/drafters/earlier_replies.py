"""Prompt lookup in the model's earlier replies, which are not part of the prompt."""

from collections.abc import Sequence

from tui.decoding.drafters.lookup import PRIORS
from tui.decoding.drafters.protocol import LOOKUP, Drafter, Proposal
from tui.decoding.drafters.suffix_index import SuffixIndex
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler

_PRIOR_PENALTY = 0.5  # in log-odds: a match in another reply is less reliable than one in this text
_SEPARATOR = -1  # between two replies


class EarlierRepliesDrafter(Drafter):
    """Searches only the replies last passed to `index`, and stores nothing on disk."""

    source = LOOKUP

    def __init__(self) -> None:
        self._replies = SuffixIndex()

    def index(self, replies: Sequence[Sequence[int]]) -> None:
        """Replace the indexed replies. Those most likely to match should come last."""
        self._replies.set_text([token for reply in replies for token in (*reply, _SEPARATOR)])

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        pass

    def commit(self, tokens: list[int]) -> None:
        pass

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        match = self._replies.vote(self._replies.matches(tokens))
        if match is None or (token := self._replies.tokens[match.position]) == _SEPARATOR:
            return []
        prior = PRIORS[match.bucket] - _PRIOR_PENALTY
        return [Proposal(token, LOOKUP, f"recall {match.bucket}", prior, private=True)]
