"""The cache of a model in which some layers attend only to the latest tokens.

Cells that have left the window may be overwritten: by other slots, and in a ring buffer by later
tokens. A rewind that needs them goes back to a checkpoint.
"""

from tui.decoding.caches.kv_cache import KVCache
from tui.decoding.model import Model


class SlidingWindowCache(KVCache):
    outlasts_neighbours = False

    def __init__(self, model: Model) -> None:
        super().__init__(model, takes_checkpoints=model.swa_ring)
        self.keeps_order = not model.swa_ring

    def _go_back(self, length: int) -> int:
        if self.model.truncate(self._position(length)):
            return length
        return self._restore_snapshot(self.checkpoints.latest(length))
