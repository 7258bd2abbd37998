"""The KV cache of a chat or of a repeated prefix on disk, so that it outlasts the process."""

import hashlib
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tui.base import files, text
from tui.decoding.caches.kv_cache import KVCache, SavedCache, shared_prefix
from tui.engine.losslessness import Losslessness
from tui.store.caches import ChatCaches, Record

# A file is written or read only if it saves a prefill of this many tokens, and of this share.
_MIN_TOKENS, _MIN_SHARE = 64, 0.05
_CHECKPOINTS_KEPT = 2
MIN_PREFIX = 1024  # tokens: a shorter one isn't worth a file
_BLOCK_TOKENS = 128
_MAX_SIGHTINGS = 64


@dataclass
class CacheLimits:
    disk: ChatCaches | None = None
    max_bytes: int = 0  # in RAM, for each model
    keeps_clients: bool = False  # while a server runs
    warn: Callable[[str], None] = lambda text: None
    _warned: set[str] = field(default_factory=set)

    def note_dropped(self, tokens: int, size: int, place: str, setting: str) -> None:
        if place not in self._warned:
            self._warned.add(place)
            self.warn(
                f"The KV cache of {tokens} tokens takes {text.size(size)}, and there is no room "
                f"for it in {place} within `{setting}`. They will be prefilled again."
            )


class Prefix(NamedTuple):
    key: str  # the same for all prompts that share their first `MIN_PREFIX`
    repeated: int  # how many of this prompt's tokens an earlier one began with too


def _digest(salt: str, tokens: Sequence[int]) -> str:
    return hashlib.sha256(salt.encode() + array("i", tokens).tobytes()).hexdigest()[:32]


def _pays(saved_tokens: int, length: int) -> bool:
    return saved_tokens >= max(_MIN_TOKENS, _MIN_SHARE * length)


class DiskCache:
    def __init__(self, limits: CacheLimits, conditions: str, losslessness: Losslessness) -> None:
        """`conditions` identifies all that a cache's content depends on, apart from its tokens."""
        assert limits.disk
        self._files, self._limits = limits.disk, limits
        self._conditions = conditions
        self._losslessness = losslessness
        self._finishing = ThreadPoolExecutor(1, "disk-cache")

    def note_prefix(self, prompt: Sequence[int]) -> Prefix | None:
        """Notice that prompts start alike, even from one process to the next. None if it's short.

        For each key, the file has a digest of each block of one prompt, and none of its text. A
        prompt that only extends the noted one doesn't replace it. So a growing conversation repeats
        its first prompt, and no more.
        """
        if len(prompt) < MIN_PREFIX or not self._files.is_enabled:
            return None
        path = self._files.folder.with_name("prefixes.json")
        key = f"prefix-{_digest(self._conditions, prompt[:MIN_PREFIX])}"
        ends = range(_BLOCK_TOKENS, len(prompt) + 1, _BLOCK_TOKENS)
        blocks = [int(_digest(key, prompt[end - _BLOCK_TOKENS : end])[:12], 16) for end in ends]
        seen: dict[str, list[int]] = files.read_cache(path, dict[str, list[int]]) or {}
        earlier = seen.pop(key, [])
        shared = shared_prefix(earlier, blocks)
        if not earlier or shared < len(earlier):
            files.write_cache(path, dict([*seen.items(), (key, blocks)][-_MAX_SIGHTINGS:]))
        return Prefix(key, shared * _BLOCK_TOKENS)

    def save(self, cache: KVCache, key: str, all_checkpoints: bool = False) -> Future[None] | None:
        """Only the state is written here. The rest needs no model, so another thread does it."""
        stored = self._files.record(key, self._conditions)
        known = shared_prefix(stored.tokens, cache.tokens) if stored else 0
        if not (self._files.is_enabled and _pays(len(cache) - known, len(cache))):
            return None
        kept = cache.checkpoints_to_save()[0 if all_checkpoints else -_CHECKPOINTS_KEPT :]
        inexact_from = self._losslessness.inexact_from(cache)
        record = Record(self._conditions, list(cache.tokens), inexact_from, kept)
        if rest := self._files.save(
            key, record, size := cache.saved_bytes(kept), cache.model.save_cache
        ):
            return self._finishing.submit(rest)
        if not self._files.has_room_for(size):
            self._limits.note_dropped(len(cache), size, "the cache folder", "chat_cache_mb")
        return None

    def close(self) -> None:
        self._finishing.shutdown()

    def restore(
        self, cache: KVCache, key: str, prompt: Sequence[int], make_room: Callable[[int], bool]
    ) -> int:
        """Load the saved cache if that pays. Gives how many of the prompt's tokens are on disk."""
        if (record := self._files.record(key, self._conditions)) is None:
            return 0
        stored = shared_prefix(record.tokens, prompt)
        gain = stored - shared_prefix(cache.tokens, prompt)
        if not (_pays(gain, len(prompt)) and make_room(len(record.tokens))):
            return stored

        def read(path: Path) -> bool:
            is_read = cache.restore(SavedCache(record.tokens, record.checkpoints, path))
            self._losslessness.note_copy(cache, record.inexact_from)
            return is_read

        return stored if self._files.load(key, record, read) else 0
