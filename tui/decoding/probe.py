"""Finds out which passes are bit-exact, for kernels that don't guarantee it.

First it looks for batch widths whose logits equal those of width 1. Beyond those, it tries padding
every pass to one width: a token's logits must then be the same at any place in the pass.
"""

import contextlib
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tui.config.settings import MAX_WIDTH
from tui.decoding.caches.table import cache_for
from tui.decoding.calibration import sample_text
from tui.decoding.costs import CostCurve
from tui.decoding.model import Logits, Model
from tui.prompt.vocab import Vocab

VERSION = 3  # raise it when a stored result may no longer be trusted
# llama.cpp gives attention a multiple of this many cells, and chooses its kernel by their number.
# No pass that must be exact crosses such a multiple, so no probe needs to.
CACHE_PADDING = 256
FILLER = 0  # the token that pads a pass
# llama.cpp changes its attention kernel at 512 tokens of context.
_SHORT, _LONG = 16, 520
N_CTX = _LONG + MAX_WIDTH  # the context size that a probe needs, unless there is a sliding window
_MAX_WINDOW = 2048  # a longer sliding window would take too long to fill
_DEFAULT_MAX_WIDTH = 16
# Wider passes are tried only if 16 tokens cost less than this many plain passes.
_FLAT_COST_RATIO = 3.0
_TIMED_WIDTHS = (1, 2, 3, 4, 6, 8, 16)
_SWEEPS, _REPEATS = 2, 3  # CUDA replays its graph only from the third pass at a width


_Pass = tuple[list[int], int]  # its tokens, and how many of them have outputs


class _StateLost(Exception):
    """An interrupted pass has sent a recurrent model back to a snapshot."""


class Exactness(NamedTuple):
    widths: tuple[int, ...]  # whose logits equal those of single-token passes, bit for bit
    paddings: tuple[int, ...] = ()  # greater widths, at which any place in a pass is exact
    # Of a pass by width. They are never corrected, so what is chosen by them stays chosen.
    seconds: tuple[tuple[int, float], ...] = ()


def _past_window(model: Model) -> int | None:
    """A context from which a pass leaves the first tokens behind its sliding window."""
    window = model.sliding_window
    crosses_padding = -window % CACHE_PADDING < MAX_WIDTH
    start = window + -window % CACHE_PADDING + 8 if crosses_padding else window - 1
    return start if 0 < window <= _MAX_WINDOW and start + 2 * MAX_WIDTH <= model.n_ctx else None


def context_size(model: Model) -> int:
    past = _past_window(model)
    return min(max(N_CTX, past + 2 * MAX_WIDTH if past else 0), model.n_ctx)


def checked_length(model: Model) -> int:
    """The length up to which a probe's result holds."""
    is_unchecked = model.sliding_window >= _LONG and not _past_window(model)
    return model.sliding_window if is_unchecked else model.n_ctx


def _candidate_widths(seconds: Mapping[int, float]) -> list[int]:
    flat = CostCurve(seconds)(_DEFAULT_MAX_WIDTH) < _FLAT_COST_RATIO * seconds[1]
    return [width for width in sorted(seconds) if flat or width <= _DEFAULT_MAX_WIDTH]


def expected_seconds(seconds: Mapping[int, float]) -> float:
    """About how long a probe takes, for a model with these costs."""
    widths = _candidate_widths(seconds)
    each_context = widths[-1] * seconds[1] + sum(seconds[width] for width in widths)
    return 2 * each_context + CostCurve(seconds)(_LONG)


class Probe:
    """Probing is slow on a CPU, so it can be stopped before any pass and resumed later."""

    def __init__(
        self,
        model: Model,
        vocab: Vocab,
        seconds: Mapping[int, float],
        paddings: Sequence[int] = (),
        clock: Callable[[], float] | None = None,
    ) -> None:
        """`paddings` are the widths to try padding to. With a `clock`, passes are timed anew."""
        short, long = min(_SHORT, model.n_ctx // 4), min(_LONG, model.n_ctx - MAX_WIDTH)
        lengths = (short, long if long > 2 * short else None, _past_window(model))
        self._contexts = sorted({length for length in lengths if length})
        self._widths = [w for w in _candidate_widths(seconds) if short + w <= model.n_ctx]
        self._paddings = [w for w in paddings if self._contexts[-1] + 2 * w <= model.n_ctx]
        self._seconds, self._clock, self._last_seconds = seconds, clock, 0.0
        self._cache = cache_for(model)
        self._text = sample_text(vocab, self._contexts[-1] + MAX_WIDTH)
        self._steps = self._search()
        self._due: _Pass | None = None
        self._logits: Logits = np.empty(0, np.float32)  # of the last pass

    def run(self, progress: Callable[[float], None]) -> Exactness:
        """`progress` is called before each pass, and may raise to stop."""
        while True:
            if self._due:
                progress(len(self._cache) / len(self._text))
                self._run_due_pass(*self._due)
            try:
                self._due = next(self._steps)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]

    def _run_due_pass(self, tokens: list[int], outputs: int) -> None:
        length, clock = len(self._cache), self._clock or time.perf_counter
        try:
            started = clock()
            self._logits = self._cache.forward(tokens, outputs).copy()
            self._last_seconds = clock() - started
        finally:
            if len(self._cache) < length:
                self._due = self._steps.throw(_StateLost())

    def _search(self) -> Generator[_Pass, None, Exactness]:
        exact = self._widths
        for start in self._contexts:
            if len(exact) > 1:
                reference = yield from self._measure(start, exact[-1], one_by_one_in=1)
                for width in exact[1:]:
                    if not np.array_equal(
                        (yield from self._measure(start, width)), reference[:width]
                    ):
                        exact.remove(width)
        paddings = [width for width in self._paddings if width > exact[-1]]
        for start in self._contexts:
            for width in list(paddings):
                reference = yield from self._measure(start, width, one_by_one_in=width)
                if not np.array_equal((yield from self._measure(start, width)), reference):
                    paddings.remove(width)
        seconds = (yield from self._time_passes()) if self._clock else self._seconds
        return Exactness(tuple(exact), tuple(paddings), tuple(seconds.items()))

    def _time_passes(self) -> Generator[_Pass, None, Mapping[int, float]]:
        start, best = self._contexts[0], dict[int, float]()
        for width in _SWEEPS * [width for width in _TIMED_WIDTHS if width in self._seconds]:
            for _ in range(_REPEATS if start + width <= self._cache.model.n_ctx else 0):
                yield from self._measure(start, width)
                best[width] = min(best.get(width, np.inf), self._last_seconds)
        return best

    def _measure(
        self, start: int, count: int, one_by_one_in: int = 0
    ) -> Generator[_Pass, None, Logits]:
        """The logits of `count` tokens: from one pass, or each as the first in a pass so wide."""
        tokens = self._text[start : start + count]
        while True:
            with contextlib.suppress(_StateLost):
                yield from self._go_to(start)
                if not one_by_one_in:
                    return (yield from self._forward(tokens, count))
                rows = []
                for length, token in enumerate(tokens, start + 1):
                    padded = [token, *[FILLER] * (one_by_one_in - 1)]
                    rows.append((yield from self._forward(padded, len(padded)))[0])
                    self._cache.rollback(length)
                return np.array(rows)

    def _go_to(self, length: int) -> Generator[_Pass, None, None]:
        cache = self._cache
        cache.rewind(length)
        while (start := len(cache)) < length:
            yield from self._forward(self._text[start : min(length, start + cache.model.batch)], 0)
            cache.set_rollback_point()

    def _forward(self, tokens: list[int], outputs: int) -> Generator[_Pass, None, Logits]:
        yield tokens, outputs
        return self._logits
