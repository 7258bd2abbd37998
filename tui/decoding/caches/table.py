"""Every kind of KV cache, by the name that a model gives its own."""

from collections.abc import Callable

from tui.decoding.caches.full import FullCache
from tui.decoding.caches.kv_cache import KVCache
from tui.decoding.caches.recurrent import RecurrentCache
from tui.decoding.caches.sliding_window import SlidingWindowCache
from tui.decoding.model import Model

_KINDS: dict[str, Callable[[Model], KVCache]] = {
    "full": FullCache,
    "sliding window": SlidingWindowCache,
    "recurrent": RecurrentCache,
}


def cache_for(model: Model) -> KVCache:
    return _KINDS[model.cache_kind](model)
