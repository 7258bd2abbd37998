"""Prompt lookup in the model's earlier replies, which are not part of the prompt."""

from collections.abc import Sequence

from tui.decoding.drafters.lookup import PRIORS
from tui.decoding.drafters.protocol import LOOKUP, Drafter, Proposal
from tui.decoding.drafters.suffix_index import SuffixIndex

_PRIOR_PENALTY = 0.5  # in log-odds: a match in another reply is less reliable than one in this text
_SEPARATOR = -1  # between two replies


class EarlierRepliesDrafter(Drafter):
    """Searches only the replies last passed to `index`, and stores nothing on disk."""

    source = LOOKUP

    def __init__(self) -> None:
        self._replies = SuffixIndex()
        self._indexed: Sequence[Sequence[int]] = ()

    def index(self, replies: Sequence[Sequence[int]]) -> None:
        """Replace the indexed replies. Those most likely to match should come last."""
        if replies is not self._indexed:
            self._indexed = replies
            self._replies.set_text([token for reply in replies for token in (*reply, _SEPARATOR)])

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        match = self._replies.vote(self._replies.matches(tokens))
        if match is None or (token := self._replies.tokens[match.position]) == _SEPARATOR:
            return []
        prior = PRIORS[match.bucket] - _PRIOR_PENALTY
        return [Proposal(token, LOOKUP, f"recall {match.bucket}", prior, private=True)]
