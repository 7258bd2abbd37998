"""Finding which widths give the logits of single passes, where the kernels don't promise it."""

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
N_CTX = _LONG + MAX_WIDTH  # that a probe needs
_USUAL_WIDEST = 16
_FLAT = 3.0  # wider passes are tried only where 16 tokens cost less than this many single ones


def _worth_trying(seconds: Mapping[int, float]) -> list[int]:
    flat = CostCurve(seconds)(_USUAL_WIDEST) < _FLAT * seconds[1]
    return [width for width in sorted(seconds) if flat or width <= _USUAL_WIDEST]


def expected_seconds(seconds: Mapping[int, float]) -> float:
    """How long a probe takes at most, for a model with these costs."""
    widths = _worth_trying(seconds)
    each_context = widths[-1] * seconds[1] + sum(seconds[width] for width in widths)
    return 2 * each_context + CostCurve(seconds)(_LONG)


class Probe:
    """It takes long on a CPU, so it can be stopped at any pass and carries on from there later."""

    def __init__(self, model: Model, vocab: Vocab, seconds: Mapping[int, float]) -> None:
        short, long = min(_SHORT, model.n_ctx // 4), min(_LONG, model.n_ctx - MAX_WIDTH)
        self._contexts = [short, long] if long > 2 * short else [short]
        self._exact = [width for width in _worth_trying(seconds) if short + width <= model.n_ctx]
        self._untried = self._exact[1:]
        self._reference: np.ndarray | None = None
        self._cache = KVCache(model)
        self._text = sample_text(vocab, N_CTX)

    def run(self, progress: Callable[[float], None]) -> tuple[int, ...]:
        """The exact widths. `progress` comes before each pass, and may raise to stop."""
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
        """Those of passes of these widths, one after the other, from the present context."""
        cache, start = self._cache, self._contexts[0]

        def feed(count: int, outputs: int) -> np.ndarray:
            progress(len(cache) / N_CTX)
            return cache.forward(self._text[len(cache) : len(cache) + count], outputs).copy()

        cache.rewind(start)
        while len(cache) < start:
            feed(min(start - len(cache), cache.model.batch), 0)
            cache.set_rollback_point()
        return np.concatenate([feed(width, width) for width in widths])
