"""Continuous batching: which requests run, and what the next forward pass is for.

A step is one round for all the sequences that are decoding, or one chunk of one prompt. Where both
are due they alternate. Sequences share the context's cells. When those run out, idle slots are
emptied first, and then the youngest sequence is preempted, to be resumed when there is room again.
"""

import contextlib
import itertools
from collections.abc import Iterator

from tui.base.errors import Cancelled
from tui.config.settings import MAX_WIDTH
from tui.decoding.batch import BatchRound
from tui.decoding.events import PrefillProgress, Round
from tui.decoding.kv_cache import KVCache, shared_prefix
from tui.engine.generation import Generation
from tui.engine.prompt_cache import MIN_SHARED_PREFIX, PromptCache
from tui.engine.speculation import Speculator
from tui.engine.target import Target

# Beside other sequences, a prompt is read in chunks that take about this long.
_CHUNK_SECONDS, _MIN_CHUNK = 0.4, 32
# A request is admitted only if every sequence could then grow by this many tokens.
_HEADROOM, _MAX_HEADROOM_SHARE = 64, 1 / 32


class Scheduler:
    """Everything here runs on the engine's thread."""

    def __init__(self, target: Target, speculator: Speculator, prompt_cache: PromptCache) -> None:
        self.waiting: list[Generation] = []
        self.running: list[Generation] = []  # the oldest first
        self._target = target
        self._speculator = speculator
        self._prompt_cache = prompt_cache
        self._steps = itertools.count(1)
        self._has_just_prefilled = False

    @property
    def is_busy(self) -> bool:
        return bool(self.waiting or self.running)

    def add(self, generation: Generation) -> None:
        self.waiting.insert(0 if generation.is_chat else len(self.waiting), generation)

    def step(self) -> None:
        """Run at most one pass of the target. A request's failure ends only that request."""
        for generation in [*self.running, *self.waiting]:
            if generation.sequence.stop_reason or generation.cancel.is_cancelled():
                self._finish(generation)
        self._admit()
        self._finish_stopped()  # a prompt that was cached whole has its first token already
        if not self.running:
            return
        spare_cells = self._make_room()
        for generation in self.running:
            generation.sequence.planner.setup = self._speculator.setup_of(generation)
        prefilling = [generation for generation in self.running if generation.prefill]
        decoding = [generation for generation in self.running if not generation.prefill]
        self._has_just_prefilled = bool(prefilling) and not (decoding and self._has_just_prefilled)
        if self._has_just_prefilled:
            started = self._target.decoder.clock()
            self._prefill(min(prefilling, key=lambda g: (not g.is_chat, g.last_prefill_step)))
            for generation in decoding:
                generation.sequence.stats.record_pause(self._target.decoder.clock() - started)
        else:
            self._decode(decoding, spare_cells)
        self._finish_stopped()

    def _finish_stopped(self) -> None:
        for generation in [g for g in self.running if g.sequence.stop_reason]:
            self._finish(generation)

    def fail_all(self, error: Exception) -> None:
        for generation in [*self.running, *self.waiting]:
            self._finish(generation, error)

    def _admit(self) -> None:
        """In order of arrival, so that a long prompt isn't passed over for ever."""
        for generation in list(self.waiting):
            if generation.is_chat:
                while not self._fits(generation) and self._may_batch(generation):
                    self._preempt_youngest()
            if not self._fits(generation):
                return
            if generation.is_chat or not self._prefix_is_coming(generation):
                with self._isolating(generation):
                    self._start(generation)

    def _may_batch(self, generation: Generation) -> bool:
        """With `--exact`, requests take turns unless batching can't change the rounding."""
        exact = any(g.request.settings.speculation.exact for g in (generation, *self.running))
        return len(self._target.slots) > 1 and (self._target.native.batch_invariant or not exact)

    def _fits(self, generation: Generation) -> bool:
        if not self.running:
            return True
        if len(self.running) == len(self._target.slots) or not self._may_batch(generation):
            return False
        n_ctx, caches = self._target.native.n_ctx, [g.sequence.cache for g in self.running]
        tokens = generation.sequence.tokens
        shared = max(shared_prefix(cache.tokens, tokens) for cache in caches)
        # Sharing may be what failed, as when a sliding window's cells have been overwritten.
        needed = len(tokens) - (0 if generation.was_preempted else shared)
        headroom = min(_HEADROOM, n_ctx * _MAX_HEADROOM_SHARE) * (len(caches) + 1)
        return KVCache.cells_in_use(caches) + self._cells_owed() + needed + headroom <= n_ctx

    def _cells_owed(self) -> int:
        """For the tokens that the running sequences have, and their caches don't have yet."""
        return sum(len(g.sequence.tokens) - len(g.sequence.cache) for g in self.running)

    def _prefix_is_coming(self, generation: Generation) -> bool:
        """Whether another prefill is about to cache tokens that this one could then share."""
        return any(
            shared_prefix(other.sequence.tokens, generation.sequence.tokens)
            >= len(other.sequence.cache) + MIN_SHARED_PREFIX
            for other in self.running
            if other.prefill
        )

    def _start(self, generation: Generation) -> None:
        target, sequence = self._target, generation.sequence
        slot, repeated = self._prompt_cache.prepare(
            target,
            generation.request,
            sequence.tokens,
            self._cells_owed(),
            generation.was_preempted,
        )
        if repeated:
            sequence.checkpoints = (*sequence.checkpoints[:2], repeated)
        self.waiting.remove(generation)
        self.running.append(generation)
        generation.slot, slot.is_busy = slot, True
        decode_image = target.image_decoder(slot, generation.prompt, generation.cancel)
        sequence.move(slot.cache, self._speculator.setup_of(generation), decode_image)
        generation.prefill = target.decoder.prefill(sequence, self._chunk)
        self._advance_prefill(generation)  # it rewinds the cache, and gives the progress so far

    def _chunk(self) -> int:
        batch = self._target.native.batch
        if len(self.running) == 1:
            return batch
        affordable = int(_CHUNK_SECONDS / self._target.decoder.costs(MAX_WIDTH) * MAX_WIDTH)
        return min(max(affordable, _MIN_CHUNK), batch)

    def _make_room(self) -> int:
        """Make sure of the cells that are owed. Gives how many more there are, for drafts."""
        while True:
            owed = self._cells_owed()
            spare = self._prompt_cache.free_cells(self._target, owed + MAX_WIDTH) - owed
            if spare >= 0 or len(self.running) == 1:
                return max(spare, 0)
            self._preempt_youngest()

    def _preempt_youngest(self) -> None:
        generation = next(g for g in reversed(self.running) if not g.is_chat)
        slot, sequence = generation.slot, generation.sequence
        assert slot
        generation.was_preempted = True
        sequence.was_inexact |= not self._target.native.batch_invariant
        self._leave_slot(generation)
        self._prompt_cache.evict(slot)
        self.waiting.insert(sum(other.is_chat for other in self.waiting), generation)

    def _prefill(self, generation: Generation) -> None:
        generation.last_prefill_step = next(self._steps)
        with self._isolating(generation), self._alone_in_pass(generation):
            self._advance_prefill(generation)

    def _advance_prefill(self, generation: Generation) -> None:
        assert generation.prefill
        progress, sequence = next(generation.prefill), generation.sequence
        assert isinstance(progress, PrefillProgress)
        if progress.done == progress.total and generation.slot:
            self._speculator.set_earlier_replies(
                generation.slot, generation.request.earlier_replies()
            )
        if not sequence.reply_tokens:
            generation.listen(progress)
        if progress.done == progress.total:
            first_round, generation.prefill = next(generation.prefill), None
            generation.listen(first_round)

    def _decode(self, decoding: list[Generation], spare_cells: int) -> None:
        decoder = self._target.decoder
        behind = [g for g in decoding if len(g.sequence.tokens) - len(g.sequence.cache) > 1]
        if len(decoding) == 1 or behind:
            generation = (behind or decoding)[0]
            max_draft = spare_cells if spare_cells < MAX_WIDTH else None
            with self._isolating(generation), self._alone_in_pass(generation):
                generation.listen(decoder.step(generation.sequence, max_draft))
            return
        outcomes: list[Round | Exception]
        try:
            outcomes = BatchRound(decoder, [g.sequence for g in decoding]).run(spare_cells)
        except Exception as error:  # of the pass that they share
            outcomes = [error] * len(decoding)
        for generation, outcome in zip(decoding, outcomes, strict=True):
            with self._isolating(generation):
                if isinstance(outcome, Exception):
                    raise outcome
                generation.listen(outcome)

    @contextlib.contextmanager
    def _alone_in_pass(self, generation: Generation) -> Iterator[None]:
        """Cancelling the request may then interrupt the pass."""
        native, cache = self._target.native, generation.sequence.cache
        has_neighbours = any(s.cache.tokens for s in self._target.slots if s is not generation.slot)
        if (has_neighbours or len(self.running) > 1) and not native.batch_invariant:
            cache.mark_inexact(len(cache))  # llama.cpp's attention follows the order of the cells
        with generation.cancel.interrupting(native.interrupt):
            yield

    @contextlib.contextmanager
    def _isolating(self, generation: Generation) -> Iterator[None]:
        try:
            yield
        except Cancelled:
            generation.sequence.stop_reason = "cancelled"
        except Exception as error:
            self._finish(generation, error)

    def _leave_slot(self, generation: Generation) -> None:
        slot, generation.slot, generation.prefill = generation.slot, None, None
        if slot:
            self.running.remove(generation)
            slot.is_busy = False
            self._target.decoder.release(generation.sequence)

    def _finish(self, generation: Generation, error: Exception | None = None) -> None:
        if generation in self.waiting:
            self.waiting.remove(generation)
        try:
            self._leave_slot(generation)
            self._speculator.save()
            if error:
                raise error
            reply = generation.finish(self._target)
        except Exception as failure:
            generation.result.set_exception(failure)
        else:
            generation.result.set_result(reply)
