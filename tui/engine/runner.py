"""Running a plan: draft, forward, verify and roll back. A lone sequence is a batch of one.

A draft token is accepted if and only if it equals the token that the target picks at its position.
That pick depends on the target's logits, the seed and the position alone (see `sampling.py`), so
the reply is the same with any drafter. Plain decoding is a round with no draft.
"""

import contextlib
import itertools
from dataclasses import dataclass, field

from tui.base.errors import DeckError
from tui.config.settings import MAX_WIDTH
from tui.decoding.caches.kv_cache import KVCache, Pass
from tui.decoding.drafters.protocol import TARGET
from tui.decoding.events import PrefillProgress, Round, Token
from tui.decoding.model import Logits
from tui.decoding.planning.allocation import Bid, allocate, allocate_equally
from tui.decoding.planning.search import DrafterCall, DraftToken
from tui.decoding.probe import FILLER
from tui.engine.scheduler import Plan
from tui.engine.sequence import Sequence
from tui.engine.target import Target

_MIN_TIMED_CHUNK = 8  # a smaller one says little about the time of a prompt's token


@dataclass(eq=False)
class _Part:
    """One sequence's part of a step."""

    sequence: Sequence
    start: int  # the length of its cache before the pass
    tokens: list[int]
    is_prompt: bool
    is_last: bool  # its cache catches up in this pass, so the target picks its next token
    draft: list[DraftToken] = field(default_factory=list)
    width: int = 0  # to fill it up to, where all parts must be equally wide
    logits: Logits | None = None

    @property
    def verified(self) -> list[int]:
        return [*self.tokens, *(draft_token.token for draft_token in self.draft)]


class Runner:
    """One sequence's failure ends only that sequence, unless it is that of the pass they share."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def step(self, plan: Plan) -> None:
        clock, parts = self._target.clock, list[_Part]()
        for sequence, count in plan.work:
            start = len(sequence.cache)
            tokens = sequence.tokens[start : start + count]
            is_last = count == sequence.missing
            parts.append(_Part(sequence, start, tokens, sequence.is_prefilling, is_last))
        rounds = [part for part in parts if part.is_last and not part.is_prompt]

        started = clock()
        self._draft(rounds, plan.draft_room)
        drafted = clock()
        self._forward([part for part in parts if part.tokens and not part.sequence.has_ended])
        forward = clock() - drafted
        pause, plain_pass = self._learn_costs(parts, forward)

        seconds = (clock() - started - pause) / max(len(rounds), 1)
        for part in parts:
            if (sequence := part.sequence).error or sequence.stop_reason:
                continue
            with sequence.isolated():
                if part.is_prompt:
                    self._end_chunk(part)
                elif part.logits is not None:
                    sequence.stats.record_pass(
                        drafted - started, forward - pause, plain_pass, pause
                    )
                    self._end_round(part, part.logits, seconds)

    def _draft(self, rounds: list[_Part], room: int) -> None:
        """The planners advance together, so that their draft models' passes can be batched."""
        target, searches = self._target, {}
        for part in rounds:
            sequence, pending = part.sequence, len(part.tokens)
            widest = min(pending + room, MAX_WIDTH - len(rounds) + 1)
            searches[sequence] = sequence.planner.drafting(
                sequence.tokens,
                pending,
                [width for width in target.losslessness.widths_at(part.start) if width <= widest],
                sequence.max_length - len(sequence.tokens) - 1,
                target.vocab.ends_turn,
                target.costs,
                len(rounds),
            )
        while searches:
            calls: dict[Sequence, DrafterCall] = {}
            for sequence, search in searches.items():
                with sequence.isolated():
                    if call := next(search, None):
                        calls[sequence] = call
            searches = {sequence: searches[sequence] for sequence in calls}
            if len(calls) > 1:
                # A drafter whose pass fails here tries it again alone, and reports its own error.
                with contextlib.suppress(DeckError):
                    _batch_draft_passes(list(calls.values()))
        if len(rounds) == 1:
            rounds[0].draft = rounds[0].sequence.planner.draft
        elif rounds:
            self._share_width(rounds, room)

    def _share_width(self, rounds: list[_Part], room: int) -> None:
        """A draft may get more than its planner chose, but not so much as to need a snapshot."""
        target, cache, bids = self._target, rounds[0].sequence.cache, []
        shortest = min(len(part.sequence.planner.draft) for part in rounds)
        for part in rounds:
            planner = part.sequence.planner
            chosen = shortest if cache.needs_equal_widths else len(planner.draft)
            longest = max(chosen, cache.rollback_depth + 1 - len(part.tokens))
            part.draft = [
                t for t in planner.drafted[:longest] if not target.vocab.ends_turn(t.token)
            ]
            probabilities = [draft_token.probability for draft_token in part.draft]
            bids.append(Bid(probabilities, planner.rate, bool(planner.setup.fixed_length)))
        share = allocate_equally if cache.needs_equal_widths else allocate
        for part, length in zip(rounds, share(bids, target.costs, room), strict=True):
            part.draft, part.width = part.draft[:length], len(part.tokens) + length

    def _forward(self, parts: list[_Part]) -> None:
        """One pass. Where it is a lone sequence's, cancelling that may interrupt it."""
        if not parts:
            return
        losslessness, first = self._target.losslessness, parts[0].sequence
        with first.isolated(), contextlib.ExitStack() as stack:
            if len(parts) == 1 and first.cache.survives_interruption:
                stack.enter_context(first.job.token.interrupting(self._target.model.interrupt))
            if first.is_at_image:
                assert first.decode_image
                first.cache.forward_image(first.tokens, first.decode_image)
            else:
                passes = list(map(self._pass_of, parts))
                for part, rows in zip(parts, KVCache.forward_batch(passes), strict=True):
                    part.logits = rows[: len(part.draft) + 1]
            for part in parts:
                width = None if part.is_prompt else max(len(part.verified), part.width)
                losslessness.note_pass(part.sequence.cache, part.start, width)
        for part in parts[1:] if first.error else ():
            part.sequence.error = first.error

    def _pass_of(self, part: _Part) -> Pass:
        cache, tokens = part.sequence.cache, part.verified
        if part.is_prompt:
            return Pass(cache, tokens, int(part.is_last))
        width = max(self._target.losslessness.padding_at(part.start), part.width)
        tokens += [FILLER] * (width - len(tokens))
        if len(tokens) > max(len(part.tokens), cache.rollback_depth + 1):
            cache.set_rollback_point()
        return Pass(cache, tokens, len(tokens) - len(part.tokens) + 1)

    def _learn_costs(self, parts: list[_Part], seconds: float) -> tuple[float, float]:
        """Gives the time that prompts added to the pass, and that of a pass with no drafts."""
        target, costs = self._target, self._target.costs
        passed = [part for part in parts if part.logits is not None]
        replies = [part for part in passed if not part.is_prompt]
        width = sum(max(len(part.verified), part.width) for part in replies)
        if len(replies) < len(passed):
            if (total := sum(len(part.verified) for part in passed)) >= _MIN_TIMED_CHUNK:
                target.prefill_seconds = seconds / total
            return (max(seconds - costs(width), 0), costs(len(replies))) if replies else (0, 0)
        if not replies:
            return 0, 0
        width = 1 if target.losslessness.padded_width else width
        # The lower of what the curve and this timing say, so that a stall can't inflate it.
        plain_pass = costs(len(replies)) * min(seconds / costs(width), 1)
        costs.observe(width, seconds)
        return 0, plain_pass

    def _end_chunk(self, part: _Part) -> None:
        sequence, cache, prefill = part.sequence, part.sequence.cache, part.sequence.prefill
        if part.logits is not None:
            cache.end_chunk(sequence.tokens, part.logits)
        if len(cache) > part.start and not sequence.reply_tokens:
            done = len(cache) - prefill.start
            sequence.listen(PrefillProgress(done, len(prefill), prefill.start))
        if sequence.missing or sequence.has_ended:
            return
        if sequence.request.has_reply:
            assert cache.prompt_logits is not None
            sequence.listen(self._verify(sequence, cache.prompt_logits[None], []))
        elif not part.tokens and sequence.planner.read_ahead():
            sequence.stop_reason = "max_tokens"

    def _end_round(self, part: _Part, logits: Logits, seconds: float) -> None:
        """`seconds` is this sequence's share of the drafting and of the pass."""
        sequence, tokens, started = part.sequence, part.sequence.tokens, self._target.clock()
        if not part.is_last:
            sequence.cache.rollback(part.start + len(part.tokens))  # any filler
            return
        length = len(tokens)
        sequence.planner.observe(part.verified[-len(logits) :], logits)
        result = self._verify(sequence, logits, part.draft)
        sequence.cache.rollback(len(tokens) - 1)
        seconds += self._target.clock() - started
        sequence.planner.learn(tokens, len(tokens) - length, seconds)
        sequence.listen(result)

    def _verify(self, sequence: Sequence, logits: Logits, draft: list[DraftToken]) -> Round:
        """Append the target's pick at each position, up to the first that isn't the draft's."""
        added: list[Token] = []
        accepted, length = 0, len(sequence.tokens)
        for row in logits:
            token = sequence.picker.pick(row, sequence.tokens)
            if self._target.vocab.ends_turn(token):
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

    def _text_of(self, rejected: list[DraftToken]) -> str:
        public = itertools.takewhile(lambda draft_token: not draft_token.private, rejected)
        pieces = (self._target.vocab.piece(draft_token.token) for draft_token in public)
        return b"".join(pieces).decode(errors="replace")


def _batch_draft_passes(calls: list[DrafterCall]) -> None:
    """Run as many of the calls' first passes as fit in one. They are all of one draft."""
    batch, width = [], 0
    for draft_pass in filter(None, (c.drafter.next_pass(c.tokens, c.lookahead) for c in calls)):
        if width + draft_pass.width <= MAX_WIDTH:
            batch.append(draft_pass)
            width += draft_pass.width
    if len(batch) > 1:
        with batch[0].costs.timing(width):
            results = batch[0].run([draft_pass.part for draft_pass in batch])
        for draft_pass, result in zip(batch, results, strict=True):
            draft_pass.deliver(result)
