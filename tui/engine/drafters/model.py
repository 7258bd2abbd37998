"""Guessing with a small model."""

import bisect
import time
from collections.abc import Callable, Sequence

from tui.engine.cache import Cache, shared_prefix
from tui.engine.costs import CostCurve
from tui.engine.drafters.protocol import Proposal
from tui.engine.model import Logits, Model
from tui.engine.sampling import Sampler
from tui.settings import MAX_WIDTH, Sampling

_CONFIDENCE_GRADES = (0.15, 0.25, 0.35, 0.45, 0.6, 0.75, 0.88, 0.96, 0.99)
_SMALLEST_WINDOW = 64


class ModelDrafter:
    """The draft reads the text's first token and then everything from `_skipped` tokens later.

    That window lets a draft join a long chat at once, or one that is longer than its own context.
    """

    def __init__(
        self,
        model: Model,
        target_vocabulary: int,
        costs: CostCurve,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.costs = costs
        self.slowdown = 1.0  # the target's, which sees the machine's load even while we rest
        self._cache = Cache(model)
        self._vocabulary = min(model.n_vocab, target_vocabulary)
        self._clock = clock
        self._sampler = Sampler(Sampling(temperature=0), 0)
        self._skipped = 0
        self._settled = 0  # tokens of the cache that can't be this round's guesses

    def begin(self, tokens: list[int], sampler: Sampler) -> None:
        self._sampler = sampler
        self._cache.unmark()
        self._settled = 0
        if self._skipped >= len(tokens) - 1:
            self._skipped = 0
        self.commit(tokens)
        if self._skipped and len(self._cache) < _SMALLEST_WINDOW:  # it was another text's window
            self._cache.rewind(0)
            self._skipped, self._settled = 0, len(tokens)

    def commit(self, tokens: list[int]) -> None:
        cache, start = self._cache, min(self._settled, len(self._cache))
        held = shared_prefix(cache.tokens[start:], self._view(tokens, start, len(cache)))
        cache.rewind(min(start + held, len(tokens) - self._skipped - 1))
        self._settled = len(tokens) - self._skipped

    def backlog(self, tokens: list[int]) -> int:
        """How many tokens the draft has to read before it can guess."""
        return len(tokens) - self._skipped - len(self._cache)

    def cost(self, width: int) -> float:
        return self.costs(width) * self.slowdown

    def skip_ahead(self, tokens: list[int], window: int) -> None:
        """Start afresh near the end if more than `window` tokens are unread, or they won't fit."""
        n_ctx = self._cache.model.n_ctx
        if self.backlog(tokens) > window or len(tokens) - self._skipped >= n_ctx:
            self._cache.rewind(0)
            self._skipped = max(len(tokens) - min(window, n_ctx // 2), 0)
            self._settled = len(tokens) - self._skipped

    def read(self, tokens: list[int], count: int) -> None:
        """Work off `count` tokens of the backlog."""
        end = len(self._cache) + count
        while (start := len(self._cache)) < end:
            self._feed(self._view(tokens, start, min(end, start + self._cache.model.batch)), 0)

    def propose(self, tokens: list[int]) -> Proposal | None:
        cache, length = self._cache, len(tokens) - self._skipped
        if length > cache.model.n_ctx:
            return None
        cache.rewind(length - 1)
        self.read(tokens, max(self.backlog(tokens) - cache.model.batch, 0))
        if len(cache) <= self._settled < length:
            cache.mark()
        return self._proposal(self._feed(self._view(tokens, len(cache), length), 1)[0], tokens)

    def audition(self, tokens: list[int], count: int) -> list[Proposal]:
        """What the draft would have guessed for each of the last `count` tokens, in one pass."""
        count = min(count, MAX_WIDTH, self._cache.model.batch, self.backlog(tokens) - 1)
        if count <= 0:
            return []
        self.read(tokens, self.backlog(tokens) - count - 1)
        start = len(self._cache)
        rows = self._feed(self._view(tokens, start, start + count), count)
        first = len(tokens) - count
        return [self._proposal(row, tokens[: first + index]) for index, row in enumerate(rows)]

    def _proposal(self, logits: Logits, tokens: list[int]) -> Proposal:
        token, confidence = self._sampler.guess(logits[: self._vocabulary], tokens)
        return Proposal(token, bisect.bisect(_CONFIDENCE_GRADES, confidence))

    def _feed(self, tokens: Sequence[int], outputs: int) -> Logits:
        started = self._clock()
        logits = self._cache.feed(tokens, outputs)
        self.costs.observe(len(tokens), (self._clock() - started) / self.slowdown)
        return logits

    def _view(self, tokens: list[int], start: int, end: int) -> list[int]:
        """A stretch of the text as the draft sees it. An id that it lacks becomes id 0."""
        seen = tokens[start + self._skipped : end + self._skipped]
        if start == 0 and seen:
            seen[0] = tokens[0]  # many models lean on their first token, BOS
        return [token if token < self._cache.model.n_vocab else 0 for token in seen]
