"""The cache of a model in which some layers attend only to the latest tokens.

At full size, the cells that have left the window stay, so it rewinds as a full cache does. A ring
buffer overwrites them, and a saved copy leaves them out. Those go back to a checkpoint.
"""

from collections.abc import Sequence

from tui.decoding.caches.checkpoints import MAX_CHECKPOINTS, Checkpoint
from tui.decoding.caches.kv_cache import KVCache
from tui.decoding.model import Model
from tui.prompt.images import before_image


class SlidingWindowCache(KVCache):
    def __init__(self, model: Model) -> None:
        super().__init__(model, takes_checkpoints=model.swa_ring)
        self.keeps_order = not model.swa_ring

    def _go_back(self, length: int) -> int:
        if self.model.truncate(self._position(length)):
            return length
        return self._restore_snapshot(self.checkpoints.latest(length))

    def checkpoints_to_save(self) -> list[Checkpoint]:
        """At full size they are taken only now, and only if the window has moved."""
        points = dict(self.checkpoints.taken)
        has_moved = not self.model.swa_ring and len(self) >= self.model.sliding_window
        for at in (at for at in self.checkpoints.wanted if has_moved and 0 < at < len(self)):
            if snapshot := self.model.snapshot_at(
                self._position(at := before_image(self.tokens, at))
            ):
                points[at] = snapshot
        return sorted(points.items())[-MAX_CHECKPOINTS:]

    def sharable(self, prompt: Sequence[int]) -> int:
        """A ring buffer can't overwrite a cell that is shared."""
        return 0 if self.model.swa_ring else super().sharable(prompt)
