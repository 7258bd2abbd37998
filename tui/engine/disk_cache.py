"""Saving a chat's KV cache to disk and loading it, so that a reopened chat needs no prefill."""

from collections.abc import Callable, Sequence

from tui.decoding.kv_cache import shared_prefix
from tui.engine.target import Target
from tui.store.caches import ChatCaches, Record

# A file is written or read only if it saves a prefill of this many tokens, and of this share.
_MIN_TOKENS, _MIN_SHARE = 64, 0.05
_CHECKPOINTS_KEPT = 2


def _pays(saved_tokens: int, length: int) -> bool:
    return saved_tokens >= max(_MIN_TOKENS, _MIN_SHARE * length)


def save(target: Target, caches: ChatCaches, chat: str) -> Callable[[], None] | None:
    cache, native = target.cache, target.native
    stored = caches.record(chat, target.conditions)
    known = shared_prefix(stored.tokens, cache.tokens) if stored else 0
    if not _pays(len(cache) - known, len(cache)):
        return None
    points = [(at, native.to_bytes(state)) for at, state in cache.checkpoints[-_CHECKPOINTS_KEPT:]]
    record = Record(target.conditions, list(cache.tokens), cache.inexact_from, points)
    return caches.save(chat, record, native.cache_bytes(), native.save_cache)


def restore(target: Target, caches: ChatCaches, chat: str, prompt: Sequence[int]) -> None:
    cache, native = target.cache, target.native
    cached = shared_prefix(cache.tokens, prompt)
    record = caches.record(chat, target.conditions)
    if record is None or not _pays(shared_prefix(record.tokens, prompt) - cached, len(prompt)):
        return
    cache.clear()
    if caches.load(chat, record, lambda path: native.load_cache(path, len(record.tokens))):
        points = [(at, native.from_bytes(state)) for at, state in record.checkpoints]
        cache.adopt(record.tokens, points, record.rounded_from)
