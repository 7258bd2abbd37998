"""The prompt cache: choosing a prompt's slot, and giving that the longest prefix that is known.

A prefix may be in another slot, on disk, or among the displaced KV caches that are kept in RAM. So
the user's chat, the server's clients and races share one model without prefilling again.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tui.decoding.kv_cache import Checkpoint, KVCache, shared_prefix
from tui.engine import disk_cache
from tui.engine.repeated_prefixes import MIN_PREFIX, RepeatedPrefixes
from tui.engine.request import Request
from tui.engine.slots import Owner, Slot
from tui.engine.target import Target
from tui.monitor.memory import read_memory
from tui.prompt.images import position_after
from tui.store.caches import ChatCaches

MIN_SHARED_PREFIX = 16  # tokens, for which one slot takes over another's cells
_MAX_ENTRIES = 4
_MIN_TOKENS = 64  # fewer are prefilled about as fast as they are copied
_WORTH_KEEPING = 512  # tokens of a client's, even if the new prompt shares more than that with them


@dataclass(frozen=True, eq=False)
class _SavedCache:
    owner: Owner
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


def _eviction_order(slot: Slot) -> tuple[bool, bool, float]:
    return slot.owner is Owner.CHAT, slot.owner is Owner.CLIENT, slot.last_used


class PromptCache:
    """The chat's entry is the last to be evicted. Clients' are kept only while a server runs."""

    def __init__(self, disk: ChatCaches | None = None, max_bytes: int = 0) -> None:
        self._disk = disk
        self._prefixes = RepeatedPrefixes(disk.folder.with_name("prefixes.json")) if disk else None
        self._max_bytes = max_bytes
        self._serving = False
        self._entries: list[_SavedCache] = []  # oldest first

    def for_another_model(self) -> "PromptCache":
        """An empty one with the same limits, for a model that only clients use."""
        other = PromptCache(self._disk, self._max_bytes)
        other.set_serving(True)
        return other

    def set_serving(self, serving: bool) -> None:
        self._serving = serving
        self._entries = [entry for entry in self._entries if entry.owner is Owner.CHAT]

    def clear(self) -> None:
        self._entries = []

    def prepare(
        self,
        target: Target,
        request: Request,
        prompt: Sequence[int],
        reserved: int = 0,
        is_resumed: bool = False,
    ) -> tuple[Slot, int]:
        """Choose an idle slot, save what the prompt would overwrite, and load the best prefix.

        `reserved` cells are left free. Also gives the length of a repeated prefix that
        `save_prefix_to_disk` will save, or else 0.
        """
        if request.trial:
            self.save_before_measurement(target)
            if request.trial.cold:
                target.cache.clear()
            return target.slots[0], 0
        owner = Owner.CHAT if request.chat_key else Owner.CLIENT
        slot = self._choose_slot(target, prompt, owner)

        def make_room(length: int) -> bool:
            needed = max(length, len(prompt)) + reserved
            return self.free_cells(target, needed, without=slot) >= needed

        self._load_prefix(target, slot, prompt, owner, make_room)
        slot.owner, slot.last_used, slot.prefix_to_save = owner, time.monotonic(), None
        may_round = request.settings.speculation.exact and not target.native.batch_invariant
        if self._disk and request.chat_key:
            disk_cache.restore(target, slot, self._disk, request.chat_key, prompt, make_room)
        elif request.store and not (may_round or is_resumed):
            return slot, self._restore_prefix(target, slot, prompt, make_room)
        return slot, 0

    def _choose_slot(self, target: Target, prompt: Sequence[int], owner: Owner) -> Slot:
        """The slot that the prompt continues. Where none does, the one that is least needed."""
        idle = [slot for slot in target.slots if not slot.is_busy]
        own = [slot for slot in idle if owner is Owner.CHAT and slot.owner is Owner.CHAT]
        best = max(own or idle, key=lambda s: (shared_prefix(s.cache.tokens, prompt), s.last_used))
        if len(idle) == len(target.slots) and not target.keeps_idle_slots:
            for slot in idle:
                if slot is not best:
                    self.evict(slot)
            return best
        if own or best.owner is Owner.MEASUREMENT or not self._is_displaced(best, prompt, owner):
            return best
        return min(idle, key=lambda slot: (bool(slot.cache.tokens), *_eviction_order(slot)))

    def _is_displaced(self, slot: Slot, prompt: Sequence[int], owner: Owner) -> bool:
        """Whether this prompt would overwrite tokens of the slot that may be wanted again."""
        length, cached = len(slot.cache), shared_prefix(slot.cache.tokens, prompt)
        is_another = self._serving and _is_another_conversation(length, cached)
        return is_another or (owner is not slot.owner and length - cached >= _MIN_TOKENS)

    def _load_prefix(
        self,
        target: Target,
        slot: Slot,
        prompt: Sequence[int],
        owner: Owner,
        make_room: Callable[[int], bool],
    ) -> None:
        cached = shared_prefix(slot.cache.tokens, prompt)
        lengths = {other: shared_prefix(other.cache.tokens, prompt[:-1]) for other in target.slots}
        source = max(lengths, key=lengths.__getitem__)
        shares = lengths[source] >= cached + MIN_SHARED_PREFIX
        best = self._best_entry(prompt, lengths[source] if shares else cached, owner, slot)
        if best and not make_room(len(best.tokens)):
            best = None
        if best and best.owner is owner and best in self._entries:
            shared = shared_prefix(best.tokens, prompt)
            if owner is Owner.CHAT or not _is_another_conversation(len(best.tokens), shared):
                self._entries.remove(best)
        if self._is_displaced(slot, prompt, owner):
            self._save(slot)
        if owner is Owner.CHAT and not self._serving:
            self.clear()  # all that can be left is another chat's entry, from before a race
        if best:
            slot.cache.clear()
            if slot.native.set_cache_data(best.data, position_after(best.tokens)):
                target.adopt(slot, best.tokens, best.checkpoints, best.inexact_from)
        elif shares and source.cache.tokens:  # making room may have emptied it
            slot.cache.share_prefix(source.cache, lengths[source])

    def _restore_prefix(
        self, target: Target, slot: Slot, prompt: Sequence[int], make_room: Callable[[int], bool]
    ) -> int:
        if not (self._disk and self._prefixes and self._disk.is_enabled):
            return 0
        if (prefix := self._prefixes.note(target.conditions, prompt)) is None:
            return 0
        stored = disk_cache.restore(target, slot, self._disk, prefix.key, prompt, make_room)
        if prefix.repeated - stored < MIN_PREFIX:
            return 0
        slot.prefix_to_save = prefix
        return prefix.repeated

    def free_cells(self, target: Target, wanted: int, without: Slot | None = None) -> int:
        """Empty idle slots until `wanted` cells are free, if possible. Gives how many are free.

        The slot `without` is spared, and its cells count as free.
        """
        slots = [slot for slot in target.slots if slot is not without]
        idle = sorted((slot for slot in slots if not slot.is_busy), key=_eviction_order)
        while True:
            free = target.native.n_ctx - KVCache.cells_in_use([slot.cache for slot in slots])
            if free >= wanted or not idle:
                return free
            self.evict(idle.pop(0))

    def evict(self, slot: Slot) -> None:
        """Empty an idle slot. Its tokens are kept in RAM, if they may be wanted and fit."""
        if len(slot.cache) >= _MIN_TOKENS or (slot.cache.tokens and slot.owner is Owner.CHAT):
            self._save(slot)
        slot.cache.clear()
        slot.owner, slot.prefix_to_save = Owner.MEASUREMENT, None

    def save_prefix_to_disk(self, target: Target) -> Callable[[], None] | None:
        """Call it after a reply outside a chat. Any thread can run the function returned."""
        for slot in target.slots:
            if self._disk and (prefix := slot.prefix_to_save) and not slot.is_busy:
                slot.prefix_to_save = None
                if len(slot.cache) >= prefix.repeated:  # unless the prefill was cancelled
                    return disk_cache.save(target, slot, self._disk, prefix.key, True)
        return None

    def save_before_measurement(self, target: Target) -> None:
        """Call it before anything but a reply uses the target's KV cache."""
        first, *others = target.slots
        for slot in others:
            self.evict(slot)
        if first.cache.tokens:
            self._save(first)
        first.owner, first.prefix_to_save = Owner.MEASUREMENT, None

    def save_chat_to_disk(self, target: Target, chat_key: str) -> Callable[[], None] | None:
        """Call it after a reply in that chat. Any thread can run the function returned."""
        slot = next((s for s in target.slots if s.owner is Owner.CHAT and not s.is_busy), None)
        if self._disk is None or slot is None:  # another request has taken its slot
            return None
        return disk_cache.save(target, slot, self._disk, chat_key)

    def _best_entry(
        self, prompt: Sequence[int], cached: int, owner: Owner, slot: Slot
    ) -> _SavedCache | None:
        """The entry with the longest prefix of the prompt, if loading it is worth while."""
        needed = cached + _MIN_TOKENS
        if owner is Owner.CHAT and slot.owner is Owner.MEASUREMENT:
            # A race may have written the same reply, but a recurrent model can't rewind into it.
            needed = max(cached - _MIN_TOKENS, 1)
        best = max(self._entries, key=lambda e: shared_prefix(e.tokens, prompt), default=None)
        return best if best and shared_prefix(best.tokens, prompt) >= needed else None

    def _save(self, slot: Slot) -> None:
        cache, native, owner = slot.cache, slot.native, slot.owner
        if not (owner is Owner.CHAT or (owner is Owner.CLIENT and self._serving)):
            return
        checkpoints = cache.checkpoints[-1 if owner is Owner.CHAT else 0 :]
        size = native.cache_bytes() + sum(len(native.to_bytes(state)) for _, state in checkpoints)
        # There is one entry for the chat, so a newer one replaces it.
        chat = [e for e in self._entries if e.owner is Owner.CHAT and owner is not Owner.CHAT]
        clients = [entry for entry in self._entries if entry.owner is Owner.CLIENT]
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
