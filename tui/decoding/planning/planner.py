"""Choosing, each round, who guesses and how far. `worth.py` states what it maximises."""

from collections.abc import Callable, Sequence

from tui.base.errors import DeckError
from tui.decoding.costs import CostCurve
from tui.decoding.drafters.protocol import Drafter
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.model import Logits
from tui.decoding.planning.acceptance import AcceptanceModel
from tui.decoding.planning.backoff import DrafterBackoff
from tui.decoding.planning.budget import SpeculationBudget
from tui.decoding.planning.draft_value import DraftValue, SnapshotCost
from tui.decoding.planning.search import DraftSearch, DraftToken, Paid
from tui.decoding.sampling import Sampler

# Tuned with `python -m benchmarks.replay`.
_RATE_MEMORY = 0.97
_OPENING = 6.0, 4.0  # tokens and plain passes, from which the rate starts
_HORIZON = 30  # asks over which reading a backlog is paid off
_PATIENCE = 4  # tokens, before a drafter makes do with the end of a long prompt
_PIECE = 4  # plain passes' worth of a backlog, between two rounds
_FIXED_READING = 12  # and all of it, with a fixed number of guesses


class Planner:
    def __init__(self, costs: CostCurve, widths: Sequence[int], odds: AcceptanceModel) -> None:
        self.costs = costs
        self.widths = widths
        self.odds = odds
        self.drafters: Sequence[Drafter] = ()  # of those that cost time, only the first is asked
        self.fixed: int | None = None  # always guess up to this many
        self.snapshots: SnapshotCost | None = None
        self._tokens, self._passes = _OPENING
        self._account, self._written = SpeculationBudget(), 0
        self._form = DrafterBackoff()
        self._failure: DeckError | None = None
        self._made: list[DraftToken] = []
        self._joined: list[Drafter] = []
        self._paid: Drafter | None = None
        self._terms: Paid | None = None
        self._sampler: Sampler
        self._hidden: HiddenStates

    def begin(self, sampler: Sampler, hidden: HiddenStates) -> None:
        self._sampler, self._hidden = sampler, hidden
        self._joined, self._paid = [], None
        self._tokens, self._passes = _OPENING
        self._account, self._written = SpeculationBudget(), 0
        self._form.begin()
        self.odds.fade(100)

    @property
    def rate(self) -> float:
        """Recent tokens for each plain pass's worth of time."""
        return max(self._tokens / self._passes, 1.0)

    @property
    def draft_paused(self) -> bool:
        """Whether a drafter that costs time has gone unasked for a while."""
        return self._paid is not None and self._form.draft_paused

    def plan(
        self, tokens: list[int], pending: int, room: int, ends_turn: Callable[[int], bool]
    ) -> list[DraftToken]:
        """Guesses to check behind the `pending` unread tokens. At most `room` are of any use."""
        self._made, self._terms = [], None
        self._join(tokens)
        most = min(self.fixed or room, room)
        counts = [width - pending for width in self.widths if 0 < width - pending <= most]
        if not counts or not self._joined or (self.costs.wants_plain_pass and not self.fixed):
            return []
        length = len(tokens)
        margin = self._account.margin
        worth = DraftValue(self.costs, self.rate, margin, self.snapshots, pending, counts)
        free = [drafter for drafter in self._joined if not drafter.cost(tokens).onward]
        self._terms = self._terms_for(tokens, room)
        search = DraftSearch(self.odds, worth, free, self._terms, bool(self.fixed))
        try:
            return self._extend(tokens, search, worth, ends_turn)
        except DeckError as error:  # only a model can raise this, and the reply can do without
            self._failure, self._made = error, []
            self.drafters, self._joined, self._paid = free, free, None
            return []
        finally:
            del tokens[length:]

    def _join(self, tokens: list[int]) -> None:
        for drafter in self.drafters:
            if drafter not in self._joined:
                drafter.begin(tokens, self._sampler, self._hidden)
        self._joined = list(self.drafters)
        paid = next((drafter for drafter in self._joined if drafter.cost(tokens).onward), None)
        if paid is not self._paid:
            self._form.begin()
        self._paid = paid

    def _terms_for(self, tokens: list[int], room: int) -> Paid | None:
        drafter, slowdown = self._paid, self.costs.slowdown
        if drafter is None:
            return None
        plain = self.costs(1) / slowdown
        if self.fixed:
            most = _FIXED_READING * plain
            return Paid(drafter, slowdown, most, most, 1, on_retrial=False)
        on_retrial = self._form.on_retrial(
            self.odds.standing(drafter.source),
            drafter.cost(tokens).onward * slowdown,
            drafter.backlog(0) * slowdown,
        )
        allowance = 0 if on_retrial else self._account.allowance(room) * plain
        if self._written < _PATIENCE and drafter.backlog(None) > allowance:
            return None  # the reply may be a word or two, or lookup may soon earn it the whole text
        horizon = max(min(_HORIZON, room / 3), 1)
        return Paid(drafter, slowdown, allowance, _PIECE * plain, horizon, on_retrial)

    def _extend(
        self,
        tokens: list[int],
        search: DraftSearch,
        worth: DraftValue,
        ends_turn: Callable[[int], bool],
    ) -> list[DraftToken]:
        made, best = self._made, 0
        while len(made) < worth.counts[-1] and (guess := search.next_guess(tokens, not made)):
            made.append(guess)
            if ends_turn(guess.token):  # the target's own pick gives this token just as soon
                break
            tokens.append(guess.token)
            if worth.extend(guess.chance) or (self.fixed and len(made) in worth.counts):
                best = len(made)
        return made[:best]

    def observe(self, checked: Sequence[int], logits: Logits) -> None:
        for drafter in self._joined:
            drafter.observe(checked, logits)

    def take_failure(self) -> DeckError | None:
        """Why a drafter was dropped, once."""
        failure, self._failure = self._failure, None
        return failure

    def learn(self, tokens: list[int], gained: int, seconds: float) -> None:
        """Learn from a round that added the last `gained` of `tokens`."""
        answers = []
        # A guess that went unchecked is still judged, by the token that the target picked itself.
        for guess, truth in zip(self._made, tokens[len(tokens) - gained :], strict=False):
            for case, token in guess.opinions:
                self.odds.learn(case, token == truth)
            if guess.answer is not None:
                answers.append(guess.answer == truth)
        if self._paid:
            self._form.learn(self.odds, self._paid.source, answers, seconds)
        self.odds.fade(gained)
        for drafter in self._joined:
            drafter.commit(tokens)
        self._written += gained
        tried = self._made or (self._terms and self._terms.asked)
        self._account.enter(gained - (seconds + self.costs.luck) / self.costs(1) if tried else 0)
        self._tokens = _RATE_MEMORY * self._tokens + gained
        self._passes = _RATE_MEMORY * self._passes + min(seconds / self.costs(1), 4.0 * gained)
