"""The prompt cache: choosing a prompt's slot, and giving that the longest prefix that is known.

A prefix may be in another slot, on disk, or among the displaced KV caches that are kept in RAM. So
the user's chat, the server's clients and races share one model without prefilling again.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass

from tui.decoding.caches.kv_cache import KVCache, SavedCache, shared_prefix
from tui.engine import sequence as sequences
from tui.engine.disk_cache import MIN_PREFIX, CacheLimits, DiskCache
from tui.engine.target import Owner, Slot, Target
from tui.monitor.memory import read_memory

MIN_SHARED_PREFIX = 16  # tokens, for which one slot takes over another's cells
_MAX_ENTRIES = 16
_MIN_TOKENS = 64  # fewer are prefilled about as fast as they are copied
_WORTH_KEEPING = 512  # tokens of a client's, even if the new prompt shares more than that with them
_WORTH_READING_AHEAD = 8  # fewer tokens join the pass over the prompt's end at almost no cost


@dataclass(frozen=True, eq=False)
class _Entry:
    owner: Owner
    saved: SavedCache
    inexact_from: int | None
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
    """The chat's entry is the last to be evicted."""

    def __init__(self, target: Target, limits: CacheLimits, conditions: str = "") -> None:
        self._target = target
        self._slots = target.slots
        self._losslessness = target.losslessness
        self._limits = limits
        self._disk = DiskCache(limits, conditions, target.losslessness) if limits.disk else None
        self._entries: list[_Entry] = []  # oldest first

    def drop_clients(self) -> None:
        self._entries = [entry for entry in self._entries if entry.owner is Owner.CHAT]

    def take_slot(self, sequence: sequences.Sequence, reserved: int) -> tuple[Slot, range]:
        """Choose an idle slot, save what the prompt would overwrite, and load the best prefix.

        `reserved` cells are left free. Also gives the positions that are left to prefill.
        """
        request, prompt, slot = sequence.request, sequence.tokens, self._slots[0]
        if not request.has_reply:  # for only a few tokens, nothing is displaced
            slot = next((other for other in self._slots if other.owner is Owner.CHAT), slot)
            shared = shared_prefix(slot.cache.tokens, prompt)
            if len(prompt) - shared < _WORTH_READING_AHEAD:
                del prompt[shared:]
                return slot, range(shared, shared)
        if not request.trial:
            slot = self._fill_slot(sequence, reserved)
        else:
            self.save_before_measurement()
        reused = shared_prefix(slot.cache.tokens, prompt)
        if request.cold or self._losslessness.is_worth_dropping(slot.cache, reused):
            slot.cache.clear()
        start = slot.cache.begin_prompt(prompt, sequence.checkpoints)
        self._losslessness.note_prompt(slot.cache, start)
        return slot, range(start, len(prompt))

    def _fill_slot(self, sequence: sequences.Sequence, reserved: int) -> Slot:
        request, prompt = sequence.request, sequence.tokens
        owner = Owner.CHAT if request.chat_key else Owner.CLIENT
        slot = self._choose_slot(prompt, owner)

        def make_room(length: int) -> bool:
            needed = max(length, len(prompt)) + reserved
            return self.free_cells(needed, without=slot) >= needed

        self._load_prefix(slot, prompt, owner, make_room)
        slot.owner, slot.last_used = owner, time.monotonic()
        may_store = request.store and self._losslessness.allows_company
        if self._disk and request.chat_key:
            self._disk.restore(slot.cache, request.chat_key, prompt, make_room)
        elif self._disk and may_store and not sequence.was_preempted:
            prefix = self._disk.note_prefix(prompt)
            stored = self._disk.restore(slot.cache, prefix.key, prompt, make_room) if prefix else 0
            if prefix and prefix.repeated - stored >= MIN_PREFIX:
                end = min(prefix.repeated, len(prompt) - 1)
                sequence.prefix_to_save = prefix._replace(repeated=end)
        return slot

    def _choose_slot(self, prompt: Sequence[int], owner: Owner) -> Slot:
        """The slot that the prompt continues. Where none does, the one that is least needed."""
        idle = [slot for slot in self._slots if not slot.is_busy]
        own = [slot for slot in idle if owner is Owner.CHAT and slot.owner is Owner.CHAT]
        best = max(own or idle, key=lambda s: (shared_prefix(s.cache.tokens, prompt), s.last_used))
        if len(idle) == len(self._slots) and not self._losslessness.is_invariant:
            # Other slots' tokens would scatter a lone sequence's cells.
            for slot in idle:
                if slot is not best:
                    self.evict(slot)
            return best
        if own or best.owner is Owner.MEASUREMENT or not self._is_displaced(best, prompt, owner):
            return best
        if self._is_worth_taking_over(best, prompt, owner):
            return best
        return min(idle, key=lambda slot: (bool(slot.cache.tokens), *_eviction_order(slot)))

    def _is_worth_taking_over(self, slot: Slot, prompt: Sequence[int], owner: Owner) -> bool:
        """For a long prefix that it can't share, as on a hybrid. Its tokens go to RAM."""
        cache, shared = slot.cache, shared_prefix(slot.cache.tokens, prompt)
        point = None if cache.sharable(prompt) else cache.checkpoints.latest(shared)
        if not point or point[0] < _WORTH_KEEPING or self._best_entry(prompt, shared, owner, slot):
            return False
        room = self._limits.max_bytes - sum(entry.size for entry in self._entries)
        size = cache.saved_bytes(cache.checkpoints.taken)
        return self._limits.keeps_clients and size <= min(room, read_memory().free)

    def _is_displaced(self, slot: Slot, prompt: Sequence[int], owner: Owner) -> bool:
        """Whether this prompt would overwrite tokens of the slot that may be wanted again."""
        length, cached = len(slot.cache), shared_prefix(slot.cache.tokens, prompt)
        is_another = self._limits.keeps_clients and _is_another_conversation(length, cached)
        return is_another or (owner is not slot.owner and length - cached >= _MIN_TOKENS)

    def _load_prefix(
        self, slot: Slot, prompt: Sequence[int], owner: Owner, make_room: Callable[[int], bool]
    ) -> None:
        cache = slot.cache
        cached = shared_prefix(cache.tokens, prompt)
        lengths = {other.cache: other.cache.sharable(prompt[:-1]) for other in self._slots}
        source = max(lengths, key=lengths.__getitem__)
        shares = lengths[source] >= cached + MIN_SHARED_PREFIX
        best = self._best_entry(prompt, lengths[source] if shares else cached, owner, slot)
        if best and not make_room(len(best.saved.tokens)):
            best = None
        if best and best.owner is owner and best in self._entries:
            shared = shared_prefix(best.saved.tokens, prompt)
            if owner is Owner.CHAT or not _is_another_conversation(len(best.saved.tokens), shared):
                self._entries.remove(best)
        if self._is_displaced(slot, prompt, owner):
            self._save(slot)
        if owner is Owner.CHAT and not self._limits.keeps_clients:
            self._entries = []  # all that can be left is another chat's entry, from before a race
        if best:
            cache.restore(best.saved)
            self._losslessness.note_copy(cache, best.inexact_from)
        elif shares and source.tokens:  # making room may have emptied it
            cache.share_prefix(source, lengths[source])
            self._losslessness.note_copy(cache, self._losslessness.inexact_from(source))

    def free_cells(self, wanted: int, without: Slot | None = None) -> int:
        """Empty idle slots until `wanted` cells are free, if possible. Gives how many are free.

        The slot `without` is spared, and its cells count as free.
        """
        slots = [slot for slot in self._slots if slot is not without]
        idle = sorted((slot for slot in slots if not slot.is_busy), key=_eviction_order)
        while True:
            free = self._target.model.n_ctx - KVCache.cells_in_use([slot.cache for slot in slots])
            if free >= wanted or not idle:
                return free
            self.evict(idle.pop(0))

    def evict(self, slot: Slot) -> None:
        """Empty an idle slot. Its tokens are kept in RAM, if they may be wanted and fit."""
        if len(slot.cache) >= _MIN_TOKENS or (slot.cache.tokens and slot.owner is Owner.CHAT):
            self._save(slot)
        slot.cache.clear()
        slot.owner = Owner.MEASUREMENT

    def save_chat(self, chat_key: str) -> Future[None] | None:
        """To disk, after a reply in that chat, unless another request has taken its slot."""
        slot = next((s for s in self._slots if s.owner is Owner.CHAT and not s.is_busy), None)
        return self._disk.save(slot.cache, chat_key) if self._disk and slot else None

    def save_prefix(self, sequence: sequences.Sequence) -> None:
        """Between two chunks of a prefill. So the file has only tokens that were sent twice."""
        prefix = sequence.prefix_to_save
        if self._disk and prefix and len(sequence.cache) >= prefix.repeated:
            sequence.prefix_to_save = None
            self._disk.save(sequence.cache, prefix.key, all_checkpoints=True)

    def close(self) -> None:
        if self._disk:
            self._disk.close()

    def save_before_measurement(self) -> None:
        """Call it before anything but a reply uses the target's KV cache."""
        first, *others = self._slots
        for slot in others:
            self.evict(slot)
        if first.cache.tokens:
            self._save(first)
        first.owner = Owner.MEASUREMENT

    def _best_entry(
        self, prompt: Sequence[int], cached: int, owner: Owner, slot: Slot
    ) -> _Entry | None:
        """The entry with the longest prefix of the prompt, if loading it is worth while."""
        needed = cached + _MIN_TOKENS
        if owner is Owner.CHAT and slot.owner is Owner.MEASUREMENT:
            # A race may have written the same reply, but a recurrent model can't rewind into it.
            needed = max(cached - _MIN_TOKENS, 1)
        best = max(self._entries, key=lambda e: shared_prefix(e.saved.tokens, prompt), default=None)
        return best if best and shared_prefix(best.saved.tokens, prompt) >= needed else None

    def _save(self, slot: Slot) -> None:
        cache, owner = slot.cache, slot.owner
        is_wanted = owner is Owner.CHAT or (owner is Owner.CLIENT and self._limits.keeps_clients)
        if not (is_wanted and self._limits.max_bytes):
            return
        checkpoints = cache.checkpoints_to_save()[-2 if owner is Owner.CHAT else 0 :]
        size = cache.saved_bytes(checkpoints)
        # There is one entry for the chat, so a newer one replaces it.
        chat = [e for e in self._entries if e.owner is Owner.CHAT and owner is not Owner.CHAT]
        clients = [entry for entry in self._entries if entry.owner is Owner.CLIENT]
        room = self._limits.max_bytes - size - sum(entry.size for entry in chat)
        if room < 0 or size > read_memory().free:
            self._limits.note_dropped(len(cache), size, "RAM", "prefix_memory_mb")
            return
        while clients and (
            len(clients) + len(chat) >= _MAX_ENTRIES or sum(e.size for e in clients) > room
        ):
            del clients[0]
        self._entries = [*chat, *clients]  # frees the evicted entries before the copy is made
        saved = SavedCache(list(cache.tokens), checkpoints, cache.model.cache_data())
        self._entries.append(_Entry(owner, saved, self._losslessness.inexact_from(cache), size))
