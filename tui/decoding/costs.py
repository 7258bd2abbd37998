"""The cost of a forward pass by batch width: calibrated at first, then corrected by every pass."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

# Standard deviations of log seconds: each term's initial error, and its drift in one pass.
_LEVEL_STD, _LEVEL_DRIFT = 0.3, 0.04
_SHAPE_STD, _SHAPE_DRIFT = 0.15, 0.008
_OVERHEAD_STD = 0.1
_SHAPE_LENGTH_SCALE = 1.0  # the distance in log width over which errors are correlated
_MIN_NOISE, _NOISE_RATE = 0.03, 0.05
_OUTLIER_SIGMAS = 3.0  # a larger error means a stall, or that conditions have changed
_MAX_STALLS = 2  # in a row
# A width that seems dear isn't tried again. So what its shape has above this fades by this share in
# each narrower pass. A lower floor would lose time on widths that really are dear.
_DEAR, _FADE = 0.4, 0.01
_OPTIMISM_SIGMAS = 0.5  # how far below its estimate an uncertain cost is assumed to be
# Beyond the widest pass tried, the cost is assumed to grow by at most this power of the width, and
# by at least this share of the slope so far.
_MAX_GROWTH_EXPONENT, _MIN_SLOPE_SHARE = 0.6, 0.5
# When the level has risen this much since the last plain pass, and that was this many passes ago,
# another plain pass is due.
_RECHECK_RISE, _RECHECK_INTERVAL = 0.2, 10
_RECHECK_INVERSION = 0.1  # or when a plain pass seems this much slower than a wider one
_LEVEL, _FIRST_PASS, _SECOND_PASS, _SHAPE = range(4)


class CostCurve:
    """A Kalman filter over the terms of

        log seconds = log measured(width) + level + shape(width) + overhead

    The level tracks the machine's load. The shape tracks a growing context, calibration errors and
    the extra experts that a wider batch activates. The overhead applies to the first two passes at
    a new width, since CUDA builds its graph in the first and captures it in the second.
    """

    def __init__(self, seconds: Mapping[int, float]) -> None:
        self.last_noise = 0.0  # seconds by which the last pass was slower than the curve says
        self._widths = np.array(sorted(seconds))
        self._measured = np.array([seconds[width] for width in self._widths])
        self._tried = np.zeros(len(seconds), bool)
        logs = np.log(self._widths)
        correlation = np.exp(-np.abs(logs[:, None] - logs) / _SHAPE_LENGTH_SCALE)
        # The level alone covers the narrowest pass.
        correlation -= np.outer(correlation[0], correlation[0])
        self._state = np.zeros(_SHAPE + len(seconds))
        self._covariance, self._process_noise = np.zeros((2, len(self._state), len(self._state)))
        self._covariance[:_SHAPE, :_SHAPE] = (
            np.diag([_LEVEL_STD, _OVERHEAD_STD, _OVERHEAD_STD]) ** 2
        )
        self._covariance[_SHAPE:, _SHAPE:] = _SHAPE_STD**2 * correlation
        self._process_noise[_LEVEL, _LEVEL] = _LEVEL_DRIFT**2
        self._process_noise[_SHAPE:, _SHAPE:] = _SHAPE_DRIFT**2 * correlation
        self._variance = 0.08**2  # of one timing
        self._was_slow = np.zeros(len(seconds), bool)  # each width's last pass, as an outlier
        self._slow_passes = 0  # in a row
        self._last_width = 1
        self._repeats = 2  # how many passes before the last had its width too
        self._plain_level = 0.0  # the level at the last plain pass
        self._since_plain = _RECHECK_INTERVAL // 2
        self._seconds = self._measured
        self._memo: dict[int, float] = {}

    @property
    def slowdown(self) -> float:
        """How much slower the machine is now than when it was measured."""
        return math.exp(self._state[_LEVEL])

    @property
    def needs_plain_pass(self) -> bool:
        """Whether to time a width-1 pass, to tell a busy machine from costly wide passes."""
        risen = self._state[_LEVEL] - self._plain_level > _RECHECK_RISE
        # When a busy spell ends among wide passes, they seem to have become cheaper than one token.
        is_stale = self._seconds[0] > (1 + _RECHECK_INVERSION) * self._seconds.min()
        return bool(risen or is_stale) and self._since_plain >= _RECHECK_INTERVAL

    def __call__(self, width: int) -> float:
        """The seconds that a pass takes, if the passes before it had the same width."""
        if width not in self._memo:
            self._memo[width] = self._interpolate(self._seconds, width)
        return self._memo[width]

    def _interpolate(self, seconds: np.ndarray, width: int) -> float:
        """Linear between measured widths, and proportional beyond the widest."""
        return float(np.interp(width, self._widths, seconds) * max(width / self._widths[-1], 1))

    def estimates(self, widths: list[int]) -> list[float]:
        """The cost to plan with for the next pass, at each of these widths.

        A width that seems costly is never tried, so its estimate would never be corrected. Hence
        uncertain costs are estimated optimistically, and those of untried widths are capped.
        """
        covariance, current = self._covariance[_SHAPE:, _SHAPE:], self._nearest(self._last_width)
        difference_std = np.sqrt(
            np.maximum(
                covariance.diagonal() + covariance[current, current] - 2 * covariance[current], 0
            )
        )
        seconds = self._seconds * np.exp(-_OPTIMISM_SIGMAS * difference_std)
        if len(tried := np.flatnonzero(self._tried)) and (widest := tried[-1]):
            wider, last = self._widths[widest:], self._widths[widest]
            slope = max(self._seconds[widest] - self._seconds[0], 0) / (last - self._widths[0])
            lower = seconds[widest] + _MIN_SLOPE_SHARE * slope * (wider - last)
            upper = seconds[widest] * (wider / last) ** _MAX_GROWTH_EXPONENT
            seconds[widest:] = np.clip(seconds[widest:], lower, upper)
        costs = np.interp(widths, self._widths, np.maximum.accumulate(seconds))
        costs *= np.maximum(np.array(widths) / self._widths[-1], 1)
        # Half of all width changes lead to a second pass at the new width. Leaving width 1 is also
        # charged for the return, so that returning to plain decoding never costs extra.
        lower_bound = np.maximum(self._state - np.sqrt(self._covariance.diagonal()), 0)
        change = math.exp(
            (lower_bound[_FIRST_PASS] + lower_bound[_SECOND_PASS] / 2)
            * (2 if self._last_width == 1 else 1)
        )
        return [
            cost if width in (1, self._last_width) else cost * change
            for width, cost in zip(widths, costs.tolist(), strict=True)
        ]

    def _nearest(self, width: int) -> int:
        return min(int(self._widths.searchsorted(width)), len(self._widths) - 1)

    def observe(self, width: int, seconds: float) -> None:
        before, nearest = self._nearest(self._last_width), self._nearest(width)
        self._last_width, self._repeats = (
            width,
            self._repeats + 1 if width == self._last_width else 0,
        )
        observation = np.zeros(len(self._state))
        observation[[_LEVEL, _SHAPE + nearest]] = 1
        overhead = 0.0
        if self._repeats < 2:
            observation[_FIRST_PASS + self._repeats], overhead = (
                1,
                float(self._state[_FIRST_PASS + self._repeats]),
            )
        error = math.log(max(seconds, 1e-9) / self(width)) - overhead
        self._covariance += self._process_noise
        error_variance = float(observation @ self._covariance @ observation) + self._variance
        is_outlier = error**2 > _OUTLIER_SIGMAS**2 * error_variance
        if not self._is_stall(nearest, is_outlier and error > 0):
            if is_outlier:
                self._widen_covariance(before, nearest, error)
            self._update(nearest, observation, error, error_variance)
            self._since_plain += 1
            if width == 1:
                self._plain_level, self._since_plain = self._state[_LEVEL], 0
        self.last_noise = seconds - self(width) * math.exp(overhead)

    def _is_stall(self, nearest: int, is_slow: bool) -> bool:
        """A slow outlier is left out, unless it repeats at its width or ends a run of them."""
        repeats, self._was_slow[nearest] = self._was_slow[nearest], is_slow
        self._slow_passes = self._slow_passes + 1 if is_slow else 0
        return not repeats and 0 < self._slow_passes <= _MAX_STALLS

    def _update(
        self, nearest: int, observation: np.ndarray, error: float, error_variance: float
    ) -> None:
        self._tried[nearest] = True
        cross_covariance = self._covariance @ observation
        gain = cross_covariance / (observation @ cross_covariance + self._variance)
        self._state += gain * error
        self._covariance -= np.outer(gain, cross_covariance)
        shape = self._state[_SHAPE + nearest :]
        shape -= _FADE * np.maximum(shape - max(shape[0], _DEAR), 0)
        noise = min(error**2 / error_variance, _OUTLIER_SIGMAS**2) * self._variance
        self._variance += _NOISE_RATE * (max(noise, _MIN_NOISE**2) - self._variance)
        self._seconds = self._measured * np.exp(self._state[_LEVEL] + self._state[_SHAPE:])
        self._memo = {}

    def _widen_covariance(self, before: int, now: int, error: float) -> None:
        """After an outlier, trust the level less, and also the step between these two widths."""
        first_try = now > 0 and not self._tried[now] and self._tried.any()
        if not first_try:
            self._covariance[_LEVEL, _LEVEL] += error**2 / 16
        if before != now:
            ramp = np.clip((np.arange(len(self._widths)) - before) / (now - before), 0, 1)
            step = np.concatenate(([ramp[0], 0, 0], ramp - ramp[0]))
            self._covariance += np.outer(step, step) * error**2 / (1 if first_try else 8)

    def corrected(self, share: float) -> dict[int, float]:
        """The measurements, moved by `share` towards the shape that live timings show.

        A rise is limited, since what has become a measurement no longer fades.
        """
        seconds = self._measured * np.exp(share * np.minimum(self._state[_SHAPE:], _DEAR))
        return dict(zip(self._widths.tolist(), seconds.tolist(), strict=True))


class SharedCosts:
    """One sequence's share of the cost of a batch, if the other sequences are as wide."""

    needs_plain_pass = False

    def __init__(self, costs: CostCurve, sequences: int) -> None:
        self._costs = costs
        self._sequences = sequences

    @property
    def slowdown(self) -> float:
        return self._costs.slowdown

    @property
    def last_noise(self) -> float:
        return self._costs.last_noise / self._sequences

    def __call__(self, width: int) -> float:
        return self._costs(width * self._sequences) / self._sequences

    def estimates(self, widths: list[int]) -> list[float]:
        totals = self._costs.estimates([width * self._sequences for width in widths])
        return [seconds / self._sequences for seconds in totals]


class DrafterCosts:
    """A neural drafter's costs, with the machine's load factored out.

    The load comes from the target's curve, which is still updated while the drafter is paused.
    """

    _PREFILL_WIDTH = 32  # a width at which a token's cost has levelled off
    # A drafter that seems too dear isn't run, and so isn't timed again. Hence a timing counts as
    # at most this multiple of the estimate, until this many in a row have been over that.
    _MAX_RISE, _MAX_STALLS = 1.3, 8

    def __init__(
        self,
        seconds: Mapping[int, float],
        slowdown: Callable[[], float],
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.curve = CostCurve(seconds)
        self._slowdown = slowdown
        self._clock = clock
        self._stalls = 0

    def prefill_seconds(self, tokens: int) -> float:
        return tokens * self.curve(self._PREFILL_WIDTH) / self._PREFILL_WIDTH

    def batch_discount(self, sequences: int) -> float:
        return self.curve(sequences) / (sequences * self.curve(1))

    def prefill_tokens(self, seconds: float) -> int:
        return int(min(seconds / self.prefill_seconds(1), 1 << 30))

    @contextlib.contextmanager
    def timing(self, width: int) -> Iterator[None]:
        started = self._clock()
        yield
        seconds = (self._clock() - started) / self._slowdown()
        limit = self._MAX_RISE * self.curve(width)
        self._stalls = self._stalls + 1 if seconds > limit else 0
        self.curve.observe(width, limit if 0 < self._stalls <= self._MAX_STALLS else seconds)
