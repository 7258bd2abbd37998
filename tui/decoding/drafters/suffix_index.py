"""Finding where a text's ending has stood before, at a cost that doesn't grow with its length."""

import bisect
from typing import NamedTuple

from tui.decoding.kv_cache import shared_prefix

_KEY_LENGTHS = (8, 4, 2, 1)
_PLACES = 6  # of each key, the latest
_LONGEST = 24
_LENGTH_GRADES = (2, 3, 4, 6, 10, 20)


class Match(NamedTuple):
    position: int  # of the token that followed
    length: int
    support: int  # 0 where the places disagree, 1 for a lone place and 2 where several agree

    @property
    def bucket(self) -> int:
        return 3 * bisect.bisect(_LENGTH_GRADES, self.length) + self.support


class SuffixIndex:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        self._places: dict[tuple[int, ...], list[int]] = {}  # where the token after a key stands

    def set_text(self, tokens: list[int]) -> None:
        """Index this text in place of the last. What they start with is kept."""
        kept = shared_prefix(self.tokens, tokens)
        while len(self.tokens) > kept:
            self.tokens.pop()
            for key in _keys(self.tokens):
                self._places[key].pop()
                if not self._places[key]:
                    del self._places[key]
        for token in tokens[kept:]:
            self.append(token)

    def append(self, token: int) -> None:
        for key in _keys(self.tokens):
            self._places.setdefault(key, []).append(len(self.tokens))
        self.tokens.append(token)

    def matches(self, text: list[int]) -> dict[int, int]:
        """The latest places that follow an ending like this text's, and how long that is."""
        places = next((found for key in _keys(text) if (found := self._places.get(key))), [])
        return {position: self.match_length(text, position) for position in places[-_PLACES:]}

    def match_length(self, text: list[int], position: int) -> int:
        length, limit = 0, min(position, len(text), _LONGEST)
        while length < limit and self.tokens[position - 1 - length] == text[-1 - length]:
            length += 1
        return length

    def vote(self, lengths: dict[int, int]) -> Match | None:
        if not lengths:
            return None
        tokens = self.tokens
        votes: dict[int, float] = {}
        for position, length in lengths.items():
            votes[tokens[position]] = votes.get(tokens[position], 0) + length**3
        best = max(
            lengths, key=lambda position: (votes[tokens[position]], lengths[position], position)
        )
        disputed = votes[tokens[best]] < 0.85 * sum(votes.values())
        agreeing = sum(tokens[position] == tokens[best] for position in lengths)
        return Match(best, lengths[best], 0 if disputed else min(agreeing, 2))


def _keys(tokens: list[int]) -> list[tuple[int, ...]]:
    return [tuple(tokens[-length:]) for length in _KEY_LENGTHS if length <= len(tokens)]
