"""Guessing with a small model."""

from collections.abc import Sequence

from tui.config.settings import MAX_WIDTH, Sampling
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.protocol import (
    DRAFT,
    NEAR,
    SMALLEST_WINDOW,
    Cost,
    Drafter,
    Proposal,
    graded,
)
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.kv_cache import KVCache, shared_prefix
from tui.decoding.model import Logits, Model
from tui.decoding.sampling import Sampler

_LEAST_EXTRA = 0.6  # of a token in a long pass. One timing at a bad moment can make it seem free.


class ModelDrafter(Drafter):
    """The draft reads the text's first token and then everything from `skipped` tokens later.

    That window lets a draft join a long chat at once, or one that is longer than its own context.
    """

    source = DRAFT

    def __init__(self, model: Model, target_vocabulary: int, meter: DrafterCosts) -> None:
        self.skipped = 0
        self._meter = meter
        self._cache = KVCache(model)
        self._vocabulary = min(model.n_vocab, target_vocabulary)
        self._sampler = Sampler(Sampling(temperature=0), 0)
        self._tokens: list[int] = []
        self._settled = 0  # the text's length without this round's guesses
        self._rows: Logits | None = None  # the logits after the cache's last tokens

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._sampler = sampler
        self._cache.unmark()
        self._settled = 0
        if self.skipped >= len(tokens) - 1:
            self._restart(0)
        self.commit(tokens)
        if self.skipped and len(self._cache) < SMALLEST_WINDOW:  # it was another text's window
            self._restart(0)

    def commit(self, tokens: list[int]) -> None:
        self._cache.rewind(min(self._held(tokens), len(tokens) - self.skipped - 1))
        self._tokens, self._settled, self._rows = tokens, len(tokens), None

    def _held(self, tokens: list[int]) -> int:
        """How much of the cache agrees with this text."""
        cache = self._cache
        start = min(max(self._settled - self.skipped, 0), len(cache))
        return start + shared_prefix(cache.tokens[start:], self._view(tokens, start, len(cache)))

    def _restart(self, skipped: int) -> None:
        self._cache.rewind(0)
        self.skipped, self._rows = skipped, None

    def _window(self, allowance: float) -> int:
        """How many tokens to skip, if reading may take this long."""
        length, n_ctx = self._settled, self._cache.model.n_ctx
        affordable = max(self._meter.tokens_in(allowance), SMALLEST_WINDOW)
        fresh = min(affordable, length if length < n_ctx * 3 // 4 else n_ctx // 2)
        window = length - self.skipped
        too_much = window - len(self._cache) > affordable + NEAR or window >= n_ctx
        return max(length - fresh, 0) if too_much or fresh == length else self.skipped

    def backlog(self, allowance: float | None) -> float:
        skipped = self.skipped if allowance is None else self._window(allowance)
        unread = self._settled - skipped - (len(self._cache) if skipped == self.skipped else 0)
        return self._meter.reading(unread) if unread > NEAR else 0.0

    def catch_up(self, allowance: float, seconds: float) -> bool:
        if (skipped := self._window(allowance)) != self.skipped:
            self._restart(skipped)
        cache, whole = self._cache, self._settled - self.skipped
        if whole - len(cache) <= NEAR:
            return True
        end = min(whole - 1, len(cache) + max(self._meter.tokens_in(seconds), SMALLEST_WINDOW))
        while (start := len(cache)) < end:
            self._feed(self._view(self._tokens, start, min(end, start + cache.model.batch)), 0)
        return whole - end <= NEAR

    def cost(self, tokens: list[int]) -> Cost:
        costs, length = self._meter.costs, len(tokens) - self.skipped
        extra = max((costs(4) - costs(1)) / 3, _LEAST_EXTRA * self._meter.reading(1))
        if not self._cache.model.rewindable:  # taking a token back would need a snapshot
            extra = costs(1)
        if self._row(tokens) is not None:
            return Cost(0.0, costs(1), extra)
        unread = self._settled - self.skipped - len(self._cache)
        width = length - self._held(tokens) - (unread - 1 if unread > NEAR else 0)
        return Cost(costs(max(width, 1)), costs(1), extra)

    def _row(self, tokens: list[int]) -> Logits | None:
        """The logits after this text, if the last pass has looked that far ahead."""
        length = len(tokens) - self.skipped
        back = len(self._cache) - length
        if self._rows is None or not 0 <= back < len(self._rows) or self._held(tokens) < length:
            return None
        return self._rows[-1 - back]  # type: ignore[no-any-return]

    def propose(self, tokens: list[int], ahead: Sequence[int] = ()) -> Proposal | None:
        cache, length = self._cache, len(tokens) - self.skipped
        if length > cache.model.n_ctx:
            return None
        if (row := self._row(tokens)) is None:
            cache.rewind(min(self._held(tokens), length - 1))
            while (start := len(cache)) < length - cache.model.batch:
                end = min(start + cache.model.batch, length - 1)
                self._feed(self._view(tokens, start, end), 0)
            if len(cache) <= self._settled - self.skipped < length:
                cache.mark()
            unread = self._view(tokens, len(cache), length)
            room = min(cache.model.n_ctx - length, cache.model.batch - len(unread), MAX_WIDTH - 1)
            more = self._known(ahead[:room])
            row = self._feed(unread + more, 1 + len(more))[0]
        return graded(*self._sampler.guess(row[: self._vocabulary], tokens), bool(self.skipped))

    def _feed(self, tokens: Sequence[int], outputs: int) -> Logits:
        self._rows = None
        with self._meter.timing(len(tokens)):
            self._rows = self._cache.feed(tokens, outputs)
        return self._rows

    def _view(self, tokens: list[int], start: int, end: int) -> list[int]:
        """A stretch of the text as the draft sees it."""
        seen = tokens[start + self.skipped : end + self.skipped]
        if start == 0 and seen:
            seen[0] = tokens[0]  # many models lean on their first token, BOS
        return self._known(seen)

    def _known(self, tokens: Sequence[int]) -> list[int]:
        """An id that the draft lacks becomes id 0."""
        return [token if token < self._cache.model.n_vocab else 0 for token in tokens]
