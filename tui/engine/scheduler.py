"""Continuous batching: which sequences run, and how many tokens each has in the next pass.

There is one rule: a sequence's cache catches up with its tokens. A prompt does so in chunks, and a
reply in passes of the widths that `Losslessness` allows. Sequences share the context's cells. When
those run out, idle slots are emptied first, and then the youngest sequence of the lowest priority
is preempted, to be resumed when there is room again.
"""

import bisect
import itertools
from typing import NamedTuple

from tui.config.settings import MAX_WIDTH
from tui.decoding.caches.kv_cache import KVCache, shared_prefix
from tui.decoding.events import PrefillProgress
from tui.engine.prompt_cache import MIN_SHARED_PREFIX, PromptCache
from tui.engine.request import Priority
from tui.engine.sequence import Sequence
from tui.engine.target import Target

# In company, the prompts in a pass take about this long, or as long as this many plain passes.
_CHUNK_SECONDS, _CHUNK_PASSES, _MIN_CHUNK = 0.15, 2, 8
_IDLE_CHUNK_SHARE = 4  # an idle sequence's pass may be cancelled and lost, so it is smaller
# A sequence is admitted only if every sequence could then grow by this many tokens.
_HEADROOM, _MAX_HEADROOM_SHARE = 64, 1 / 32


class Work(NamedTuple):
    sequence: Sequence
    tokens: int  # of those that its cache lacks. A chunk of an image counts as one.


class Plan(NamedTuple):
    """One pass of the target."""

    work: list[Work]
    draft_room: int = 0  # the most tokens that the sequences may add to it, together


def _shape(sequence: Sequence) -> object:
    """Sequences share a pass only if this is equal. libmtmd gives an image a pass of its own."""
    if sequence.cache.needs_equal_widths and not sequence.is_at_image:
        is_round = len(sequence.tokens) > sequence.prefill.stop
        return sequence.missing if is_round else sequence
    return sequence if sequence.is_at_image else None


class Scheduler:
    """Everything here runs on the engine's thread."""

    def __init__(self, target: Target, prompt_cache: PromptCache) -> None:
        self.waiting: list[Sequence] = []  # by priority, and then by arrival
        self.running: list[Sequence] = []  # in order of admission
        self._target = target
        self._prompt_cache = prompt_cache
        self._count = itertools.count(1)

    def add(self, sequence: Sequence) -> None:
        sequence.arrival = next(self._count)
        sequence.set_limits()
        if sequence.priority is Priority.IDLE and not self._target.losslessness.allows_company:
            sequence.stop_reason = "cancelled"  # it would move the ends of a later prompt's chunks
        self._enqueue(sequence)

    def _enqueue(self, sequence: Sequence) -> None:
        bisect.insort(self.waiting, sequence, key=lambda s: (-s.priority, s.arrival))

    def take_ended(self) -> list[Sequence]:
        """Remove the sequences that have stopped, failed or been cancelled."""
        ended = [sequence for sequence in (*self.running, *self.waiting) if sequence.has_ended]
        for sequence in ended:
            if sequence.slot:
                self._leave_slot(sequence)
            else:
                self.waiting.remove(sequence)
        self._target.note_running(len(self.running))
        return ended

    def schedule(self, has_company: bool = False) -> Plan:
        """With `has_company`, another model's sequences are waiting for this pass to end."""
        self._admit()
        spare_cells = self._make_room()
        self._target.note_running(len(self.running))
        ready = sorted((s for s in self.running if not s.has_ended), key=lambda s: s.last_step)
        for sequence in ready:
            with sequence.isolated():
                self._prompt_cache.save_prefix(sequence)
        shape = _shape(ready[0]) if ready else None
        plan = self._plan([s for s in ready if _shape(s) == shape], spare_cells, has_company)
        for sequence, _ in plan.work:
            sequence.last_step = next(self._count)
        return plan

    def _plan(self, ready: list[Sequence], spare_cells: int, has_company: bool) -> Plan:
        """Every reply takes part. Prompts share what is left, in turns."""
        work, room = list[Work](), self._target.model.batch
        for sequence in (s for s in ready if not s.is_prefilling):
            start, prefill = len(sequence.cache), sequence.prefill
            most = min(prefill.start - start if start < prefill.start else sequence.missing, room)
            widths = self._target.losslessness.widths_at(start) if most > 1 else (1,)
            if tokens := max((width for width in widths if width <= most), default=0):
                work.append(Work(sequence, tokens))
                room -= tokens
        draft_room = min(MAX_WIDTH, room // 2) if work else 0
        budget = min(self._chunk(has_company), room - draft_room)
        for sequence in sorted((s for s in ready if s.is_prefilling), key=lambda s: -s.priority):
            cache, prefix = sequence.cache, sequence.prefix_to_save
            most = min(budget, prefix.repeated - len(cache)) if prefix else budget
            tokens = 1 if sequence.is_at_image else cache.next_chunk(sequence.tokens, most)
            if tokens or not sequence.missing:
                work.append(Work(sequence, tokens))
                budget, room = budget - tokens, room - tokens
        return Plan(work, min(spare_cells, room, MAX_WIDTH - len(work)))

    def _chunk(self, has_company: bool) -> int:
        """Where chunks end can change the rounding, so alone that depends on the prompt only."""
        target, batch = self._target, self._target.model.batch
        if any(sequence.priority is Priority.IDLE for sequence in self.running):
            return max(batch // _IDLE_CHUNK_SHARE, 1)
        if len(self.running) < 2 and not (has_company and target.losslessness.is_invariant):
            return batch
        seconds = max(_CHUNK_SECONDS, _CHUNK_PASSES * target.costs(1))
        per_token = target.prefill_seconds or target.costs(MAX_WIDTH) / MAX_WIDTH
        return max(int(seconds / per_token), _MIN_CHUNK)

    def _admit(self) -> None:
        """In the queue's order, so that a long prompt isn't passed over for ever."""
        for sequence in [s for s in self.waiting if not s.has_ended]:
            while not self._fits(sequence):
                if not (victim := self._victim_of(sequence)):
                    return
                self._preempt(victim)
            if not self._prefix_is_coming(sequence):
                with sequence.isolated():
                    self._start(sequence)

    def _fits(self, sequence: Sequence) -> bool:
        target, running = self._target, self.running
        if not running:
            return True
        runs_alone = Priority.IDLE in (sequence.priority, running[0].priority)
        if runs_alone or len(running) == len(target.slots) or not target.losslessness.shares_passes:
            return False
        n_ctx, caches = target.model.n_ctx, [other.cache for other in running]
        # Sharing may be what failed, as when a sliding window's cells have been overwritten.
        shared = 0 if sequence.was_preempted else max(c.sharable(sequence.tokens) for c in caches)
        headroom = min(_HEADROOM, n_ctx * _MAX_HEADROOM_SHARE) * (len(caches) + 1)
        needed = self._cells_owed() + len(sequence.tokens) - shared + headroom
        return KVCache.cells_in_use(caches) + needed <= n_ctx

    def _victim_of(self, sequence: Sequence) -> Sequence | None:
        """An idle sequence gives way to any other, and a reply to one of a higher priority."""
        last = self._least_urgent()
        may_preempt = last.priority < sequence.priority and self._target.losslessness.allows_company
        return last if may_preempt or last.priority is Priority.IDLE else None

    def _least_urgent(self) -> Sequence:
        return min(reversed(self.running), key=lambda sequence: sequence.priority)

    def _cells_owed(self) -> int:
        return sum(sequence.missing for sequence in self.running)

    def _prefix_is_coming(self, sequence: Sequence) -> bool:
        """Whether another prefill is about to cache tokens that this one could then share."""
        return any(
            shared_prefix(other.tokens, sequence.tokens) >= len(other.cache) + MIN_SHARED_PREFIX
            for other in self.running
            if other.is_prefilling and other.priority >= sequence.priority
            if other.cache.sharable(sequence.tokens) == len(other.cache)
        )

    def _start(self, sequence: Sequence) -> None:
        slot, sequence.prefill = self._prompt_cache.take_slot(sequence, self._cells_owed())
        self.waiting.remove(sequence)
        self.running.append(sequence)
        sequence.slot, slot.is_busy = slot, True
        sequence.planner.move(slot.cache.hidden)
        if not sequence.reply_tokens:
            sequence.stats.begin_prefill(len(sequence.prefill))
            sequence.listen(PrefillProgress(0, len(sequence.prefill), sequence.prefill.start))

    def _make_room(self) -> int:
        """Make sure of the cells that are owed. Gives how many more there are, for drafts."""
        while self.running:
            owed = self._cells_owed()
            spare = self._prompt_cache.free_cells(owed + MAX_WIDTH) - owed
            if spare >= 0 or len(self.running) == 1:
                return max(spare, 0)
            self._preempt(self._least_urgent())
        return 0

    def _preempt(self, sequence: Sequence) -> None:
        slot = sequence.slot
        assert slot
        self._leave_slot(sequence)
        self._enqueue(sequence)
        if sequence.priority is Priority.IDLE:  # it isn't resumed, and what it has read stays
            sequence.stop_reason = sequence.stop_reason or "cancelled"
        else:
            sequence.was_preempted = True
            self._prompt_cache.evict(slot)

    def _leave_slot(self, sequence: Sequence) -> None:
        slot, sequence.slot = sequence.slot, None
        assert slot
        self.running.remove(sequence)
        slot.is_busy = False
        if sequence.request.has_reply:
            with sequence.isolated():
                slot.cache.end_reply(sequence.tokens, sequence.prefill.stop)
