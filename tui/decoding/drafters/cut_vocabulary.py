"""Drafting from a cut vocabulary, since a large output matrix is most of the cost of a guess.

Token ids are roughly in order of frequency, so the cut starts as the lowest. The tokens of the text
and those that the target finds likely then replace the ones that go unused. Verification always
has the whole vocabulary.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from tui.decoding.drafters.protocol import DRAFT, Drafter, Proposal
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits, OutputRows
from tui.decoding.sampling import Sampler, top_k_superset

CUT_SIZE = 34816
_PERMANENT_SHARE = 0.25  # of the rows, whose tokens are so common that they are never replaced
_LIKELY_TOKENS, _LIKELY_GAP = 32, 12.0  # of each verified row: how many, and how far below the best
_RECENT_TEXT = 4096  # the tokens of a prompt that are added
# The share of the reply's tokens that the cut may lack, if it saved a whole pass. With more misses,
# the lost guesses cost more than the cut saves.
_TOLERATED_MISSES = 0.3
_MISS_RATE = 0.025  # of the moving average, for each token
_RESUME_BELOW = 0.5  # of the tolerated misses. A switch makes llama.cpp plan its memory again.


class CutVocabulary:
    """One draft's, which all its sequences share."""

    def __init__(self, rows: OutputRows, own_tokens: Callable[[int], Sequence[int]]) -> None:
        """`own_tokens` gives the draft's tokens for one of the target's."""
        self.is_cut = True
        self._rows, self._own_tokens = rows, own_tokens
        self._tokens = list(range(rows.size))  # by row
        self._row_of = np.full(rows.n_vocab, -1, np.int32)
        self._row_of[: rows.size] = self._tokens
        # The clock algorithm: a hand goes round the rows, and spares once each that has been used.
        self._was_used = np.zeros(rows.size, bool)
        self._hand, self._permanent = rows.size, int(_PERMANENT_SHARE * rows.size)
        self._misses = 0.0
        rows.use(True)

    def _translated(self, tokens: Iterable[int]) -> np.ndarray:
        own = {each for token in tokens if token >= 0 for each in self._own_tokens(token)}
        return np.array(sorted(each for each in own if each < self._rows.n_vocab), np.intp)

    def add(self, tokens: Iterable[int]) -> None:
        """Make sure that these tokens of the target's can be guessed."""
        own = self._translated(tokens)
        rows = self._row_of[own]
        self._was_used[rows[rows >= 0]] = True
        new = own[rows < 0][: (self._rows.size - self._permanent) // 2]
        if len(new):
            rows = np.array([self._take_row(token) for token in new.tolist()], np.intp)
            self._rows.replace(rows, new)

    def _take_row(self, token: int) -> int:
        while True:
            self._hand = row = (self._hand if self._hand > self._permanent else self._rows.size) - 1
            if not self._was_used[row]:
                break
            self._was_used[row] = False
        self._row_of[self._tokens[row]], self._row_of[token] = -1, row
        self._tokens[row], self._was_used[row] = token, True
        return row

    def judge(self, picked: Sequence[int]) -> None:
        """Use the whole vocabulary for as long as the cut lacks too many of the target's picks."""
        for token in picked:
            is_missing = (self._row_of[self._translated([token])] < 0).any()
            self._misses += _MISS_RATE * (float(is_missing) - self._misses)
        tolerated = _TOLERATED_MISSES * self._rows.saving * (1 if self.is_cut else _RESUME_BELOW)
        if tolerated and self.is_cut != (self._misses <= tolerated):
            self.is_cut = not self.is_cut
            self._rows.use(self.is_cut)


class VocabularyObserver(Drafter):
    """Tells a cut vocabulary about one sequence. It proposes nothing itself."""

    source = DRAFT

    def __init__(self, vocabulary: CutVocabulary) -> None:
        self._vocabulary = vocabulary
        self._likely: set[int] = set()
        self._committed = 0

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._vocabulary.add(set(tokens[-_RECENT_TEXT:]))
        self._likely, self._committed = set(), len(tokens)

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        return []

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        for row in logits:
            if len(ids := top_k_superset(row, _LIKELY_TOKENS)):
                ids = ids[np.argsort(-row[ids])[:_LIKELY_TOKENS]]
                self._likely.update(ids[row[ids] > row[ids[0]] - _LIKELY_GAP].tolist())

    def commit(self, tokens: list[int]) -> None:
        picked = tokens[self._committed :]
        self._vocabulary.judge(picked)
        self._vocabulary.add(self._likely.union(picked))
        self._likely, self._committed = set(), len(tokens)
