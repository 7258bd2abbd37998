"""The decoding loop: prefill, and then rounds of draft, forward, verify and rollback.

A draft token is accepted if and only if it equals the token that the target picks at its position.
That pick depends on the target's logits, the seed and the position alone (see `sampling.py`), so
the reply is the same with any drafter.
"""

import itertools
import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping

from tui.base.errors import Cancelled
from tui.config.settings import MAX_WIDTH, Sampling
from tui.decoding.constraint import Constraint
from tui.decoding.costs import CostCurve
from tui.decoding.drafters.protocol import TARGET
from tui.decoding.events import PrefillProgress, Round, Token
from tui.decoding.kv_cache import KVCache, shared_prefix
from tui.decoding.logprobs import LogprobReader
from tui.decoding.model import Logits
from tui.decoding.planning.planner import DraftSetup, Planner
from tui.decoding.planning.search import DraftToken
from tui.decoding.probe import CACHE_PADDING, FILLER
from tui.decoding.sampling import Sampler
from tui.decoding.sequence import Sequence
from tui.decoding.stats_recorder import StatsRecorder
from tui.decoding.token_picker import TokenPicker
from tui.prompt.output_parser import OutputParser
from tui.prompt.prompt import Prompt
from tui.prompt.vocab import Vocab


class Decoder:
    """Holds only what belongs to the target model. Plain decoding is a round with no draft."""

    def __init__(
        self, vocab: Vocab, costs: CostCurve, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.costs = costs
        # The batch widths whose logits equal those of single-token passes, bit for bit.
        self.exact_widths: Collection[int] = (1,)
        # If set, those widths were never probed, and hold only while the model is batch-invariant.
        self.assumes_invariance = False
        # Where those widths rest on a probe: the length up to which its result holds.
        self.probed_length: int | None = None
        # If set, every pass is filled up to this width, at which any place in it is exact.
        self.padded_width: int | None = None
        self.vocab = vocab
        self.clock = clock

    def new_sequence(
        self,
        prompt: Prompt,
        sampling: Sampling,
        cache: KVCache,
        setup: DraftSetup,
        reasoning_budget: int = -1,
        constraint: Constraint | None = None,
        is_cancelled: Callable[[], bool] = lambda: False,
        logit_bias: Mapping[int, float] | None = None,
        top_logprobs: int | None = None,
    ) -> Sequence:
        n_ctx, length = cache.model.n_ctx, len(prompt.tokens)
        if self.padded_width:  # the last pass needs room for its filler
            n_ctx = min(max(n_ctx - self.padded_width + 2, length + 1), n_ctx)
        sampler = Sampler(sampling, sampling.seed, constraint, logit_bias)
        calls = constraint.calls if constraint else None
        patterns, or_json = (calls.patterns, calls.or_json) if calls else (None, False)
        parser = OutputParser(self.vocab, prompt, sampling.stop, patterns, or_json)
        return Sequence(
            tokens=list(prompt.tokens),
            prompt_length=length,
            max_length=n_ctx
            if sampling.max_tokens < 0
            else min(n_ctx, length + sampling.max_tokens),
            n_ctx=n_ctx,
            cache=cache,
            picker=TokenPicker(sampler, parser, reasoning_budget),
            parser=parser,
            planner=Planner(self.costs, setup, prompt, sampler, cache.hidden),
            stats=StatsRecorder(length, self.clock),
            is_cancelled=is_cancelled,
            checkpoints=prompt.checkpoints,
            parts=prompt.partial_reply,
            logprobs=None if top_logprobs is None else LogprobReader(self.vocab, top_logprobs),
        )

    def generate(self, sequence: Sequence) -> Generator[PrefillProgress | Round, None, None]:
        """Run a lone sequence to its end, for a simulation. The engine has a scheduler."""
        try:
            if not sequence.stop_reason:
                yield from self.prefill(sequence)
            while not sequence.stop_reason:
                if sequence.is_cancelled():
                    raise Cancelled
                yield self.step(sequence)
        except Cancelled:
            sequence.stop_reason = "cancelled"
        finally:
            self.release(sequence)
        yield sequence.finish()

    def prefill(
        self, sequence: Sequence, batch: Callable[[], int] | None = None
    ) -> Iterator[PrefillProgress | Round]:
        """Fill the KV cache with the prompt, one batch for each yield, and pick the first token.

        For a sequence that has been preempted, that includes the reply so far.
        """
        cache, prompt = sequence.cache, sequence.tokens
        # A recurrent model's cache may lack the last reply's last tokens, depending on its drafts.
        # Running those first keeps the prompt's batch boundaries independent of the drafts.
        reply_end = len(cache) + len(cache.uncached_tail)
        is_short = len(cache.uncached_tail) <= MAX_WIDTH and reply_end < len(prompt)
        if is_short and shared_prefix(cache.tokens + cache.uncached_tail, prompt) == reply_end:
            self._catch_up(sequence, reply_end)
        elif cache.uncached_tail:
            cache.restore_checkpoint()
        batches = cache.prefill(prompt, sequence.checkpoints, batch, sequence.decode_image)
        cached = next(batches)
        total = len(prompt) - cached
        if not sequence.reply_tokens:
            sequence.stats.prompt_evaluated = total
        yield PrefillProgress(0, total)
        for n_cached in batches:
            if sequence.is_cancelled():
                raise Cancelled
            yield PrefillProgress(n_cached - cached, total)
        assert cache.prompt_logits is not None
        yield self.verify(sequence, cache.prompt_logits[None], [])

    def step(self, sequence: Sequence, max_draft: int | None = None) -> Round:
        """One round of a lone sequence, which adds at least one token."""
        cache, planner, tokens = sequence.cache, sequence.planner, sequence.tokens
        started, length = self.clock(), len(tokens)
        missing = length - len(cache)
        if missing not in planner.setup.widths or missing > self._widest_pass(sequence):
            self._catch_up(sequence, length - 1)
        pending = tokens[len(cache) :]  # the last token, and any that a rollback dropped too

        drafting = self.clock()
        remaining = sequence.max_length - length - 1
        remaining = remaining if max_draft is None else min(remaining, max_draft)
        if (widest := self._widest_pass(sequence)) < (self.padded_width or MAX_WIDTH):
            remaining = min(remaining, widest - len(pending))
        draft = planner.draft(tokens, len(pending), remaining, self.vocab.ends_turn)
        draft_seconds = self.clock() - drafting

        batch = pending + [draft_token.token for draft_token in draft]
        if draft and not cache.can_roll_back(len(batch)):
            cache.set_rollback_point()
        logits = self.forward(sequence, batch, len(draft) + 1)
        sequence.stats.draft_seconds += draft_seconds
        sequence.stats.target_seconds += self.clock() - started - draft_seconds
        planner.observe(batch[-len(logits) :], logits)

        result = self.verify(sequence, logits, draft)
        cache.rollback(len(tokens) - 1, self.padded_width or len(batch))
        planner.learn(tokens, len(tokens) - length, self.clock() - started)
        return result

    def _widest_pass(self, sequence: Sequence) -> int:
        """The most tokens that the next pass can take, if it is to be as exact as is wanted."""
        start, exact = len(sequence.cache), sequence.planner.setup.exact
        if self.probed_length is None or exact is False:
            return MAX_WIDTH
        # Each token must get the same number of cells as it would in a pass of its own.
        filler = (self.padded_width or 1) - 1
        widest = CACHE_PADDING - (start + filler) % CACHE_PADDING
        return min(widest, max(self.probed_length - filler - start, 1)) if exact else widest

    def forward(self, sequence: Sequence, batch: list[int], outputs: int) -> Logits:
        """One timed pass of the target. The caller must roll back any filler."""
        cache, costs, width = sequence.cache, self.costs, len(batch)
        start, started = len(cache), self.clock()
        if padded := self.padded_width:
            filler = [FILLER] * (min(padded, cache.model.n_ctx - start) - width)
            logits = cache.forward(batch + filler, width + len(filler))[width - outputs : width]
            width = 1  # every width costs the same
        else:
            logits = cache.forward(batch, outputs)
            self._note_exactness(cache, start, width)
        seconds = self.clock() - started
        # The time of a plain pass, for the estimated speed-up. It is the lower of what the cost
        # curve and this timing say, so that a stall can't inflate it.
        sequence.stats.plain_pass_seconds = costs(1) * min(seconds / costs(width), 1)
        costs.observe(width, seconds)
        return logits

    def _note_exactness(self, cache: KVCache, start: int, width: int) -> None:
        is_unprobed = self.probed_length is not None and (
            start % CACHE_PADDING + width > CACHE_PADDING or start + width > self.probed_length
        )
        lost_invariance = self.assumes_invariance and not cache.model.batch_invariant
        if width > 1 and (is_unprobed or lost_invariance):
            cache.mark_inexact(start)
        elif width not in self.exact_widths and width > 1:
            cache.mark_inexact(start, width)

    def verify(self, sequence: Sequence, logits: Logits, draft: list[DraftToken]) -> Round:
        """Append the target's pick at each position, up to the first that isn't the draft's."""
        added: list[Token] = []
        accepted, length = 0, len(sequence.tokens)
        for row in logits:
            token = sequence.picker.pick(row, sequence.tokens)
            if self.vocab.ends_turn(token):
                sequence.end_turn(token)
                break
            if accepted == len(draft) or draft[accepted].token != token:
                added.append(sequence.append(token, row, TARGET, self._text_of(draft[accepted:])))
                break
            added.append(sequence.append(token, row, draft[accepted].source))
            accepted += 1
            if sequence.stop_reason:
                break
        sources = [draft_token.source for draft_token in draft]
        sequence.stats.record_round(sources, accepted, len(sequence.tokens) - length)
        return sequence.report(added)

    def release(self, sequence: Sequence) -> None:
        """Leave the KV cache ready for a prompt that continues this reply."""
        cache, tokens = sequence.cache, sequence.tokens
        cache.rewind(max(len(tokens) - 1, sequence.prompt_length))  # the last token is never run
        cache.drop_rollback_point()
        is_past_prompt = (
            len(tokens) > sequence.prompt_length and len(cache) >= sequence.prompt_length
        )
        cache.uncached_tail = tokens[len(cache) : -1] if is_past_prompt else []

    def _catch_up(self, sequence: Sequence, end: int) -> None:
        """Run the tokens up to `end` that the cache lacks, in passes of allowed widths."""
        while (start := len(sequence.cache)) < end:
            widest = min(end - start, self._widest_pass(sequence))
            width = max(width for width in sequence.planner.setup.widths if width <= widest)
            self.forward(sequence, sequence.tokens[start : start + width], 1)
            sequence.cache.rollback(start + width, self.padded_width or width)

    def _text_of(self, rejected: list[DraftToken]) -> str:
        public = itertools.takewhile(lambda draft_token: not draft_token.private, rejected)
        pieces = (self.vocab.piece(draft_token.token) for draft_token in public)
        return b"".join(pieces).decode(errors="replace")
