"""Choosing each round's draft for one reply. `draft_value.py` states the objective."""

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace

from tui.base.errors import DeckError
from tui.config.settings import MAX_WIDTH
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
_WAIT_TOKENS = 4  # of the reply, before the neural drafter settles for the end of a long prompt
_PREFILL_CHUNK = 4  # plain passes' time for the neural drafter's prefill in one round
_FIXED_PREFILL = 12  # and for all of its prefill, at a fixed draft length
_SHORT_TEXT = 512  # tokens, which at a fixed draft length are prefilled whatever that takes
_TOKENS_BETWEEN_REPLIES = 100  # by which recent acceptance is decayed


@dataclass(frozen=True)
class DraftSetup:
    """How a sequence speculates. It outlives a reply. The default is plain decoding."""

    drafters: Sequence[Drafter] = ()  # at most one is neural
    widths: Sequence[int] = (1,)  # the batch widths that a pass may have
    fixed_length: int | None = None  # always draft up to this many tokens
    snapshot: SnapshotCost | None = None
    acceptance: AcceptanceModel = field(default_factory=AcceptanceModel)
    backoff: DrafterBackoff = field(default_factory=DrafterBackoff)
    exact: bool | None = False  # the setting: True requires exactness, and None prefers it


class Planner:
    def __init__(
        self,
        costs: CostCurve,
        setup: DraftSetup,
        prompt: Prompt,
        sampler: Sampler,
        hidden: HiddenStates,
    ) -> None:
        self.setup = setup  # may be replaced between rounds
        self.failure: DeckError | None = None  # why the neural drafter was taken out of `setup`
        self._lone_costs = costs
        self._costs: CostCurve | SharedCosts = costs
        self._sequences = 1  # in this round's batch
        self._prompt = prompt
        self._sampler = sampler
        self._hidden = hidden
        self._recent_tokens, self._recent_passes = _INITIAL_RATE
        self._budget = SpeculationBudget()
        self._written = 0
        self._drafters: list[Drafter] = []  # those that have joined this reply
        self._neural: Drafter | None = None
        self._run: NeuralRun | None = None
        self._drafted: list[DraftToken] = []  # in this round, whether verified or not
        setup.acceptance.decay(_TOKENS_BETWEEN_REPLIES)

    @property
    def draft_paused(self) -> bool:
        return self._neural is not None and self.setup.backoff.paused

    @property
    def rate(self) -> float:
        """The recent tokens in the time of one plain pass."""
        return max(self._recent_tokens / self._recent_passes, 1.0)

    @property
    def drafted(self) -> list[DraftToken]:
        """All that this round has drafted, which may be more than is worth verifying."""
        return self._drafted

    def move(self, setup: DraftSetup, hidden: HiddenStates) -> None:
        """The sequence has been given a slot, whose drafters must join the reply."""
        self.setup, self._hidden, self._drafters = setup, hidden, []

    def draft(
        self, tokens: list[int], pending: int, remaining: int, ends_turn: Callable[[int], bool]
    ) -> list[DraftToken]:
        """The draft to verify after the `pending` tokens. No more than `remaining` are of use."""
        drafting = self.drafting(tokens, pending, remaining, ends_turn, sequences=1)
        try:
            while True:
                next(drafting)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def drafting(
        self,
        tokens: list[int],
        pending: int,
        remaining: int,
        ends_turn: Callable[[int], bool],
        sequences: int,
    ) -> Generator[DrafterCall, None, list[DraftToken]]:
        """`draft`, for one of several sequences that share the pass and its cost."""
        self._sequences, costs = sequences, self._lone_costs
        self._costs = SharedCosts(costs, sequences) if sequences > 1 else costs
        self._drafted, self._run = [], None
        self._join(tokens)
        setup, fixed = self.setup, self.setup.fixed_length
        longest = min(fixed or remaining, remaining, MAX_WIDTH - sequences)
        lengths = [width - pending for width in setup.widths if 0 < width - pending <= longest]
        if not lengths or not self._drafters or (self._costs.needs_plain_pass and not fixed):
            return []
        margin = self._budget.margin
        value = DraftValue(self._costs, self.rate, margin, setup.snapshot, pending, lengths)
        free = [drafter for drafter in self._drafters if not drafter.neural]
        self._run = self._neural_run(tokens, remaining)
        search = DraftSearch(setup.acceptance, value, free, self._run, bool(fixed))
        length = len(tokens)
        try:
            return (yield from self._search(tokens, search, value, ends_turn))
        except DeckError as error:  # only a neural drafter can fail, and the reply can do without
            self.failure, self.setup = error, replace(setup, drafters=free)
            self._drafters, self._neural, self._drafted = free, None, []
            return []
        finally:
            del tokens[length:]

    def _join(self, tokens: list[int]) -> None:
        """Start the drafters that are new in the setup."""
        for drafter in self.setup.drafters:
            if drafter not in self._drafters:
                drafter.set_prompt(self._prompt)
                drafter.begin(tokens, self._sampler, self._hidden)
        self._drafters = list(self.setup.drafters)
        neural = next((drafter for drafter in self._drafters if drafter.neural), None)
        if neural is not self._neural:
            self.setup.backoff.reset()
        self._neural = neural

    def _neural_run(self, tokens: list[int], remaining: int) -> NeuralRun | None:
        """None if the neural drafter takes no part in this round."""
        drafter, slowdown = self._neural, self._costs.slowdown
        if drafter is None:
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
        if self._written < _WAIT_TOKENS and drafter.prefill_seconds(None) > allowance:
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
    ) -> Generator[DrafterCall, None, list[DraftToken]]:
        """Draft while that may pay, and give the prefix of the draft that has the best value."""
        drafted, best = self._drafted, 0
        while len(drafted) < value.lengths[-1]:
            if (new := (yield from search.next_token(tokens, not drafted))) is None:
                break
            drafted.append(new)
            if ends_turn(new.token):  # the target's own pick gives this token just as soon
                break
            tokens.append(new.token)
            is_best = value.add(new.probability)
            if is_best or (self.setup.fixed_length and len(drafted) in value.lengths):
                best = len(drafted)
        return drafted[:best]

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        for drafter in self._drafters:
            drafter.observe(verified, logits)

    def learn(self, tokens: list[int], gained: int, seconds: float) -> None:
        """Learn from a round that added the last `gained` of `tokens`, in its share of the time."""
        acceptance, costs, neural_hits = self.setup.acceptance, self._costs, []
        # A draft token that wasn't verified can still be compared with the target's own pick.
        for drafted, truth in zip(self._drafted, tokens[len(tokens) - gained :], strict=False):
            for feature, predicted in drafted.predictions:
                acceptance.learn(feature, predicted == truth)
            if drafted.neural_token is not None:
                neural_hits.append(drafted.neural_token == truth)
        if self._run and self._run.is_prefilled and not neural_hits:
            neural_hits = [False]  # it ran and proposed nothing, which must end a retry too
        if self._neural:
            self.setup.backoff.learn(acceptance, self._neural.source, neural_hits, seconds)
        acceptance.decay(gained)
        for drafter in self._drafters:
            drafter.commit(tokens)
        self._written += gained
        speculated = self._drafted or (self._run and self._run.was_run)
        self._budget.record(gained - (seconds - costs.last_noise) / costs(1) if speculated else 0)
        self._recent_tokens = _RATE_DECAY * self._recent_tokens + gained
        passes = min(seconds / costs(1), 4.0 * gained)  # a stall counts only in part
        self._recent_passes = _RATE_DECAY * self._recent_passes + passes
