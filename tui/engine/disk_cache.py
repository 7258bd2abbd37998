"""The KV cache of a chat or of a repeated prefix on disk, so that it outlasts the process."""

from collections.abc import Callable, Sequence

from tui.decoding.kv_cache import shared_prefix
from tui.engine.slots import Slot
from tui.engine.target import Target
from tui.prompt.images import position_after
from tui.store.caches import ChatCaches, Record

# A file is written or read only if it saves a prefill of this many tokens, and of this share.
_MIN_TOKENS, _MIN_SHARE = 64, 0.05
_CHECKPOINTS_KEPT = 2


def _pays(saved_tokens: int, length: int) -> bool:
    return saved_tokens >= max(_MIN_TOKENS, _MIN_SHARE * length)


def save(
    target: Target, slot: Slot, caches: ChatCaches, key: str, all_checkpoints: bool = False
) -> Callable[[], None] | None:
    cache, native = slot.cache, slot.native
    stored = caches.record(key, target.conditions)
    known = shared_prefix(stored.tokens, cache.tokens) if stored else 0
    if not _pays(len(cache) - known, len(cache)):
        return None
    kept = cache.checkpoints[0 if all_checkpoints else -_CHECKPOINTS_KEPT :]
    points = [(at, native.to_bytes(state)) for at, state in kept]
    record = Record(target.conditions, list(cache.tokens), cache.inexact_from, points)
    return caches.save(key, record, native.cache_bytes(), native.save_cache)


def restore(
    target: Target,
    slot: Slot,
    caches: ChatCaches,
    key: str,
    prompt: Sequence[int],
    make_room: Callable[[int], bool],
) -> int:
    """Load the saved cache if that pays. Gives how many of the prompt's tokens are on disk."""
    cache, native = slot.cache, slot.native
    record = caches.record(key, target.conditions)
    stored = shared_prefix(record.tokens, prompt) if record else 0
    if record is None or not _pays(stored - shared_prefix(cache.tokens, prompt), len(prompt)):
        return stored
    if not make_room(len(record.tokens)):
        return stored
    cache.clear()
    end = position_after(record.tokens)
    if not caches.load(key, record, lambda path: native.load_cache(path, end)):
        return 0
    points = [(at, native.from_bytes(state)) for at, state in record.checkpoints]
    target.adopt(slot, record.tokens, points, record.inexact_from)
    return stored
