"""Finds the batch widths that are bit-exact with width 1, for kernels that don't guarantee it."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tui.config.settings import MAX_WIDTH
from tui.decoding.calibration import sample_text
from tui.decoding.costs import CostCurve
from tui.decoding.kv_cache import KVCache
from tui.decoding.model import Model
from tui.prompt.vocab import Vocab

# llama.cpp changes its attention kernel at 512 tokens of context.
_SHORT, _LONG = 16, 520
N_CTX = _LONG + MAX_WIDTH  # the context size that a probe needs
_DEFAULT_MAX_WIDTH = 16
# Wider passes are tried only if 16 tokens cost less than this many plain passes.
_FLAT_COST_RATIO = 3.0


def _candidate_widths(seconds: Mapping[int, float]) -> list[int]:
    flat = CostCurve(seconds)(_DEFAULT_MAX_WIDTH) < _FLAT_COST_RATIO * seconds[1]
    return [width for width in sorted(seconds) if flat or width <= _DEFAULT_MAX_WIDTH]


def expected_seconds(seconds: Mapping[int, float]) -> float:
    """How long a probe takes at most, for a model with these costs."""
    widths = _candidate_widths(seconds)
    each_context = widths[-1] * seconds[1] + sum(seconds[width] for width in widths)
    return 2 * each_context + CostCurve(seconds)(_LONG)


class Probe:
    """Probing is slow on a CPU, so it can be stopped before any pass and resumed later."""

    def __init__(self, model: Model, vocab: Vocab, seconds: Mapping[int, float]) -> None:
        short, long = min(_SHORT, model.n_ctx // 4), min(_LONG, model.n_ctx - MAX_WIDTH)
        self._contexts = [short, long] if long > 2 * short else [short]
        self._exact = [
            width for width in _candidate_widths(seconds) if short + width <= model.n_ctx
        ]
        self._untried = self._exact[1:]
        self._reference: np.ndarray | None = None
        self._cache = KVCache(model)
        self._text = sample_text(vocab, N_CTX)

    def run(self, progress: Callable[[float], None]) -> tuple[int, ...]:
        """The bit-exact widths. `progress` is called before each pass, and may raise to stop."""
        while self._contexts and len(self._exact) > 1:
            if self._reference is None:
                self._reference = self._logits([1] * self._exact[-1], progress)
            while self._untried:
                width = self._untried[0]
                if not np.array_equal(self._logits([width], progress), self._reference[:width]):
                    self._exact.remove(width)
                del self._untried[0]
            del self._contexts[0]
            self._untried, self._reference = self._exact[1:], None
        return tuple(self._exact)

    def _logits(self, widths: Sequence[int], progress: Callable[[float], None]) -> np.ndarray:
        """The logits of consecutive passes of these widths, at the current context length."""
        cache, start = self._cache, self._contexts[0]

        def feed(count: int, outputs: int) -> np.ndarray:
            progress(len(cache) / N_CTX)
            return cache.forward(self._text[len(cache) : len(cache) + count], outputs).copy()

        cache.rewind(start)
        while len(cache) < start:
            feed(min(start - len(cache), cache.model.batch), 0)
            cache.set_rollback_point()
        return np.concatenate([feed(width, width) for width in widths])
