"""Measures a model on this machine with a few forward passes. Real rounds refine the result."""

import hashlib
import time
from collections.abc import Callable, Sequence

import numpy as np
from msgspec import Struct

from tui.config.settings import MAX_WIDTH
from tui.decoding.caches.kv_cache import KVCache
from tui.decoding.caches.table import cache_for
from tui.decoding.costs import CostCurve
from tui.decoding.model import DFlashHead, Eagle3Head, Model, MtpHead
from tui.prompt.vocab import Vocab

WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16, 24, MAX_WIDTH)  # the planner's choices
_TIMED_WIDTHS = (1, 4, 8, 16)
_BUDGET_SECONDS = 1.0  # past this time, only the required passes are timed
_GREEDY_TOKENS = 16
_TEXT = (
    "The river rises in the hills to the north of the town, and it flows south until it reaches "
    "the sea. In the spring, when the snow melts, the water is cold and fast. By the end of the "
    "summer it is so low that children can walk from one side to the other. "
)


class Calibration(Struct, frozen=True):
    seconds: dict[int, float]  # of a forward pass, by batch width
    snapshot_seconds: float  # of setting a rollback point
    rewinds: bool
    text: tuple[int, ...]
    # The model's greedy choices along the end of `text`, to test drafts against.
    greedy_tokens: tuple[int, ...]
    rolls_back: bool = False  # whether a recurrent model's native rollback restores its state


class DraftProfile(Struct, frozen=True):
    """The measurements for one pair of target and draft, stored in the cache folder."""

    seconds: dict[int, float]  # of the draft's pass, by batch width
    initial_weights: dict[str, float]  # of its `AcceptanceModel`
    weights: dict[str, float]
    timings: int = 1  # how often the draft has been timed


def sample_text(vocab: Vocab, length: int) -> list[int]:
    tokens = vocab.encode(_TEXT)
    bos = [vocab.bos or 0] if vocab.wants_bos else []
    return (bos + tokens * (length // len(tokens) + 1))[:length]


def fingerprint(model: Model, vocab: Vocab) -> str:
    """A hash of some logits, to tell apart kernels that round differently. Clears the KV cache."""
    try:
        logits = cache_for(model).forward(sample_text(vocab, 2), 1)
        return hashlib.sha256(logits.tobytes()).hexdigest()
    finally:
        model.truncate(0)


def calibrate(model: Model, vocab: Vocab) -> Calibration:
    """Time the model's passes and test its rollback. Leaves the KV cache empty."""
    text, cache = sample_text(vocab, 1 + sum(_TIMED_WIDTHS)), cache_for(model)
    best: dict[int, float] = {}

    def timed_pass(width: int) -> np.ndarray:
        started = time.perf_counter()
        logits = cache.forward(text[len(cache) : len(cache) + width], width)
        best[width] = min(time.perf_counter() - started, best.get(width, np.inf))
        return logits.copy()

    def time_widths(at_least: int) -> list[np.ndarray]:
        rows: list[np.ndarray] = []
        for width in _TIMED_WIDTHS:
            late = len(rows) >= at_least and time.perf_counter() > deadline
            if late or len(cache) + width > min(model.n_ctx, model.batch):
                break
            rows.append(timed_pass(width))
        cache.rewind(1)
        return rows

    try:
        model.truncate(0)
        cache.forward(text[:1], 0)  # the first pass pays for warming up
        started = time.perf_counter()
        deadline = started + _BUDGET_SECONDS
        cache.set_rollback_point()
        snapshot_seconds = time.perf_counter() - started
        logits = np.concatenate(time_widths(at_least=2))
        # A rewind can report success without restoring the state, so compare the logits too.
        rewinds = len(cache) == 1 and _are_close(time_widths(at_least=1)[0], logits[:1])
        time_widths(at_least=0)  # a third timing, if the budget allows
        rolls_back = bool(rewinds and model.rollback_depth) and _rollback_works(cache, text)
    finally:
        model.truncate(0)
    widths = [width for width in WIDTHS if width <= min(model.batch, model.n_ctx - 1)]
    greedy_tokens = tuple(map(int, logits[-_GREEDY_TOKENS:].argmax(axis=1)))
    evaluated = tuple(text[: 1 + len(logits)])
    seconds = _interpolate_costs(best, widths)
    return Calibration(seconds, snapshot_seconds, rewinds, evaluated, greedy_tokens, rolls_back)


def _rollback_works(cache: KVCache, text: list[int]) -> bool:
    """Whether a recurrent model can drop two tokens of a pass of three.

    Kernels round differently at each width, so only passes of three are compared. The logits after
    a rollback must not depend on what was dropped, and must be those of the text that was kept.
    """
    start = len(cache)
    first, second, third, fourth, *others = text[start : start + 6]

    def after_dropping(dropped: list[int]) -> tuple[np.ndarray, np.ndarray] | None:
        cache.rewind(start)
        before = cache.forward([first, *dropped], 3).copy()
        cache.rollback(start + 1)
        if len(cache) != start + 1:
            return None
        return before, cache.forward([second, third, fourth], 3).copy()

    right, wrong = after_dropping([second, third]), after_dropping(others)
    if right is None or wrong is None:
        return False
    (straight, resumed), (_, resumed_after_others) = right, wrong
    return _are_close(resumed, resumed_after_others) and _are_close(resumed[:2], straight[1:])


def _are_close(logits: np.ndarray, others: np.ndarray) -> bool:
    return np.allclose(logits, others, atol=0.02, equal_nan=True)


def _interpolate_costs(timings: dict[int, float], widths: Sequence[int]) -> dict[int, float]:
    """Interpolate a cost for every batch width.

    Noise only ever adds time, so each timing is first capped by the others: a pass costs no more
    than a wider pass, and a token costs no more than in a narrower pass.
    """
    curve = CostCurve(
        {
            width: min(seconds * max(width / other, 1) for other, seconds in timings.items())
            for width in timings
        }
    )
    return {width: curve(width) for width in widths}


def profile_draft(draft: Model, target: Calibration) -> tuple[dict[int, float], list[bool]]:
    """Time a draft model by batch width, and find where its greedy tokens match the target's."""
    text = [token if token < draft.n_vocab else 0 for token in target.text][: draft.n_ctx]
    count = min(len(target.greedy_tokens), draft.batch, len(text) - 1)
    seconds: dict[int, float] = {}
    agreement: list[bool] = []
    try:
        draft.truncate(0)
        cache = cache_for(draft)
        cache.forward(text[: len(text) - count], 0)
        rows = cache.forward(text[len(text) - count :], count)
        if len(text) == len(target.text):
            agreement = list(map(bool, rows.argmax(axis=1) == target.greedy_tokens[-count:]))
        for widths in ((1, 1, 1, 2, 2, 4), (min(len(text), draft.batch),)):
            cache.rewind(0)
            for width in widths:
                started = time.perf_counter()
                cache.forward((text * 4)[len(cache) : len(cache) + width], 1)
                seconds[width] = min(seconds.get(width, 1e9), time.perf_counter() - started)
    finally:
        draft.truncate(0)
    return seconds, agreement


def _time_head(
    head: MtpHead | DFlashHead, widths: Sequence[int], run: Callable[[int], object]
) -> dict[int, float]:
    """The shortest time of `run` at each width, each time on an empty KV cache."""
    seconds: dict[int, float] = {}
    try:
        for width in widths:
            head.truncate(0)
            started = time.perf_counter()
            run(width)
            seconds[width] = min(seconds.get(width, 1e9), time.perf_counter() - started)
    finally:
        head.truncate(0)
    return seconds


def time_mtp_head(head: MtpHead, target_length: int) -> dict[int, float]:
    """Time an MTP head by batch width.

    A head that shares the target's KV cache only ever drafts at the end of that cache.
    """
    start, wider = (target_length, ()) if head.shares_cache else (0, (4, min(32, head.batch)))

    def run(width: int) -> None:
        head.decode([0] * width, np.ones((width, head.width), np.float32), start, width <= 4)

    return _time_head(head, (1, 1, 1, *wider), run)


def time_eagle3(head: Eagle3Head) -> dict[int, float]:
    """Time an EAGLE-3 head by batch width, its encoder included."""

    def run(width: int) -> None:
        states = head.encode(np.ones((width, head.feature_width), np.float32))
        head.decode([0] * width, states, 0, width <= 4)

    return _time_head(head, (1, 1, 1, 4, head.batch), run)


def time_dflash(head: DFlashHead, run_block: Callable[[int, int, int], object]) -> dict[int, float]:
    """Time one block of a DFlash head as width 1, and a full batch of features as `MAX_WIDTH`."""

    def run(width: int) -> None:
        head.inject(np.ones((min(width, head.batch), head.feature_width), np.float32), 0)
        if width == 1:
            run_block(0, 1, min(head.block, head.n_ctx - 1))

    return _time_head(head, (1, 1, 1, MAX_WIDTH, MAX_WIDTH), run)
