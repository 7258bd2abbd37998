"""Speed and acceptance over time."""

import time
from collections import deque

from tui.message.stats import Stats
from tui.session.snapshot import Sample


class SpeedHistory:
    """Records a sample only when there are new tokens, so idle time leaves no gaps."""

    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=200)
        self._last: Stats | None = None
        self._sampled_at = 0.0
        self._target: str | None = None
        self._draft: str | None = None

    def sample(self, stats: Stats | None, target: str | None, draft: str) -> None:
        """Another target starts the history afresh."""
        if target != self._target:
            self.samples.clear()
            if self._target:  # the last reply's end may not have been sampled yet
                self._last = stats
            self._target, self._draft = target, None
        last, now = self._last, time.monotonic()
        if stats is last:
            return
        fresh = last is None or last.stop_reason or (stats and stats.tokens < last.tokens)
        last = Stats() if fresh or last is None else last
        if stats and stats.tokens > last.tokens and stats.tokens_per_second:
            speed = (stats.tokens - last.tokens) / (now - self._sampled_at)
            drafted = stats.drafted - last.drafted
            self.samples.append(
                Sample(
                    stats.tokens_per_second if fresh or stats.stop_reason else speed,
                    (stats.accepted - last.accepted) / drafted if drafted else None,
                    self._draft not in (None, draft),
                )
            )
            self._draft = draft
        self._last, self._sampled_at = stats, now
