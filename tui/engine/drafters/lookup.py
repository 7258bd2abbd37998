"""Guessing that the text repeats itself, at a cost that doesn't grow with its length."""

import bisect

from tui.engine.cache import shared_prefix
from tui.engine.drafters.protocol import Proposal
from tui.engine.sampling import Sampler

_KEY_LENGTHS = (8, 4, 2, 1)
_PLACES = 6  # of each key, the latest
_LONGEST = 24
_LENGTH_GRADES = (2, 3, 4, 6, 10, 20)
# After an edit, a copy usually carries on a few tokens past where it left off.
_RESUME_REACH = 6
_COPY_LENGTH = 5
_RESUME_PATIENCE = 12
_RESUME_BONUS = 4


class Lookup:
    """Evidence is the grade of the match's length, times 3, plus 0 where earlier places disagree,
    1 for a lone place and 2 where several agree.
    """

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._places: dict[tuple[int, ...], list[int]] = {}  # where the token after a key stands
        self._copy: tuple[int, int] | None = None  # the last copy's end, in its source and here

    def begin(self, tokens: list[int], sampler: Sampler) -> None:
        kept = shared_prefix(self._tokens, tokens)
        while len(self._tokens) > kept:
            self._tokens.pop()
            for key in _keys(self._tokens):
                self._places[key].pop()
                if not self._places[key]:
                    del self._places[key]
        self._copy = None
        for token in tokens[kept:]:
            self._append(token)

    def commit(self, tokens: list[int]) -> None:
        for token in tokens[len(self._tokens) :]:
            length, place, _ = self._best(self._tokens)
            if length >= _COPY_LENGTH and self._tokens[place] == token:
                self._copy = (place + 1, len(self._tokens) + 1)
            self._append(token)

    def propose(self, tokens: list[int]) -> Proposal | None:
        length, place, support = self._best(tokens)
        if not length:
            return None
        return Proposal(tokens[place], 3 * bisect.bisect(_LENGTH_GRADES, length) + support)

    def _append(self, token: int) -> None:
        for key in _keys(self._tokens):
            self._places.setdefault(key, []).append(len(self._tokens))
        self._tokens.append(token)

    def _best(self, tokens: list[int]) -> tuple[int, int, int]:
        """The match's length, the place of its next token, and how well it is supported."""
        places = next((found for key in _keys(tokens) if (found := self._places.get(key))), [])
        lengths = {place: _match_length(tokens, place) for place in places[-_PLACES:]}
        if self._copy and len(tokens) - self._copy[1] <= _RESUME_PATIENCE:
            source, left_at = self._copy
            reach = min(source + _RESUME_REACH + len(tokens) - left_at, len(self._tokens))
            for place in range(source, reach):
                if tokens[place - 1] == tokens[-1]:
                    lengths[place] = _match_length(tokens, place) + _RESUME_BONUS
        if not lengths:
            return 0, 0, 0
        votes: dict[int, float] = {}
        for place, length in lengths.items():
            votes[tokens[place]] = votes.get(tokens[place], 0) + length**3
        best = max(lengths, key=lambda place: (votes[tokens[place]], lengths[place], place))
        disputed = votes[tokens[best]] < 0.85 * sum(votes.values())
        agreeing = sum(tokens[place] == tokens[best] for place in lengths)
        return lengths[best], best, 0 if disputed else min(agreeing, 2)


def _keys(tokens: list[int]) -> list[tuple[int, ...]]:
    return [tuple(tokens[-length:]) for length in _KEY_LENGTHS if length <= len(tokens)]


def _match_length(tokens: list[int], place: int) -> int:
    length, limit = 0, min(place, _LONGEST)
    while length < limit and tokens[place - 1 - length] == tokens[-1 - length]:
        length += 1
    return length
