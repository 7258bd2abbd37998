"""Taking the target's cache to disk and back."""

from collections.abc import Callable, Sequence

from tui.decoding.kv_cache import shared_prefix
from tui.engine.target import Target
from tui.store.caches import ChatCaches, Record

# A file is written or read only if it saves reading this many tokens, and this share of the chat.
_LEAST_TOKENS, _LEAST_SHARE = 64, 0.05
_CHECKPOINTS_KEPT = 2


def _worth_it(saved: int, of: int) -> bool:
    return saved >= max(_LEAST_TOKENS, _LEAST_SHARE * of)


def save(target: Target, caches: ChatCaches, chat: str) -> Callable[[], None] | None:
    cache, native = target.decoder.cache, target.native
    stored = caches.record(chat, target.conditions)
    known = shared_prefix(stored.tokens, cache.tokens) if stored else 0
    if not _worth_it(len(cache) - known, len(cache)):
        return None
    points = [(at, native.to_bytes(state)) for at, state in cache.checkpoints[-_CHECKPOINTS_KEPT:]]
    record = Record(target.conditions, list(cache.tokens), target.decoder.rounded_from, points)
    return caches.save(chat, record, native.cache_bytes(), native.save_cache)


def restore(target: Target, caches: ChatCaches, chat: str, prompt: Sequence[int]) -> None:
    decoder, native = target.decoder, target.native
    held = shared_prefix(decoder.cache.tokens, prompt)
    record = caches.record(chat, target.conditions)
    if record is None or not _worth_it(shared_prefix(record.tokens, prompt) - held, len(prompt)):
        return
    decoder.forget()
    if caches.load(chat, record, lambda path: native.load_cache(path, len(record.tokens))):
        points = [(at, native.from_bytes(state)) for at, state in record.checkpoints]
        decoder.adopt(record.tokens, points, record.rounded_from)
