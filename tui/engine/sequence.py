"""The state of one request, from its prompt's tokens to its reply."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator

from tui.base.errors import Cancelled
from tui.decoding.caches.kv_cache import ImageDecoder, KVCache
from tui.decoding.constraint import Constraint
from tui.decoding.drafters.protocol import TARGET
from tui.decoding.events import Round, Token
from tui.decoding.logprobs import LogprobReader
from tui.decoding.model import Logits
from tui.decoding.planning.planner import Planner
from tui.decoding.sampling import Sampler
from tui.decoding.stats_recorder import StatsRecorder
from tui.decoding.token_picker import TokenPicker
from tui.engine.disk_cache import Prefix
from tui.engine.jobs import Job
from tui.engine.request import Listener, Reply, Request
from tui.engine.target import Slot, Target
from tui.message import deltas
from tui.prompt.output_parser import OutputParser
from tui.prompt.prompt import Prompt


class Sequence:
    """Any thread may make one. From `Scheduler.add` on, it belongs to the engine's thread."""

    def __init__(
        self,
        target: Target,
        request: Request,
        prompt: Prompt,
        listen: Listener,
        job: Job[Reply],
        constraint: Constraint | None = None,
    ) -> None:
        """The request's settings must have a seed."""
        self.request, self.prompt, self.listen, self.job = request, prompt, listen, job
        self.priority = request.priority
        self.tokens = list(prompt.tokens)  # the prompt, and then the reply
        self.reply_tokens: list[int] = []  # without the end-of-turn token
        self.parts = prompt.partial_reply
        self.checkpoints = prompt.checkpoints
        self.decode_image: ImageDecoder | None = None
        self.earlier_replies: list[list[int]] = []  # for lookup to quote
        self.on_written: Callable[[], None] = lambda: None  # before the job has its result

        self.slot: Slot | None = None  # while it is running
        self.prefill = range(0)  # the positions that are read in chunks since it took its slot
        self.prefix_to_save: Prefix | None = None  # once the prefill has reached its end
        self.arrival = self.last_step = 0  # for the scheduler's order
        self.was_preempted = False
        self.has_neural_drafter = True  # False once the draft's KV cache has had no room for it
        self.stop_reason: str | None = None
        self.error: BaseException | None = None

        sampling, bias = request.settings.sampling, dict(request.logit_bias)
        if constraint and constraint.holds_answer:
            prompt = dataclasses.replace(
                prompt, stops=()
            )  # they could only cut a JSON string short
        if (tools := prompt.tools) and not tools.toolset.callable:
            opening = tools.syntax.opening_token
            bias |= {} if opening is None else {opening: -math.inf}
        sampler = Sampler(sampling, sampling.seed, constraint, bias)
        calls = constraint.calls if constraint else None
        patterns, or_json = (calls.patterns, calls.or_json) if calls else (None, False)
        self.parser = OutputParser(target.vocab, prompt, sampling.stop, patterns, or_json)
        self.picker = TokenPicker(sampler, self.parser, request.settings.prompt.reasoning_budget)
        self.planner = Planner(prompt, sampler)
        self.stats = StatsRecorder(len(self.tokens), target.clock)
        top = request.top_logprobs
        self._logprobs = None if top is None else LogprobReader(target.vocab, top)
        self._losslessness = target.losslessness
        self._is_lossless = True
        self._n_ctx = self.max_length = target.model.n_ctx

    @property
    def cache(self) -> KVCache:
        assert self.slot
        return self.slot.cache

    @property
    def missing(self) -> int:
        """How many of its tokens the cache lacks."""
        return max(len(self.tokens) - len(self.cache), 0)

    @property
    def is_prefilling(self) -> bool:
        return len(self.tokens) == self.prefill.stop and len(self.cache) >= self.prefill.start

    @property
    def is_at_image(self) -> bool:
        return self.missing > 0 and self.tokens[len(self.cache)] < 0

    @property
    def has_ended(self) -> bool:
        return bool(self.stop_reason or self.error or self.job.token.is_cancelled())

    @contextlib.contextmanager
    def isolated(self) -> Iterator[None]:
        """A failure in the block ends only this sequence."""
        try:
            yield
        except Cancelled:
            self.stop_reason = "cancelled"
        except BaseException as error:  # a panic in a Rust library is no Exception
            self.error = error

    def set_limits(self) -> None:
        length, wanted = len(self.tokens), self.request.settings.sampling.max_tokens
        self._n_ctx = self._losslessness.usable_context(length, self.request.n_ctx)
        self.max_length = self._n_ctx if wanted < 0 else min(self._n_ctx, length + wanted)
        if self.request.has_reply:
            self._check_length()

    def _check_length(self) -> None:
        if len(self.tokens) >= self.max_length:
            self.stop_reason = "context_full" if self.max_length == self._n_ctx else "max_tokens"

    def append(self, token: int, logits: Logits, source: str, rejected: str = "") -> Token:
        """Add a token that the target has picked. Sets `stop_reason` if it ends the reply."""
        self.tokens.append(token)
        self.reply_tokens.append(token)
        was_answering = self.parser.in_answer
        parsed = tuple(self.parser.push(token))
        self.picker.follow_calls(len(self.tokens))
        self.parts = deltas.apply(self.parts, parsed)
        self._check_length()
        if self.parser.stopped:
            self.stop_reason = "stop_string"
        elif self.picker.is_complete:
            self.stop_reason = "end"  # without a forward pass for the end-of-turn token
        reader = self._logprobs if was_answering and self.parser.in_answer else None
        return Token(token, parsed, source, rejected, reader and reader.read(logits, token))

    def end_turn(self, token: int) -> None:
        self.tokens.append(token)
        self.stop_reason = "end"

    def report(self, tokens: Iterable[Token], stop_reason: str | None = None) -> Round:
        if self.slot:
            self._is_lossless = self._losslessness.holds_for(self.cache, self.was_preempted)
        stats = self.stats.read(len(self.reply_tokens), self._is_lossless, stop_reason)
        paused = self.planner.draft_paused and not stop_reason
        return Round(tuple(tokens), self.parts, stats, paused, self.parser.stop_string)

    def finish(self) -> None:
        """Emit the last round, with the text that the parser held back, and end the job."""
        self.job.run(lambda _: self._reply())

    def _reply(self) -> Reply:
        if self.error:
            raise self.error
        constraint = self.picker.constraint if self.stop_reason == "end" else None
        held = tuple(self.parser.finish(constraint.accepts if constraint else None))
        self.parts = deltas.apply(self.parts, held)
        tokens = [Token(None, held, TARGET)] if held else []
        self.listen(last := self.report(tokens, self.stop_reason or "cancelled"))
        self.on_written()
        seed, failure = self.request.settings.sampling.seed, self.planner.failure
        return Reply(self.parts, self.reply_tokens, self.prompt, seed, last.stats, failure)
