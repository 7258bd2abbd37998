"""Guessing that the text repeats itself."""

from collections.abc import Sequence

from tui.decoding.drafters.protocol import LOOKUP, Drafter, Proposal
from tui.decoding.drafters.suffix_index import Match, SuffixIndex
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler

PRIORS = (  # by length of match: places disagree, one place, places agree
    *(-2.0, -1.1, -0.4),
    *(-1.4, -0.4, 0.5),
    *(-0.6, 0.3, 0.9),
    *(-0.5, 0.8, 1.0),
    *(0.0, 1.3, 1.7),
    *(0.0, 1.6, 2.2),
    *(0.3, 2.4, 2.6),
)
# After an edit, a copy usually carries on a few tokens past where it left off.
_RESUME_REACH = 6
_COPY_LENGTH = 5
_RESUME_PATIENCE = 12
_RESUME_BONUS = 4


class LookupDrafter(Drafter):
    source = LOOKUP

    def __init__(self) -> None:
        self._text = SuffixIndex()
        self._joined_at = 0
        self._copy: tuple[int, int] | None = None  # the last copy's end, in its source and here

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._text.set_text(tokens)
        self._joined_at, self._copy = len(tokens), None

    def commit(self, tokens: list[int]) -> None:
        known = self._text.tokens
        for token in tokens[len(known) :]:
            match = self._best(known)
            if match and match.length >= _COPY_LENGTH and known[match.position] == token:
                self._copy = (match.position + 1, len(known) + 1)
            self._text.append(token)

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        match = self._best(tokens)
        if match is None:
            return []
        token, echo = self._text.tokens[match.position], match.position >= self._joined_at
        return [Proposal(token, LOOKUP, f"lookup {match.bucket}", PRIORS[match.bucket], echo=echo)]

    def _best(self, tokens: list[int]) -> Match | None:
        text = self._text
        lengths = text.matches(tokens)
        if self._copy and len(tokens) - self._copy[1] <= _RESUME_PATIENCE:
            source, left_at = self._copy
            reach = min(source + _RESUME_REACH + len(tokens) - left_at, len(text.tokens))
            for place in range(source, reach):
                if tokens[place - 1] == tokens[-1]:
                    lengths[place] = text.match_length(tokens, place) + _RESUME_BONUS
        return text.vote(lengths)
