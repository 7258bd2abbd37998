"""Choosing each round's draft for one reply. `draft_value.py` states the objective."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tui.base.errors import DeckError
from tui.decoding.costs import CostCurve, SharedCosts
from tui.decoding.drafters.protocol import Drafter
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits
from tui.decoding.planning.acceptance import AcceptanceModel
from tui.decoding.planning.backoff import DrafterBackoff
from tui.decoding.planning.budget import SpeculationBudget
from tui.decoding.planning.draft_value import DraftValue, SnapshotCost
from tui.decoding.planning.search import DrafterCall, DraftSearch, DraftToken, NeuralRun
from tui.decoding.sampling import Sampler
from tui.prompt.prompt import Prompt

# Tuned with `python -m benchmarks.replay`.
_RATE_DECAY = 0.97  # for each round
_INITIAL_RATE = 6.0, 4.0  # tokens, and plain passes
_AMORTIZED_CALLS = 30  # of the neural drafter, over which the cost of its prefill is spread
_WAIT_TOKENS = 12  # of the reply, before the neural drafter settles for the end of a long prompt
_PREFILL_CHUNK = 4  # plain passes' time for the neural drafter's prefill in one round
_FIXED_PREFILL = 12  # and for all of its prefill, at a fixed draft length
_SHORT_TEXT = 512  # tokens, which at a fixed draft length are prefilled whatever that takes
_TOKENS_BETWEEN_REPLIES = 100  # by which recent acceptance is decayed
_PREPARING_SECONDS = 0.1  # that a reply's first round waits for a drafter
_READ_AHEAD_SECONDS = 0.1  # for each step


@dataclass(frozen=True)
class DraftSetup:
    """How a sequence speculates. It outlives a reply. The default is plain decoding."""

    drafters: Sequence[Drafter] = ()  # at most one is neural
    fixed_length: int | None = None  # always draft up to this many tokens
    snapshot: SnapshotCost | None = None
    acceptance: AcceptanceModel = field(default_factory=AcceptanceModel)
    backoff: DrafterBackoff = field(default_factory=DrafterBackoff)

    def without_neural_drafter(self) -> "DraftSetup":
        return replace(self, drafters=[drafter for drafter in self.drafters if not drafter.neural])


class Planner:
    def __init__(self, prompt: Prompt, sampler: Sampler) -> None:
        self.setup = DraftSetup()
        self.failure: DeckError | None = None  # why the neural drafter was taken out of `setup`
        self.draft: list[DraftToken] = []  # the part of `drafted` that pays, in a pass of its own
        self.drafted: list[DraftToken] = []  # in this round, whether verified or not
        self._costs: CostCurve | SharedCosts
        self._sequences = 1  # in this round's batch
        self._prompt = prompt
        self._sampler = sampler
        self._hidden = HiddenStates()
        self._recent_tokens, self._recent_passes = _INITIAL_RATE
        self._budget = SpeculationBudget()
        self._written = 0
        self._drafters: list[Drafter] = []  # those that have joined this reply
        self._neural: Drafter | None = None
        self._run: NeuralRun | None = None

    @property
    def draft_paused(self) -> bool:
        return self._neural is not None and self.setup.backoff.paused

    @property
    def rate(self) -> float:
        """The recent tokens in the time of one plain pass."""
        return max(self._recent_tokens / self._recent_passes, 1.0)

    def move(self, hidden: HiddenStates) -> None:
        """The sequence has been given a slot, whose drafters must join the reply."""
        self._hidden, self._drafters = hidden, []

    def use(self, setup: DraftSetup) -> None:
        """It takes effect in the next round."""
        if setup is not self.setup:
            self.setup = setup
            for drafter in setup.drafters:
                drafter.prepare(self._prompt)

    def drafting(
        self,
        tokens: list[int],
        pending: int,
        widths: Sequence[int],
        remaining: int,
        ends_turn: Callable[[int], bool],
        costs: CostCurve,
        sequences: int,
    ) -> Iterator[DrafterCall]:
        """Set `draft`. With the `pending` tokens that the cache lacks, it has one of these widths.

        No more than `remaining` tokens are of use, and this many sequences share the pass's cost.
        """
        self._sequences = sequences
        self._costs = SharedCosts(costs, sequences) if sequences > 1 else costs
        self.draft, self.drafted, self._run = [], [], None
        setup, fixed, length = self.setup, self.setup.fixed_length, len(tokens)
        if not self._written:
            setup.acceptance.decay(_TOKENS_BETWEEN_REPLIES)
        with self._without_a_failed_drafter():
            self._join(tokens, setup.drafters)
            longest = min(fixed or remaining, remaining)
            lengths = [width - pending for width in widths if 0 < width - pending <= longest]
            if not lengths or not self._drafters or (self._costs.needs_plain_pass and not fixed):
                return
            margin = self._budget.margin
            value = DraftValue(self._costs, self.rate, margin, setup.snapshot, pending, lengths)
            free = [drafter for drafter in self._drafters if not drafter.neural]
            self._run = self._neural_run(tokens, remaining)
            search = DraftSearch(setup.acceptance, value, free, self._run, bool(fixed))
            try:
                yield from self._search(tokens, search, value, ends_turn)
            finally:
                del tokens[length:]

    def read_ahead(self) -> bool:
        """One short step of the drafters' prefill, with no reply to follow. True when it's done."""
        readers = [drafter for drafter in self.setup.drafters if drafter.reads_ahead]
        with self._without_a_failed_drafter():
            self._join(list(self._prompt.tokens), readers)
            return all(
                d in self._drafters and d.prefill(math.inf, _READ_AHEAD_SECONDS) for d in readers
            )
        return True

    @contextlib.contextmanager
    def _without_a_failed_drafter(self) -> Iterator[None]:
        try:
            yield
        except DeckError as error:  # only a neural drafter can fail, and the reply can do without
            self.failure, self.setup = error, self.setup.without_neural_drafter()
            self._drafters = [drafter for drafter in self._drafters if not drafter.neural]
            self._neural, self.draft, self.drafted = None, [], []

    def _join(self, tokens: list[int], drafters: Sequence[Drafter]) -> None:
        """Start the drafters that are new. Once the reply flows, it waits for none."""
        joined, wait = self._drafters, 0 if self._written else _PREPARING_SECONDS
        ready = [d for d in drafters if d in joined or d.prepare(self._prompt, wait)]
        for drafter in ready:
            if drafter not in joined:
                drafter.begin(tokens, self._sampler, self._hidden)
        self._drafters = ready
        neural = next((drafter for drafter in ready if drafter.neural), None)
        if neural is not self._neural:
            self.setup.backoff.reset()
        self._neural = neural

    def _is_resting(self, drafter: Drafter) -> bool:
        return drafter.neural and self.setup.backoff.rests and not self.setup.fixed_length

    def _neural_run(self, tokens: list[int], remaining: int) -> NeuralRun | None:
        """None if the neural drafter takes no part in this round."""
        drafter, slowdown = self._neural, self._costs.slowdown
        if drafter is None or self._is_resting(drafter):
            return None
        plain_pass = self._costs(1) / slowdown
        if self.setup.fixed_length:
            allowance = _FIXED_PREFILL * plain_pass if len(tokens) > _SHORT_TEXT else math.inf
            return NeuralRun(drafter, slowdown, allowance, allowance, 1, False, self._sequences)
        is_retry = self.setup.backoff.should_retry(
            self.setup.acceptance.quality(drafter.source),
            drafter.cost(tokens).next * slowdown,
            drafter.prefill_seconds(0) * slowdown,
        )
        allowance = 0 if is_retry else self._budget.prefill_allowance(remaining) * plain_pass
        # Waiting is cheap: the reply may be a word or two, or lookup may soon save enough time for
        # a prefill of the whole text.
        is_early = self._written * self._sequences < _WAIT_TOKENS
        if is_early and drafter.prefill_seconds(None) > allowance:
            return None
        calls = max(min(_AMORTIZED_CALLS, remaining / 3), 1)
        chunk = _PREFILL_CHUNK * plain_pass
        return NeuralRun(drafter, slowdown, allowance, chunk, calls, is_retry, self._sequences)

    def _search(
        self,
        tokens: list[int],
        search: DraftSearch,
        value: DraftValue,
        ends_turn: Callable[[int], bool],
    ) -> Iterator[DrafterCall]:
        """Draft while that may pay, and keep the prefix of the draft that has the best value."""
        drafted = self.drafted
        while len(drafted) < value.lengths[-1]:
            if (new := (yield from search.next_token(tokens, not drafted))) is None:
                break
            drafted.append(new)
            if ends_turn(new.token):  # the target's own pick gives this token just as soon
                break
            tokens.append(new.token)
            is_best = value.add(new.probability)
            if is_best or (self.setup.fixed_length and len(drafted) in value.lengths):
                self.draft = list(drafted)

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        for drafter in self._drafters:
            if not self._is_resting(drafter):
                drafter.observe(verified, logits)

    def learn(self, tokens: list[int], gained: int, seconds: float) -> None:
        """Learn from a round that added the last `gained` of `tokens`, in its share of the time."""
        acceptance, costs, neural_hits = self.setup.acceptance, self._costs, []
        # A draft token that wasn't verified can still be compared with the target's own pick.
        for drafted, truth in zip(self.drafted, tokens[len(tokens) - gained :], strict=False):
            for feature, predicted in drafted.predictions:
                acceptance.learn(feature, predicted == truth)
            if drafted.neural_token is not None:
                neural_hits.append(drafted.neural_token == truth)
        if self._run and self._run.is_prefilled and not neural_hits:
            neural_hits = [False]  # it ran and proposed nothing, which must end a retry too
        if self._neural:
            self.setup.backoff.learn(acceptance, self._neural.source, neural_hits, seconds)
            self.setup.backoff.count_round(gained == 1 and not (self._run and self._run.was_run))
        acceptance.decay(gained)
        for drafter in self._drafters:
            if not self._is_resting(drafter):
                drafter.commit(tokens)
        self._written += gained
        speculated = self.drafted or (self._run and self._run.was_run)
        self._budget.record(gained - (seconds - costs.last_noise) / costs(1) if speculated else 0)
        self._recent_tokens = _RATE_DECAY * self._recent_tokens + gained
        passes = min(seconds / costs(1), 4.0 * gained)  # a stall counts only in part
        self._recent_passes = _RATE_DECAY * self._recent_passes + passes
