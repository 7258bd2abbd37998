"""What a pass costs at each width: estimated at first, then corrected by every real pass."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

# Standard deviations, all of logarithms: how wrong each term may start, and its drift in a pass.
_LEVEL_DOUBT, _LEVEL_DRIFT = 0.3, 0.04
_SHAPE_DOUBT, _SHAPE_DRIFT = 0.15, 0.008
_CHANGE_DOUBT = 0.1
_SHAPE_REACH = 1.0  # widths this far apart, as a logarithm, are taken to err alike
_LEAST_NOISE, _NOISE_RATE = 0.03, 0.05
_SURPRISE = 3.0  # deviations, past which something has changed
_HOPE = 0.5  # deviations by which a width is presumed cheaper than it seems
# Past the widest pass that was tried, the cost is taken to grow by at most this power of the width,
# and by at least this share of the slope so far.
_PRESUMED_GROWTH, _LEAST_SLOPE = 0.6, 0.5
_UNCONFIRMED, _CONFIRMING_GAP = 0.2, 10  # a rise of the level, and passes
_LEVEL, _CHANGED, _SECOND, _SHAPE = range(4)


class CostCurve:
    """A Kalman filter over the terms of

        log seconds = log measured(width) + level + shape(width) + surcharge

    The level follows a busy machine, and the shape a longer context, a wrong calibration and the
    experts that more tokens wake. The surcharges are for the first and the second pass at a new
    width, since CUDA builds its graph in one and captures it in the other.
    """

    def __init__(self, seconds: Mapping[int, float]) -> None:
        self.last_noise = 0.0  # seconds by which the last pass was slower than the curve says
        self._widths = np.array(sorted(seconds))
        self._measured = np.array([seconds[width] for width in self._widths])
        self._tried = np.zeros(len(seconds), bool)
        logs = np.log(self._widths)
        alike = np.exp(-np.abs(logs[:, None] - logs) / _SHAPE_REACH)
        alike -= np.outer(alike[0], alike[0])  # the narrowest pass is the level's own
        self._terms = np.zeros(_SHAPE + len(seconds))
        self._doubt, self._drift = np.zeros((2, len(self._terms), len(self._terms)))
        self._doubt[:_SHAPE, :_SHAPE] = np.diag([_LEVEL_DOUBT, _CHANGE_DOUBT, _CHANGE_DOUBT]) ** 2
        self._doubt[_SHAPE:, _SHAPE:] = _SHAPE_DOUBT**2 * alike
        self._drift[_LEVEL, _LEVEL] = _LEVEL_DRIFT**2
        self._drift[_SHAPE:, _SHAPE:] = _SHAPE_DRIFT**2 * alike
        self._variance = 0.08**2  # of one timing
        self._last, self._run = 1, 2  # the last width, and how many passes before it had it too
        self._confirmed, self._since_plain = 0.0, _CONFIRMING_GAP // 2  # the level at a plain pass
        self._seconds = self._measured
        self._known: dict[int, float] = {}

    @property
    def slowdown(self) -> float:
        """How much slower the machine is now than when it was measured."""
        return math.exp(self._terms[_LEVEL])

    @property
    def needs_plain_pass(self) -> bool:
        """Slow wide passes may mean a busy machine or dear guesses. Only a plain pass can tell."""
        risen = self._terms[_LEVEL] - self._confirmed > _UNCONFIRMED
        return bool(risen) and self._since_plain >= _CONFIRMING_GAP

    def __call__(self, width: int) -> float:
        """Seconds, when the passes before were as wide."""
        if width not in self._known:
            self._known[width] = self._along(self._seconds, width)
        return self._known[width]

    def _along(self, seconds: np.ndarray, width: int) -> float:
        """Linear between measured widths, and proportional beyond the widest."""
        return float(np.interp(width, self._widths, seconds) * max(width / self._widths[-1], 1))

    def estimates(self, widths: list[int]) -> list[float]:
        """What to expect of the next pass at each of these widths.

        A width that seems dear is never tried, so its cost would never be corrected. Hence each
        gets the benefit of the doubt, and one that was never tried is presumed to pay.
        """
        doubt, here = self._doubt[_SHAPE:, _SHAPE:], self._nearest(self._last)
        apart = np.sqrt(np.maximum(doubt.diagonal() + doubt[here, here] - 2 * doubt[here], 0))
        seconds = self._seconds * np.exp(-_HOPE * apart)
        if len(tried := np.flatnonzero(self._tried)) and (widest := tried[-1]):
            wider, last = self._widths[widest:], self._widths[widest]
            slope = max(self._seconds[widest] - self._seconds[0], 0) / (last - self._widths[0])
            least = seconds[widest] + _LEAST_SLOPE * slope * (wider - last)
            most = seconds[widest] * (wider / last) ** _PRESUMED_GROWTH
            seconds[widest:] = np.clip(seconds[widest:], least, most)
        offers = np.interp(widths, self._widths, np.maximum.accumulate(seconds))
        offers *= np.maximum(np.array(widths) / self._widths[-1], 1)
        # Half of all changes lead to a second pass. The way back to plain passes is paid for on
        # leaving them, so that it is always open.
        sure = np.maximum(self._terms - np.sqrt(self._doubt.diagonal()), 0)
        change = math.exp((sure[_CHANGED] + sure[_SECOND] / 2) * (2 if self._last == 1 else 1))
        return [
            offer if width in (1, self._last) else offer * change
            for width, offer in zip(widths, offers.tolist(), strict=True)
        ]

    def _nearest(self, width: int) -> int:
        return min(int(self._widths.searchsorted(width)), len(self._widths) - 1)

    def observe(self, width: int, seconds: float) -> None:
        before, nearest = self._nearest(self._last), self._nearest(width)
        self._last, self._run = width, self._run + 1 if width == self._last else 0
        used = np.zeros(len(self._terms))
        used[[_LEVEL, _SHAPE + nearest]] = 1
        surcharge = 0.0
        if self._run < 2:
            used[_CHANGED + self._run], surcharge = 1, float(self._terms[_CHANGED + self._run])
        error = math.log(max(seconds, 1e-9) / self(width)) - surcharge
        self._doubt += self._drift
        expected = float(used @ self._doubt @ used) + self._variance
        if error**2 > _SURPRISE**2 * expected:
            self._suspect(before, nearest, error)
        self._tried[nearest] = True
        spread = self._doubt @ used
        gain = spread / (used @ spread + self._variance)
        self._terms += gain * error
        self._doubt -= np.outer(gain, spread)
        noise = min(error**2 / expected, _SURPRISE**2) * self._variance
        self._variance += _NOISE_RATE * (max(noise, _LEAST_NOISE**2) - self._variance)
        self._seconds = self._measured * np.exp(self._terms[_LEVEL] + self._terms[_SHAPE:])
        self._known = {}
        self.last_noise = seconds - self(width) * math.exp(surcharge)
        self._since_plain += 1
        if width == 1:
            self._confirmed, self._since_plain = self._terms[_LEVEL], 0

    def _suspect(self, before: int, now: int, error: float) -> None:
        """Make room for a surprise: in the level, and in the step from the last width to this."""
        first_try = now > 0 and not self._tried[now] and self._tried.any()
        if not first_try:
            self._doubt[_LEVEL, _LEVEL] += error**2 / 16
        if before != now:
            ramp = np.clip((np.arange(len(self._widths)) - before) / (now - before), 0, 1)
            step = np.concatenate(([ramp[0], 0, 0], ramp - ramp[0]))
            self._doubt += np.outer(step, step) * error**2 / (1 if first_try else 8)

    def corrected(self, share: float) -> dict[int, float]:
        """The measurements, moved by `share` towards the shape that live timings show."""
        seconds = self._measured * np.exp(share * self._terms[_SHAPE:])
        return dict(zip(self._widths.tolist(), seconds.tolist(), strict=True))


class DrafterCosts:
    """A drafter's costs, kept apart from the machine's load.

    That is taken from the target, which goes on being timed while the drafter rests.
    """

    _PREFILL_WIDTH = 32  # a width at which a token's cost has levelled off

    def __init__(
        self,
        seconds: Mapping[int, float],
        slowdown: Callable[[], float],
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.curve = CostCurve(seconds)
        self._slowdown = slowdown
        self._clock = clock

    def prefill_seconds(self, tokens: int) -> float:
        return tokens * self.curve(self._PREFILL_WIDTH) / self._PREFILL_WIDTH

    def prefill_tokens(self, seconds: float) -> int:
        return int(min(seconds / self.prefill_seconds(1), 1 << 30))

    @contextlib.contextmanager
    def timing(self, width: int) -> Iterator[None]:
        started = self._clock()
        yield
        self.curve.observe(width, (self._clock() - started) / self._slowdown())
