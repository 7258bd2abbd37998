"""What a pass costs at each width: estimated at first, then corrected by every real pass."""

import bisect
import math
from collections.abc import Mapping

# A timing that is off moves the whole curve quickly, since a busy machine slows every width, and
# its own width slowly, since a longer context slows wide passes most.
_LEVEL_RATE = 0.25
_SHAPE_RATE = 0.06
_FIRST_SHAPE_RATE = 0.4  # most widths start as a mere line between two that were timed
_PRESUMED_GROWTH = 0.6  # the exponent of the width
_FORGETTING = 0.998
_LARGEST_ERROR = 0.3


class CostCurve:
    def __init__(self, seconds: Mapping[int, float]) -> None:
        self._widths = sorted(seconds)
        self._measured = [seconds[width] for width in self._widths]
        self._shape = [0.0] * len(self._widths)
        self._seen = [0] * len(self._widths)
        self._level = 0.0

    @property
    def slowdown(self) -> float:
        """How much slower the machine is now than when it was measured."""
        return math.exp(self._level)

    def __call__(self, width: int) -> float:
        """Seconds. Linear between measured widths, and proportional beyond the widest."""
        index = bisect.bisect_left(self._widths, width)
        if index == len(self._widths):
            return self._at(index - 1) * width / self._widths[-1]
        if index == 0 or self._widths[index] == width:
            return self._at(index)
        low, high = self._widths[index - 1], self._widths[index]
        share = (width - low) / (high - low)
        return (1 - share) * self._at(index - 1) + share * self._at(index)

    def _at(self, index: int) -> float:
        return self._measured[index] * math.exp(self._level + self._shape[index])

    def observe(self, width: int, seconds: float) -> None:
        error = math.log(max(seconds, 1e-9) / self(width))
        error = max(-_LARGEST_ERROR, min(_LARGEST_ERROR, error))
        self._level += _LEVEL_RATE * error
        # A width that seemed dear is never tried again, so it has to be forgiven unasked.
        self._shape = [value * _FORGETTING if value > 0 else value for value in self._shape]
        nearest = min(bisect.bisect_left(self._widths, width), len(self._widths) - 1)
        self._seen[nearest] += 1
        self._shape[nearest] += max(_SHAPE_RATE, _FIRST_SHAPE_RATE / self._seen[nearest]) * error
        self._bound_untried(nearest)

    def _bound_untried(self, index: int) -> None:
        """The planner never uses a width that was timed at a bad moment, so it would never learn.

        Once guessing is under way, untried widths are presumed to make each token cheaper.
        """
        width, seconds = self._widths[index], self._at(index)
        for wider in range(index + 1, len(self._widths)):
            if width == 1 or self._seen[wider]:
                break
            presumed = seconds * (self._widths[wider] / width) ** _PRESUMED_GROWTH
            self._shape[wider] -= math.log(max(self._at(wider) / presumed, 1))

    def corrected(self, share: float) -> dict[int, float]:
        """The measurements, moved by `share` towards the shape that live timings show."""
        return {
            width: seconds * math.exp(share * shape)
            for width, seconds, shape in zip(self._widths, self._measured, self._shape, strict=True)
        }
