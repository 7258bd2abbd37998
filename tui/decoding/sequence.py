"""The state of one reply while it is being generated."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tui.decoding.drafters.protocol import TARGET
from tui.decoding.events import Round, Token
from tui.decoding.kv_cache import ImageDecoder, KVCache
from tui.decoding.logprobs import LogprobReader
from tui.decoding.model import Logits
from tui.decoding.planning.planner import DraftSetup, Planner
from tui.decoding.stats_recorder import StatsRecorder
from tui.decoding.token_picker import TokenPicker
from tui.message import deltas
from tui.message.parts import Parts
from tui.prompt.output_parser import OutputParser


@dataclass
class Sequence:
    """Everything that belongs to a reply and not to the model. `Decoder.new_sequence` makes one.

    Sequences share nothing but the decoder, so several can run at once, each in a KV cache slot
    and with drafters of its own.
    """

    tokens: list[int]  # the prompt, and then the reply
    prompt_length: int
    max_length: int
    n_ctx: int  # the length at which its context is full
    cache: KVCache
    picker: TokenPicker
    parser: OutputParser
    planner: Planner
    stats: StatsRecorder
    is_cancelled: Callable[[], bool]
    parts: Parts  # the reply so far
    checkpoints: tuple[int, ...] = ()  # lengths from which a later prompt is likely to differ
    decode_image: ImageDecoder | None = None
    logprobs: LogprobReader | None = None
    reply_tokens: list[int] = field(default_factory=list)  # without the end-of-turn token
    stop_reason: str | None = None
    was_inexact: bool = False  # in a slot that it has left

    def __post_init__(self) -> None:
        self._check_length()

    def move(self, cache: KVCache, setup: DraftSetup, decode_image: ImageDecoder | None) -> None:
        """Take a slot, at the start or after being preempted. A prefill must follow."""
        self.cache, self.decode_image = cache, decode_image
        self.planner.move(setup, cache.hidden)
        self.stats.begin_prefill()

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
        reader = self.logprobs if was_answering and self.parser.in_answer else None
        return Token(token, parsed, source, rejected, reader and reader.read(logits, token))

    def end_turn(self, token: int) -> None:
        self.tokens.append(token)
        self.stop_reason = "end"

    def _check_length(self) -> None:
        if len(self.tokens) >= self.max_length:
            full = self.max_length == self.n_ctx
            self.stop_reason = "context_full" if full else "max_tokens"

    def report(self, tokens: Iterable[Token], stop_reason: str | None = None) -> Round:
        exact = self.cache.inexact_from is None and not self.was_inexact
        stats = self.stats.read(len(self.reply_tokens), exact, stop_reason)
        paused = self.planner.draft_paused and not stop_reason
        return Round(tuple(tokens), self.parts, stats, paused, self.parser.stop_string)

    def finish(self) -> Round:
        """The last round, with the text that the parser held back."""
        constraint = self.picker.constraint if self.stop_reason == "end" else None
        held = tuple(self.parser.finish(constraint.accepts if constraint else None))
        self.parts = deltas.apply(self.parts, held)
        return self.report([Token(None, held, TARGET)] if held else [], self.stop_reason)
