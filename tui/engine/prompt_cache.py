"""The prompt cache: KV caches that were displaced from the target, kept in RAM for later prompts.

It lets the user's chat, the server's clients and races share one model without prefilling again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from tui.decoding.kv_cache import Checkpoint, shared_prefix
from tui.engine import disk_cache
from tui.engine.repeated_prefixes import MIN_PREFIX, Prefix, RepeatedPrefixes
from tui.engine.request import Request
from tui.engine.target import Target
from tui.monitor.memory import read_memory
from tui.prompt.images import position_after
from tui.store.caches import ChatCaches

_MAX_ENTRIES = 4
_MIN_TOKENS = 64  # fewer are prefilled about as fast as they are copied
_WORTH_KEEPING = 512  # tokens of a client's, even if the new prompt shares more than that with them


class _Owner(Enum):
    CHAT = auto()
    CLIENT = auto()
    MEASUREMENT = auto()  # a race, a calibration or a probe. Its KV cache is never kept.


@dataclass(frozen=True, eq=False)
class _SavedCache:
    owner: _Owner
    tokens: list[int]
    checkpoints: list[Checkpoint]
    inexact_from: int | None
    data: object
    size: int


def _is_another_conversation(length: int, shared: int) -> bool:
    """Whether a prompt that shares only so much of a cache is unlikely to be its continuation.

    An agent's side requests may share its long instructions.
    """
    overwritten = length - shared
    return overwritten >= _MIN_TOKENS and (overwritten > shared or overwritten >= _WORTH_KEEPING)


class PromptCache:
    """The chat's entry is the last to be evicted. Clients' are kept only while a server runs."""

    def __init__(self, disk: ChatCaches | None = None, max_bytes: int = 0) -> None:
        self._disk = disk
        self._prefixes = RepeatedPrefixes(disk.folder.with_name("prefixes.json")) if disk else None
        self._prefix_to_save: Prefix | None = None
        self._max_bytes = max_bytes
        self._serving = False
        self._entries: list[_SavedCache] = []  # oldest first
        self._owner = _Owner.MEASUREMENT  # of the KV cache that is in the target

    def set_serving(self, serving: bool) -> None:
        self._serving = serving
        self._entries = [entry for entry in self._entries if entry.owner is _Owner.CHAT]

    def clear(self) -> None:
        self._entries = []

    def prepare(self, target: Target, request: Request, prompt: Sequence[int]) -> int:
        """Save what this prompt would overwrite, and load its longest saved prefix.

        Gives the length of a repeated prefix that `save_prefix_to_disk` will save, or else 0.
        """
        self._prefix_to_save = None
        if request.trial:
            self.save_before_measurement(target)
            if request.trial.cold:
                target.cache.clear()
            return 0
        owner = _Owner.CHAT if request.chat_key else _Owner.CLIENT
        cached = shared_prefix(target.cache.tokens, prompt)
        best = self._best_entry(prompt, cached, owner)
        if best and best.owner is owner:
            shared = shared_prefix(best.tokens, prompt)
            if owner is _Owner.CHAT or not _is_another_conversation(len(best.tokens), shared):
                self._entries.remove(best)
        is_another = self._serving and _is_another_conversation(len(target.cache), cached)
        if is_another or (owner is not self._owner and len(target.cache) - cached >= _MIN_TOKENS):
            self._save(target)
        if owner is _Owner.CHAT and not self._serving:
            self.clear()  # all that can be left is another chat's entry, from before a race
        self._owner = owner
        if best:
            target.cache.clear()
            if target.native.set_cache_data(best.data, position_after(best.tokens)):
                target.cache.adopt(best.tokens, best.checkpoints, best.inexact_from)
        if self._disk and request.chat_key:
            disk_cache.restore(target, self._disk, request.chat_key, prompt)
            return 0
        may_round = request.settings.speculation.exact and not target.native.batch_invariant
        return 0 if may_round else self._restore_prefix(target, prompt)

    def _restore_prefix(self, target: Target, prompt: Sequence[int]) -> int:
        if not (self._disk and self._prefixes and self._disk.is_enabled):
            return 0
        if (prefix := self._prefixes.note(target.conditions, prompt)) is None:
            return 0
        stored = disk_cache.restore(target, self._disk, prefix.key, prompt)
        if prefix.repeated - stored < MIN_PREFIX:
            return 0
        self._prefix_to_save = prefix
        return prefix.repeated

    def save_prefix_to_disk(self, target: Target) -> Callable[[], None] | None:
        """Call it after a reply outside a chat. Any thread can run the function returned."""
        prefix, self._prefix_to_save = self._prefix_to_save, None
        if not (self._disk and prefix and self._owner is _Owner.CLIENT):
            return None
        if len(target.cache) < prefix.repeated:  # the prefill was cancelled
            return None
        return disk_cache.save(target, self._disk, prefix.key, all_checkpoints=True)

    def save_before_measurement(self, target: Target) -> None:
        """Call it before anything but a reply uses the target's KV cache."""
        if target.cache.tokens:
            self._save(target)
        self._owner = _Owner.MEASUREMENT

    def save_chat_to_disk(self, target: Target, chat_key: str) -> Callable[[], None] | None:
        """Call it after a reply in that chat. Any thread can run the function returned."""
        if self._disk is None or self._owner is not _Owner.CHAT:  # another request came between
            return None
        return disk_cache.save(target, self._disk, chat_key)

    def _best_entry(self, prompt: Sequence[int], cached: int, owner: _Owner) -> _SavedCache | None:
        """The entry with the longest prefix of the prompt, if loading it is worth while."""
        needed = cached + _MIN_TOKENS
        if owner is _Owner.CHAT and self._owner is _Owner.MEASUREMENT:
            # A race may have written the same reply, but a recurrent model can't rewind into it.
            needed = max(cached - _MIN_TOKENS, 1)
        best = max(self._entries, key=lambda e: shared_prefix(e.tokens, prompt), default=None)
        return best if best and shared_prefix(best.tokens, prompt) >= needed else None

    def _save(self, target: Target) -> None:
        cache, native, owner = target.cache, target.native, self._owner
        if not (owner is _Owner.CHAT or (owner is _Owner.CLIENT and self._serving)):
            return
        checkpoints = cache.checkpoints[-1 if owner is _Owner.CHAT else 0 :]
        size = native.cache_bytes() + sum(len(native.to_bytes(state)) for _, state in checkpoints)
        # There is one entry for the chat, so a newer one replaces it.
        chat = [e for e in self._entries if e.owner is _Owner.CHAT and owner is not _Owner.CHAT]
        clients = [entry for entry in self._entries if entry.owner is _Owner.CLIENT]
        room = self._max_bytes - size - sum(entry.size for entry in chat)
        if room < 0 or size > read_memory().free:
            return
        while clients and (
            len(clients) + len(chat) >= _MAX_ENTRIES or sum(e.size for e in clients) > room
        ):
            del clients[0]
        self._entries = [*chat, *clients]  # frees the evicted entries before the copy is made
        self._entries.append(
            _SavedCache(
                owner,
                list(cache.tokens),
                checkpoints,
                cache.inexact_from,
                native.cache_data(),
                size,
            )
        )
