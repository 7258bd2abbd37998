"""Prompt lookup: drafts the token that followed an earlier occurrence of the latest n-gram."""

from collections.abc import Sequence

from tui.decoding.drafters.protocol import LOOKUP, Drafter, Proposal
from tui.decoding.drafters.suffix_index import Match, SuffixIndex
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler

# Log-odds by `Match.bucket`. A row for each range of match length, and a column for each case: the
# occurrences disagree, there is only one, they agree.
PRIORS = (
    *(-2.0, -1.1, -0.4),
    *(-1.4, -0.4, 0.5),
    *(-0.6, 0.3, 0.9),
    *(-0.5, 0.8, 1.0),
    *(0.0, 1.3, 1.7),
    *(0.0, 1.6, 2.2),
    *(0.3, 2.4, 2.6),
)
# When a reply copies text with a small edit, the copy usually resumes a few tokens further on.
_RESUME_REACH = 6
_MIN_COPY_LENGTH = 5
_RESUME_MAX_GAP = 12
_RESUME_BONUS = 4


class LookupDrafter(Drafter):
    source = LOOKUP

    def __init__(self) -> None:
        self._index = SuffixIndex()
        self._start_length = 0
        # Where the last copied run ended, in the source and in the copy.
        self._copy: tuple[int, int] | None = None

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._index.set_text(tokens)
        self._start_length, self._copy = len(tokens), None

    def commit(self, tokens: list[int]) -> None:
        known = self._index.tokens
        for token in tokens[len(known) :]:
            match = self._best_match(known)
            if match and match.length >= _MIN_COPY_LENGTH and known[match.position] == token:
                self._copy = (match.position + 1, len(known) + 1)
            self._index.append(token)

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        match = self._best_match(tokens)
        if match is None or self._index.tokens[match.position] < 0:  # an image's embedding
            return []
        token, echo = self._index.tokens[match.position], match.position >= self._start_length
        return [Proposal(token, LOOKUP, f"lookup {match.bucket}", PRIORS[match.bucket], echo=echo)]

    def _best_match(self, tokens: list[int]) -> Match | None:
        index = self._index
        lengths = index.matches(tokens)
        if self._copy and len(tokens) - self._copy[1] <= _RESUME_MAX_GAP:
            source, copy_end = self._copy
            reach = min(source + _RESUME_REACH + len(tokens) - copy_end, len(index.tokens))
            for position in range(source, reach):
                if tokens[position - 1] == tokens[-1]:
                    lengths[position] = index.match_length(tokens, position) + _RESUME_BONUS
        return index.vote(lengths)
