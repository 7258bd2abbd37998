"""One round for several sequences: batched drafts, one pass of the target, and verification."""

import contextlib
from collections.abc import Iterator

from tui.base.errors import DeckError
from tui.config.settings import MAX_WIDTH
from tui.decoding.decoder import Decoder
from tui.decoding.drafters.protocol import DraftPass
from tui.decoding.events import Round
from tui.decoding.kv_cache import KVCache, Pass
from tui.decoding.model import Logits
from tui.decoding.planning.allocation import Bid, allocate
from tui.decoding.planning.search import DrafterCall, DraftToken
from tui.decoding.sequence import Sequence


class BatchRound:
    """Each sequence's cache must hold all but its last token, and be able to roll back in place."""

    def __init__(self, decoder: Decoder, sequences: list[Sequence]) -> None:
        self._decoder = decoder
        self._sequences = sequences
        self._outcomes: dict[int, Round | Exception] = {}  # by index

    def run(self, max_draft: int) -> list[Round | Exception]:
        """One sequence's error doesn't stop the others. `max_draft` is for all of them together."""
        decoder, count = self._decoder, len(self._sequences)
        started = decoder.clock()
        self._draft()
        drafts = self._share_width(max_draft)
        drafted = decoder.clock()
        logits = self._forward(drafts)
        verified = decoder.clock()
        for index, draft in drafts.items():
            stats = self._sequences[index].stats
            stats.draft_seconds += drafted - started
            stats.target_seconds += verified - drafted
            stats.plain_pass_seconds = decoder.costs(count)
            with self._isolating(index):
                self._verify(index, draft, logits[index], (verified - started) / count)
        return [self._outcomes[index] for index in range(count)]

    @contextlib.contextmanager
    def _isolating(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._outcomes[index] = error

    def _draft(self) -> None:
        """The planners advance together, so that their draft models' passes can be batched."""
        ends_turn, count = self._decoder.vocab.ends_turn, len(self._sequences)
        searches = {
            index: s.planner.drafting(
                s.tokens, 1, s.max_length - len(s.tokens) - 1, ends_turn, count
            )
            for index, s in enumerate(self._sequences)
        }
        while searches:
            calls: dict[int, DrafterCall] = {}
            for index, search in searches.items():
                with self._isolating(index):
                    if call := next(search, None):
                        calls[index] = call
            searches = {index: searches[index] for index in calls}
            # A drafter whose pass fails here tries it again alone, and reports its own error.
            with contextlib.suppress(DeckError):
                wanted = (c.drafter.next_pass(c.tokens, c.lookahead) for c in calls.values())
                _run_draft_passes([draft_pass for draft_pass in wanted if draft_pass])

    def _share_width(self, max_draft: int) -> dict[int, list[DraftToken]]:
        ends_turn = self._decoder.vocab.ends_turn
        drafts, bids = {}, []
        for index, sequence in enumerate(self._sequences):
            if index not in self._outcomes:
                planner = sequence.planner
                drafts[index] = [token for token in planner.drafted if not ends_turn(token.token)]
                probabilities = [token.probability for token in drafts[index]]
                bids.append(Bid(probabilities, planner.rate, bool(planner.setup.fixed_length)))
        widest = min(MAX_WIDTH, self._sequences[0].cache.model.batch)
        places = min(max_draft, widest - len(bids))
        lengths = allocate(bids, self._decoder.costs, places) if bids else []
        return {index: drafts[index][:n] for index, n in zip(drafts, lengths, strict=True)}

    def _forward(self, drafts: dict[int, list[DraftToken]]) -> dict[int, Logits]:
        passes = []
        for index, draft in drafts.items():
            sequence = self._sequences[index]
            tokens = [sequence.tokens[-1], *(token.token for token in draft)]
            passes.append(Pass(sequence.cache, tokens, len(tokens)))
        if not passes:
            return {}
        started = self._decoder.clock()
        logits = KVCache.forward_batch(passes)
        width = sum(len(tokens) for _, tokens, _ in passes)
        self._decoder.costs.observe(width, self._decoder.clock() - started)
        for part in passes:
            if not part.cache.model.batch_invariant:
                part.cache.mark_inexact(len(part.cache) - len(part.tokens))
        return dict(zip(drafts, logits, strict=True))

    def _verify(self, index: int, draft: list[DraftToken], logits: Logits, seconds: float) -> None:
        sequence = self._sequences[index]
        cache, tokens, length = sequence.cache, sequence.tokens, len(sequence.tokens)
        sequence.planner.observe(cache.tokens[-len(logits) :], logits)
        self._outcomes[index] = self._decoder.verify(sequence, logits, draft)
        cache.rollback(len(tokens) - 1, len(logits))
        sequence.planner.learn(tokens, len(tokens) - length, seconds)


def _run_draft_passes(wanted: list[DraftPass]) -> None:
    """Run as many as fit in one pass. They are all of one draft model."""
    batch: list[DraftPass] = []
    width = outputs = 0
    for draft_pass in wanted:
        cache, tokens, n_outputs = draft_pass.part
        if width + len(tokens) <= cache.model.batch and outputs + n_outputs <= MAX_WIDTH:
            batch.append(draft_pass)
            width, outputs = width + len(tokens), outputs + n_outputs
    if len(batch) > 1:
        with batch[0].costs.timing(width):
            logits = KVCache.forward_batch([draft_pass.part for draft_pass in batch])
        for draft_pass, rows in zip(batch, logits, strict=True):
            draft_pass.deliver(rows)
