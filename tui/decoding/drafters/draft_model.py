"""Drafting with a small model that has the target's tokenizer."""

from collections.abc import Sequence

from tui.config.settings import MAX_WIDTH, Sampling
from tui.decoding.caches.kv_cache import KVCache, Pass, shared_prefix
from tui.decoding.caches.table import cache_for
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.protocol import (
    DRAFT,
    MAX_INLINE_PREFILL,
    MIN_WINDOW,
    DraftCost,
    Drafter,
    DraftPass,
    Proposal,
    neural_proposal,
)
from tui.decoding.drafters.rejected_logits import RejectedLogits, likely_tokens
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits, Model
from tui.decoding.sampling import Sampler
from tui.prompt.images import end_of_images

# A lookahead token costs at least this share of a prefill token, whatever one noisy timing says.
_MIN_LOOKAHEAD_COST = 0.6


class ModelDrafter(Drafter):
    """The draft model sees a window: the text's first token, and all but `skipped` of the rest.

    That lets it join a long chat at once, or one that is longer than its own context. It can't see
    images, so the window starts after the last one.
    """

    source = DRAFT
    neural = reads_ahead = True

    def __init__(
        self, model: Model, target_vocabulary: int, costs: DrafterCosts, unstable_tail: int = 0
    ) -> None:
        """Up to `unstable_tail` tokens at the end of the committed text may still change."""
        self._unstable_tail = unstable_tail
        self.skipped = self._least_skipped = 0
        self.passes_run = 0  # by `next_logits`
        self._costs = costs
        self._cache = cache_for(model)
        self.rewinds_freely = self._cache.rewinds_freely
        self._vocabulary = min(model.n_vocab, target_vocabulary)
        self._sampler = Sampler(Sampling(temperature=0), 0)
        self._rejected = RejectedLogits()
        self._tokens: list[int] = []
        self._committed = 0  # the text's length without this round's draft
        self._logits: Logits | None = None  # of the last pass, after the cache's last tokens

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._sampler = sampler
        self._rejected.begin(tokens, sampler)
        self._committed = 0
        least = self._least_skipped = max(end_of_images(tokens) - 1, 0)
        if not least <= self.skipped < len(tokens) - 1:
            self._move_window(least)
        self.commit(tokens)
        if self.skipped > least and len(self._cache) < MIN_WINDOW:  # the window was another text's
            self._move_window(least)

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        self._rejected.observe(verified, logits)

    def commit(self, tokens: list[int]) -> None:
        self._rejected.commit(tokens)
        self._cache.rewind(min(self._cached(tokens), max(len(tokens) - self.skipped - 1, 0)))
        self._tokens, self._committed, self._logits = tokens, len(tokens), None

    def _cached(self, tokens: list[int]) -> int:
        """How many of the KV cache's tokens agree with this text."""
        cache = self._cache
        start = min(max(self._committed - self._unstable_tail - self.skipped, 0), len(cache))
        return start + shared_prefix(cache.tokens[start:], self._window(tokens, start, len(cache)))

    def _move_window(self, skipped: int) -> None:
        self._cache.rewind(0)
        self.skipped, self._logits = skipped, None

    def _tokens_to_skip(self, allowance: float) -> int:
        """The window's place, if the prefill may take this long."""
        least, n_ctx = self._least_skipped, self._cache.model.n_ctx
        length = self._committed - least
        affordable = max(self._costs.prefill_tokens(allowance), MIN_WINDOW)
        new_window = min(affordable, length if length < n_ctx * 3 // 4 else n_ctx // 2)
        window = self._committed - self.skipped
        too_long = window - len(self._cache) > affordable + MAX_INLINE_PREFILL or window >= n_ctx
        moves = too_long or new_window == length
        return least + max(length - new_window, 0) if moves else self.skipped

    def prefill_seconds(self, allowance: float | None) -> float:
        skipped = self.skipped if allowance is None else self._tokens_to_skip(allowance)
        missing = self._committed - skipped - (len(self._cache) if skipped == self.skipped else 0)
        return self._costs.prefill_seconds(missing) if missing > MAX_INLINE_PREFILL else 0.0

    def prefill(self, allowance: float, seconds: float) -> bool:
        if (skipped := self._tokens_to_skip(allowance)) != self.skipped:
            self._move_window(skipped)
        cache, window = self._cache, self._committed - self.skipped
        if window - len(cache) <= MAX_INLINE_PREFILL:
            return True
        end = min(window - 1, len(cache) + max(self._costs.prefill_tokens(seconds), MIN_WINDOW))
        while (start := len(cache)) < end:
            self._forward(self._window(self._tokens, start, min(end, start + cache.model.batch)), 0)
        return window - end <= MAX_INLINE_PREFILL

    def cost(self, tokens: list[int]) -> DraftCost:
        curve, length = self._costs.curve, len(tokens) - self.skipped
        least = _MIN_LOOKAHEAD_COST * self._costs.prefill_seconds(1)
        per_lookahead = max((curve(4) - curve(1)) / 3, least)
        if not self.rewinds_freely:  # rolling a lookahead token back needs a snapshot
            per_lookahead = curve(1)
        if self._ready_logits(tokens) is not None:
            return DraftCost(0.0, curve(1), per_lookahead)
        missing = self._committed - self.skipped - len(self._cache)
        prefilled = missing - 1 if missing > MAX_INLINE_PREFILL else 0
        width = length - self._cached(tokens) - prefilled
        return DraftCost(curve(max(width, 1)), curve(1), per_lookahead)

    def _ready_logits(self, tokens: list[int]) -> Logits | None:
        """The logits after this text, if the last pass's lookahead has covered it."""
        length, logits = len(tokens) - self.skipped, self._logits
        back = len(self._cache) - length
        if logits is None or not 0 <= back < len(logits) or self._cached(tokens) < length:
            return None
        return logits[-1 - back]  # type: ignore[no-any-return]

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        if (logits := self.next_logits(tokens, lookahead)) is None:
            return []
        logits = logits[: self._vocabulary].copy()
        candidates = likely_tokens(logits)
        logits[list(candidates)] += self._rejected.bias(tokens, candidates)
        token, confidence = self._sampler.draft(logits, tokens)
        return [neural_proposal(token, confidence, partial=bool(self.skipped))]

    def next_logits(self, tokens: list[int], lookahead: Sequence[int] = ()) -> Logits | None:
        """The draft model's logits after this text. None if its context is full."""
        if not 0 < len(tokens) - self.skipped <= self._cache.model.n_ctx:
            return None
        if (ready := self._ready_logits(tokens)) is not None:
            return ready
        _, batch, outputs = self._prepare_pass(tokens, lookahead)
        self.passes_run += 1
        return self._forward(batch, outputs)[0]  # type: ignore[no-any-return]

    def next_pass(self, tokens: list[int], lookahead: Sequence[int]) -> DraftPass | None:
        fits = 0 < len(tokens) - self.skipped <= self._cache.model.n_ctx
        if not (fits and self.rewinds_freely) or self._ready_logits(tokens) is not None:
            return None
        part = self._prepare_pass(tokens, lookahead)
        return DraftPass(part, len(part.tokens), KVCache.forward_batch, self._costs, self._keep)

    def batch_discount(self, sequences: int) -> float:
        return self._costs.batch_discount(sequences) if self.rewinds_freely else 1.0

    def _prepare_pass(self, tokens: list[int], lookahead: Sequence[int]) -> Pass:
        """Bring the KV cache to within one pass of this text's end, and give that pass."""
        cache, model, length = self._cache, self._cache.model, len(tokens) - self.skipped
        self._logits = None
        cache.rewind(min(self._cached(tokens), length - 1))
        while (start := len(cache)) < length - model.batch:
            self._forward(self._window(tokens, start, min(start + model.batch, length - 1)), 0)
        if len(cache) <= self._committed - self.skipped < length:
            cache.set_rollback_point()
        missing = self._window(tokens, len(cache), length)
        room = min(model.n_ctx - length, model.batch - len(missing), MAX_WIDTH - 1)
        extra = self._within_vocabulary(lookahead[:room])
        return Pass(cache, missing + extra, 1 + len(extra))

    def _forward(self, tokens: Sequence[int], outputs: int) -> Logits:
        self._logits = None
        with self._costs.timing(len(tokens)):
            logits = self._cache.forward(tokens, outputs)
        self._keep(logits)
        return logits

    def _keep(self, logits: Logits) -> None:
        self._logits = logits.copy()  # a pass for another sequence would overwrite them

    def _window(self, tokens: list[int], start: int, end: int) -> list[int]:
        """Positions `start` to `end` of the window over this text."""
        seen = tokens[start + self.skipped : end + self.skipped]
        if start == 0 and seen:
            seen[0] = tokens[0]  # many models use their first token, BOS, as an attention sink
        return self._within_vocabulary(seen)

    def _within_vocabulary(self, tokens: Sequence[int]) -> list[int]:
        """An id that the draft model lacks becomes id 0."""
        return [token if 0 <= token < self._cache.model.n_vocab else 0 for token in tokens]
