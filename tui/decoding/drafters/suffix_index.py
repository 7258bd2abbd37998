"""An n-gram index that finds earlier occurrences of a text's suffix in constant time."""

import bisect
from typing import NamedTuple

from tui.decoding.caches.kv_cache import shared_prefix

_NGRAM_SIZES = (8, 4, 2, 1)
_MAX_OCCURRENCES = 6  # only the latest occurrences of an n-gram are compared
_MAX_MATCH_LENGTH = 24
_LENGTH_BUCKETS = (2, 3, 4, 6, 10, 20)


class Match(NamedTuple):
    position: int  # of the token that followed
    length: int
    support: int  # 0 if the occurrences disagree, 1 for a single one, 2 if several agree

    @property
    def bucket(self) -> int:
        return 3 * bisect.bisect(_LENGTH_BUCKETS, self.length) + self.support


class SuffixIndex:
    def __init__(self) -> None:
        self.tokens: list[int] = []
        # Of the tokens that follow each n-gram.
        self._positions: dict[tuple[int, ...], list[int]] = {}

    def set_text(self, tokens: list[int]) -> None:
        """Replace the indexed text, reusing the index of the prefix that both texts share."""
        kept = shared_prefix(self.tokens, tokens)
        while len(self.tokens) > kept:
            self.tokens.pop()
            for ngram in _ngrams(self.tokens):
                self._positions[ngram].pop()
                if not self._positions[ngram]:
                    del self._positions[ngram]
        for token in tokens[kept:]:
            self.append(token)

    def append(self, token: int) -> None:
        for ngram in _ngrams(self.tokens):
            self._positions.setdefault(ngram, []).append(len(self.tokens))
        self.tokens.append(token)

    def matches(self, text: list[int]) -> dict[int, int]:
        """The latest positions that follow a suffix of `text`, with each match's length."""
        positions = next(
            (found for ngram in _ngrams(text) if (found := self._positions.get(ngram))), []
        )
        return {
            position: self.match_length(text, position)
            for position in positions[-_MAX_OCCURRENCES:]
        }

    def match_length(self, text: list[int], position: int) -> int:
        length, limit = 0, min(position, len(text), _MAX_MATCH_LENGTH)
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


def _ngrams(tokens: list[int]) -> list[tuple[int, ...]]:
    return [tuple(tokens[-length:]) for length in _NGRAM_SIZES if length <= len(tokens)]
