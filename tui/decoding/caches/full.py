"""The cache of a model in which every layer attends to every token."""

from tui.decoding.caches.kv_cache import KVCache


class FullCache(KVCache):
    def _go_back(self, length: int) -> int:
        return length if self.model.truncate(self._position(length)) else 0
