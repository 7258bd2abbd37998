"""Measuring a model on this machine: what each width costs, and which give identical logits."""

import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from tui.engine.cache import Cache
from tui.engine.model import Model, Vocab
from tui.settings import MAX_WIDTH

WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16)
_WIDE = (24, MAX_WIDTH)  # measured only where 16 tokens cost little more than one
_FLAT = 3.0
# llama.cpp changes its attention kernel at 512 tokens of context.
_SHORT, _LONG = 16, 520
_TIMINGS = 3
_TEXT = (
    "The river rises in the hills to the north of the town, and it flows south until it reaches "
    "the sea. In the spring, when the snow melts, the water is cold and fast. By the end of the "
    "summer it is so low that children can walk from one side to the other. "
)


class Calibration(Struct, frozen=True):
    seconds: dict[int, float]
    exact: tuple[int, ...]
    snapshot_seconds: float | None
    rewinds: bool
    text: tuple[int, ...]
    picks: tuple[int, ...]  # the model's choices along `text`, to try drafts against


class Audition(Struct, frozen=True):
    seconds: dict[int, float]
    first_opinion: dict[str, float]
    learned: dict[str, float]
    times: int = 1  # that it has been timed


class _Probe:
    def __init__(self, model: Model, text: list[int], step: Callable[[int], None]) -> None:
        self.timings: dict[int, list[float]] = {}
        self.snapshot_seconds = 0.0
        self._cache = Cache(model)
        self._text = text
        self._step = step
        self._start = 0

    def move_to(self, start: int) -> None:
        cache, self._start = self._cache, start
        while len(cache) < start:
            chunk = self._text[len(cache) : min(start, len(cache) + cache.model.batch)]
            cache.feed(chunk, 0)
            self._step(len(chunk))
        started = time.perf_counter()
        cache.mark()
        self.snapshot_seconds = time.perf_counter() - started

    def run(self, widths: Sequence[int]) -> np.ndarray:
        """The logits of passes of these widths, one after the other. Then go back."""
        rows = []
        for width in widths:
            start, started = len(self._cache), time.perf_counter()
            logits = self._cache.feed(self._text[start : start + width], width)
            self.timings.setdefault(width, []).append(time.perf_counter() - started)
            rows.append(logits.copy())
            self._step(width + 2)
        self._cache.rewind(self._start)
        if len(self._cache) < self._start:
            self.move_to(self._start)
        return np.concatenate(rows)

    def exact(self, widths: Sequence[int], reference: np.ndarray) -> list[int]:
        return [w for w in widths if np.array_equal(self.run([w]), reference[:w])]


def calibrate(model: Model, vocab: Vocab, progress: Callable[[float], None]) -> Calibration:
    """Leaves the model's cache empty. `progress` may raise to cancel."""
    short = min(_SHORT, model.n_ctx // 4)
    fits = min(model.n_ctx - short, model.batch)
    widths = [width for width in WIDTHS if width <= fits]
    text = vocab.encode(_TEXT)
    text = [vocab.bos or 0] * vocab.wants_bos + text * ((_LONG + MAX_WIDTH) // len(text) + 1)
    long = min(_LONG, model.n_ctx - MAX_WIDTH)
    done, total = 0, max(long, 0) + 2 * 3 * widths[-1] + _TIMINGS * sum(w + 2 for w in widths)

    def step(work: int) -> None:
        nonlocal done
        done += work
        progress(min(done / total, 0.99))

    probe = _Probe(model, text, step)
    try:
        model.truncate(0)
        probe.move_to(short)
        reference = probe.run([1] * widths[-1])
        exact = probe.exact(widths, reference)
        if min(probe.timings[widths[-1]]) < _FLAT * min(probe.timings[1]) and fits >= MAX_WIDTH:
            widths += _WIDE
            reference = probe.run([1] * MAX_WIDTH)
            exact += probe.exact(_WIDE, reference)
        picks = tuple(map(int, reference.argmax(axis=1)))
        # A rewind can claim success and still leave a trace, so the logits have the last word.
        rewinds = np.allclose(probe.run([1]), reference[:1], atol=0.02, equal_nan=True)
        for _ in range(_TIMINGS - 1):
            for width in widths:
                probe.run([width])
        seconds = {width: statistics.median(probe.timings[width]) for width in widths}
        if len(exact) > 1 and long > 2 * short:
            probe.move_to(long)
            exact = probe.exact(exact, probe.run([1] * exact[-1]))
    finally:
        model.truncate(0)
    return Calibration(
        seconds,
        tuple(sorted({1, *exact})),
        None if model.rewindable else probe.snapshot_seconds,
        bool(rewinds),
        tuple(text[: short + len(picks)]),
        picks,
    )


def audition(draft: Model, target: Calibration) -> tuple[dict[int, float], list[bool]]:
    """A draft's cost by width, and where it agrees with the target. It takes a few passes."""
    text = [token if token < draft.n_vocab else 0 for token in target.text][: draft.n_ctx]
    count = min(len(target.picks), draft.batch, len(text) - 1)
    seconds: dict[int, float] = {}
    agreement: list[bool] = []
    try:
        draft.truncate(0)
        cache = Cache(draft)
        cache.feed(text[: len(text) - count], 0)
        rows = cache.feed(text[len(text) - count :], count)
        if len(text) == len(target.text):
            agreement = list(map(bool, rows.argmax(axis=1) == target.picks[-count:]))
        for widths in ((1, 1, 1, 2, 2, 4), (min(len(text), draft.batch),)):
            cache.rewind(0)
            for width in widths:
                started = time.perf_counter()
                cache.feed((text * 4)[len(cache) : len(cache) + width], 1)
                seconds[width] = min(seconds.get(width, 1e9), time.perf_counter() - started)
    finally:
        draft.truncate(0)
    return seconds, agreement
