"""The target's hidden states for its latest tokens, which an MTP head drafts from."""

import numpy as np
from numpy.typing import NDArray

from tui.config.settings import HIDDEN_ROWS

States = NDArray[np.float32]  # a row for each token


class HiddenStates:
    """A ring buffer of the states at positions `first` up to, but not including, `end`."""

    def __init__(self, capacity: int = HIDDEN_ROWS) -> None:
        self.reset(capacity)

    def reset(self, capacity: int) -> None:
        """Drop all states and free their memory. Later ones may have another width."""
        self.first = self.end = 0
        self._capacity = capacity
        self._ring: States | None = None

    def add(self, end: int, rows: States) -> None:
        """Store the states of the tokens just before position `end`."""
        start = end - len(rows)
        if not self.first <= start <= self.end:
            self.first = start
        self.first, self.end = max(self.first, end - self._capacity), end
        if len(rows):
            if self._ring is None:
                self._ring = np.empty((self._capacity, rows.shape[1]), np.float32)
            kept = np.arange(max(start, self.first), end)
            self._ring[kept % self._capacity] = rows[kept - start]

    def truncate(self, length: int) -> None:
        self.first, self.end = min(self.first, length), min(self.end, length)

    def rows(self, start: int, end: int) -> States:
        assert self._ring is not None and self.first <= start <= end <= self.end
        return self._ring[np.arange(start, end) % self._capacity]
