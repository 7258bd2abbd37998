"""The decoding loop: guess, check every guess in one pass, keep what the target agrees with."""

import itertools
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from tui.base.errors import Cancelled
from tui.config.settings import MAX_WIDTH, Sampling
from tui.decoding.constraint import Constraint
from tui.decoding.drafters.protocol import TARGET
from tui.decoding.events import PrefillProgress, Round, Token
from tui.decoding.kv_cache import KVCache, shared_prefix
from tui.decoding.model import Logits, Model
from tui.decoding.planning.planner import Planner
from tui.decoding.planning.search import DraftToken
from tui.decoding.sampling import Sampler
from tui.decoding.stats_recorder import StatsRecorder
from tui.decoding.token_picker import TokenPicker
from tui.prompt.builder import Prompt
from tui.prompt.output_parser import OutputParser
from tui.prompt.vocab import Vocab


@dataclass
class _Reply:
    tokens: list[int]  # the prompt's too
    limit: int
    sampler: Sampler
    text: OutputParser
    tally: StatsRecorder
    picker: TokenPicker
    stop_reason: str | None = None


class Decoder:
    """Plain decoding is this same loop with a planner that makes no guesses.

    Between rounds, that is at any yield, the planner's drafters and widths may be changed.
    """

    def __init__(
        self,
        model: Model,
        vocab: Vocab,
        planner: Planner,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.cache = KVCache(model)
        self.planner = planner
        self.exact_widths: Collection[int] = (1,)
        self._vocab = vocab
        self._clock = clock
        self._unread: list[int] = []
        self._plain_seconds = 0.0  # what a plain pass would have taken in place of the last one
        self.rounded_from: int | None = None  # where the cache may differ from plain decoding's

    def forget(self) -> None:
        """Empty the cache, so that the next prompt is read whole."""
        self.cache.rewind(0)
        self._unread = []

    def adopt(
        self, tokens: list[int], checkpoints: list[tuple[int, object]], rounded_from: int | None
    ) -> None:
        """The model has been given a cache that was put aside. Call `forget` before giving it."""
        self.cache.adopt(tokens, list(checkpoints))
        self.rounded_from = rounded_from

    def generate(
        self,
        prompt: Prompt,
        sampling: Sampling,
        seed: int,
        stopping: Callable[[], bool] = lambda: False,
        reasoning_budget: int = -1,
        constraint: Constraint | None = None,
    ) -> Iterator[PrefillProgress | Round]:
        n_ctx, length = self.cache.model.n_ctx, len(prompt.tokens)
        sampler = Sampler(sampling, seed, constraint)
        text = OutputParser(self._vocab, prompt, sampling.stop)
        reply = _Reply(
            list(prompt.tokens),
            n_ctx if sampling.max_tokens < 0 else min(n_ctx, length + sampling.max_tokens),
            sampler,
            text,
            StatsRecorder(length, self._clock),
            TokenPicker(sampler, text, reasoning_budget),
        )
        try:
            if not self._at_limit(reply):
                yield from self._read(reply, stopping)
            while not reply.stop_reason:
                if stopping():
                    raise Cancelled
                yield self._round(reply)
        except Cancelled:
            reply.stop_reason = "cancelled"
        finally:
            self.cache.rewind(max(len(reply.tokens) - 1, length))  # the last pick is never fed
            self.cache.unmark()
            self._unread = reply.tokens[len(self.cache) : -1]
        held = reply.text.finish()
        stats = reply.tally.stats(self.rounded_from is None, reply.stop_reason)
        yield Round((Token(None, held, TARGET),) if held else (), stats, reply.text.notation)

    def _read(
        self, reply: _Reply, stopping: Callable[[], bool]
    ) -> Iterator[PrefillProgress | Round]:
        cache, prompt = self.cache, reply.tokens
        # A recurrent target may have ended its last reply some tokens behind. Closing that gap
        # first keeps the cuts between the prompt's batches from depending on the guesses.
        ended_at = len(cache) + len(self._unread)
        near = len(self._unread) <= MAX_WIDTH and ended_at < len(prompt)
        if near and shared_prefix(cache.tokens + self._unread, prompt) == ended_at:
            self._catch_up(prompt, ended_at)
        elif self._unread:
            cache.back_to_checkpoint()
        steps = cache.read_prompt(prompt)
        cached = next(steps)
        # Guesses also move the cells of a ring, and no rewind moves them back.
        if cached <= (0 if cache.model.ring else self.rounded_from or 0):
            self.rounded_from = None
        reply.tally.prompt_evaluated = len(prompt) - cached
        yield PrefillProgress(0, len(prompt) - cached)
        for held in steps:
            if stopping():
                raise Cancelled
            yield PrefillProgress(held - cached, len(prompt) - cached)
        self.planner.begin(reply.sampler, cache.hidden)
        assert cache.next_logits is not None
        yield self._accept(reply, cache.next_logits[None], [])

    def _round(self, reply: _Reply) -> Round:
        cache, planner, tokens = self.cache, self.planner, reply.tokens
        started, length = self._clock(), len(tokens)
        if length - len(cache) not in planner.widths:
            self._catch_up(tokens, length - 1)
        pending = tokens[len(cache) :]
        room = reply.limit - length - 1
        caught_up = self._clock()
        guesses = planner.plan(tokens, len(pending), room, self._vocab.ends_turn)
        guessed = self._clock()
        width = len(pending) + len(guesses)
        if guesses and not cache.rolls_back(width):
            cache.mark()
        read = pending + [guess.token for guess in guesses]
        logits = self._pass(read, len(guesses) + 1)
        reply.tally.guessing_seconds += guessed - caught_up
        reply.tally.checking_seconds += (caught_up - started) + (self._clock() - guessed)
        planner.observe(read[-len(logits) :], logits)
        result = self._accept(reply, logits, guesses)
        cache.take_back(len(tokens) - 1, width)
        planner.learn(tokens, len(tokens) - length, self._clock() - started)
        return result

    def _pass(self, tokens: Sequence[int], outputs: int) -> Logits:
        if len(tokens) not in self.exact_widths and self.rounded_from is None:
            self.rounded_from = len(self.cache)
        costs, started = self.planner.costs, self._clock()
        logits = self.cache.feed(tokens, outputs)
        seconds = self._clock() - started
        # A stall would have held up one plain pass and not several, and it inflates the costs
        # for some passes after it. Taking the lesser keeps both out of the estimated speed-up.
        self._plain_seconds = costs(1) * min(seconds / costs(len(tokens)), 1)
        costs.observe(len(tokens), seconds)
        return logits

    def _catch_up(self, tokens: list[int], end: int) -> None:
        while (start := len(self.cache)) < end:
            width = max(width for width in self.planner.widths if width <= end - start)
            self._pass(tokens[start : start + width], 1)

    def _accept(self, reply: _Reply, logits: Logits, guesses: list[DraftToken]) -> Round:
        """Take the target's own pick at each place, for as long as that is what was guessed."""
        shown: list[Token] = []
        accepted, length = 0, len(reply.tokens)
        for row in logits:
            token = reply.picker.pick(row, reply.tokens)
            reply.tokens.append(token)
            if self._vocab.ends_turn(token):
                reply.stop_reason = "end"
                break
            hit = accepted < len(guesses) and guesses[accepted].token == token
            text = reply.text.push(token)
            if hit:
                shown.append(Token(token, text, guesses[accepted].source))
                accepted += 1
            else:
                public = itertools.takewhile(lambda guess: not guess.private, guesses[accepted:])
                missed = b"".join(self._vocab.piece(guess.token) for guess in public)
                shown.append(Token(token, text, TARGET, missed.decode(errors="replace")))
            if reply.text.stopped:
                reply.stop_reason = "stop_string"
            elif reply.sampler.constraint and reply.sampler.constraint.complete:
                reply.stop_reason = "end"  # with no pass for the token that says so
            if reply.stop_reason or self._at_limit(reply) or not hit:
                break
        reply.tally.tokens += len(shown)
        sources = [guess.source for guess in guesses]
        reply.tally.round(sources, accepted, len(reply.tokens) - length, self._plain_seconds)
        stats = reply.tally.stats(self.rounded_from is None, None)
        return Round(tuple(shown), stats, reply.text.notation, self.planner.draft_paused)

    def _at_limit(self, reply: _Reply) -> bool:
        if len(reply.tokens) >= reply.limit:
            full = reply.limit == self.cache.model.n_ctx
            reply.stop_reason = "context_full" if full else "max_tokens"
        return reply.stop_reason is not None
