"""Snapshots that a prefill takes, for a later edit of a prompt whose cache can't be rewound."""

import sys
from collections.abc import Callable, Sequence

Checkpoint = tuple[int, bytearray]  # a length, and the model's snapshot at that length

MAX_CHECKPOINTS = 4
# One is taken this many tokens before a prompt's end, since templates often render those tokens
# differently once the reply is part of the history.
_TAIL = 8
_NEAR_END = 64


class Checkpoints:
    def __init__(self, are_needed: bool) -> None:
        self.taken: list[Checkpoint] = []  # the oldest first
        self.wanted: Sequence[int] = ()  # the lengths that the latest prompts would have one at
        self._are_needed = are_needed
        self._reused = 0
        self._due: Sequence[int] = ()
        self._likely_edits: Sequence[int] = ()

    def plan(self, reused: int, length: int, likely_edits: Sequence[int], batch: int) -> None:
        """For a prefill. Those at `likely_edits` are kept until a later one names others.

        With none, there is one for a change near the prompt's end, where a whole batch ends.
        """
        self._reused, self._likely_edits = reused, likely_edits or self._likely_edits
        self.wanted = sorted({*self._likely_edits, length - _TAIL})
        near_end = reused + (length - reused - _NEAR_END) // batch * batch
        self._due = (*(likely_edits or [near_end]), length - _TAIL) if self._are_needed else ()

    def next_due(self, length: int) -> int:
        return min((at for at in self._due if at > length), default=sys.maxsize)

    def take_if_due(self, length: int, snapshot: Callable[[], bytearray]) -> None:
        """When there are too many, the oldest is evicted.

        Those at likely edits are spared, and so is the only one within the reused prefix: an edit
        of the newest message needs it.
        """
        if length not in self._due:
            return
        if len(self.taken) >= MAX_CHECKPOINTS:
            lengths = [at for at, _ in self.taken]
            is_only = sum(at <= self._reused for at in lengths) == 1
            oldest = min(
                lengths, key=lambda at: (at in self._likely_edits, is_only and at <= self._reused)
            )
            del self.taken[lengths.index(oldest)]
        self.taken.append((length, snapshot()))

    def latest(self, length: int) -> Checkpoint | None:
        return next((point for point in reversed(self.taken) if point[0] <= length), None)

    def drop_after(self, length: int) -> None:
        self.taken = [point for point in self.taken if point[0] <= length]
