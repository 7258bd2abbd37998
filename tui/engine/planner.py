"""Choosing, each round, who guesses and how far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tui.engine import odds as cases
from tui.engine.costs import CostCurve
from tui.engine.drafters.model import ModelDrafter
from tui.engine.drafters.protocol import DRAFT, Drafter, Proposal
from tui.engine.odds import Case, Odds
from tui.engine.sampling import Sampler
from tui.engine.worth import Worth
from tui.errors import DeckError

# Tuned with `python -m benchmarks.replay`.
_RATE_MEMORY = 0.97
_RUN_ON = 0.8  # the chance that a copy goes on, once it has gone on for a while
_HORIZON = 30  # asks over which reading a backlog is paid off
_NEAR_BACKLOG = 2

_WINDOW_PASSES = 12  # the most that joining a long text may cost,
_SLICE_PASSES = 4  # and the most of that to spend between two rounds
_SHORTEST_WINDOW = 64
_RETRIAL_SHARE = 0.004  # of the time, spent on seeing whether a poor draft has got better
_RETRIAL_WINDOW, _RETRIAL_GUESSES = 40, 16
_POOR = -0.7


@dataclass(frozen=True, slots=True)
class Guess:
    token: int
    source: str
    chance: float
    # Every opinion behind it, with the token that it was about, to learn from afterwards.
    opinions: tuple[tuple[Case, int], ...]
    asked: Case | None = None


class Planner:
    def __init__(self, costs: CostCurve, widths: Sequence[int], odds: Odds) -> None:
        self.costs = costs
        self.widths = widths
        self.odds = odds
        self.lookup: Drafter | None = None
        self.draft: ModelDrafter | None = None
        self.fixed: int | None = None  # always guess up to this many
        self.snapshot_seconds: float | None = None  # for a target that can't rewind
        self._tokens = self._passes = 4.0
        self._rested = 0.0
        self._failure: DeckError | None = None
        self._made: list[Guess] = []
        self._joined: list[Drafter] = []

    def begin(self) -> None:
        self._joined = []
        self._tokens = self._passes = 4.0
        self.odds.fade(100)

    def plan(
        self,
        tokens: list[int],
        pending: int,
        room: int,
        sampler: Sampler,
        ends_turn: Callable[[int], bool],
    ) -> list[Guess]:
        """Guesses to check behind the `pending` unread tokens. At most `room` are of any use."""
        self._made = []
        counts = [w - pending for w in self.widths if 0 < w - pending <= (self.fixed or room)]
        counts = [count for count in counts if count <= room]
        drafters = [drafter for drafter in (self.lookup, self.draft) if drafter]
        for drafter in drafters:
            if drafter not in self._joined:
                drafter.begin(tokens, sampler)
        self._joined = drafters
        if not counts or not drafters:
            return []
        length = len(tokens)
        worth = Worth(self.costs, self.rate, self.snapshot_seconds, pending, counts)
        try:
            return self._search(tokens, worth, room, ends_turn)
        except DeckError as error:  # only the draft can raise this, and the reply can do without
            self.draft, self._failure, self._made, self._joined = None, error, [], []
            return []
        finally:
            del tokens[length:]

    def take_failure(self) -> DeckError | None:
        """Why the draft was dropped, once."""
        failure, self._failure = self._failure, None
        return failure

    def _search(
        self, tokens: list[int], worth: Worth, room: int, ends_turn: Callable[[int], bool]
    ) -> list[Guess]:
        draft = self._ready_draft(tokens, worth, room)
        best = 0
        while len(self._made) < worth.counts[-1]:
            hint = self.lookup.propose(tokens) if self.lookup else None
            by_lookup, by_draft = self._prospects(tokens, hint, draft, worth, room)
            if not self.fixed and max(by_lookup, by_draft) <= worth.best:
                break
            own = draft.propose(tokens) if draft and by_draft >= by_lookup else None
            guess = self._choose(own, hint)
            if guess is None:
                break
            self._made.append(guess)
            if ends_turn(guess.token):  # the target's own pick gives this token just as soon
                break
            tokens.append(guess.token)
            if worth.extend(guess.chance) or (self.fixed and len(self._made) in worth.counts):
                best = len(self._made)
        return self._made[:best]

    def _prospects(
        self,
        tokens: list[int],
        hint: Proposal | None,
        draft: ModelDrafter | None,
        worth: Worth,
        room: int,
    ) -> tuple[float, float]:
        """What the round may come to if the next guess is lookup's, and if the draft is asked."""
        odds = self.odds
        copied = odds.chance(cases.lookup_case(hint)) if hint else 0.0
        if self.fixed:
            return copied, 0.8 if draft else 0.0
        onward = [(min(_RUN_ON, copied + 0.25) if copied < _RUN_ON else copied, 0.0)]
        usual = odds.chance(cases.ask_case(None))
        if draft:
            onward = [*onward[: hint is not None], (usual, worth.price(draft.cost(1)))]
        by_lookup = worth.ahead(copied, onward) if hint else -1.0
        if not draft:
            return by_lookup, -1.0
        backlog = max(draft.backlog(tokens), 1)
        near, whole = (worth.price(draft.cost(n)) for n in (min(backlog, _NEAR_BACKLOG), backlog))
        # Catching up is an investment only if the draft will be worth asking round after round.
        if backlog > _NEAR_BACKLOG and worth.of_asking(usual, onward) > worth.best + near:
            whole = near + (whole - near) / max(min(_HORIZON, room / 3), 1)
        return by_lookup, worth.of_asking(odds.chance(cases.ask_case(hint)), onward) - whole

    def _choose(self, own: Proposal | None, hint: Proposal | None) -> Guess | None:
        opinions: list[tuple[Case, int]] = []
        if own:
            self._rested = 0.0
            opinions.append((cases.draft_case(own, hint), own.token))
            if hint and hint.token != own.token:
                opinions.append((cases.contested_case(own, hint), hint.token))
        elif hint:
            opinions.append((cases.lookup_case(hint), hint.token))
        if not opinions:
            return None
        case, token = max(opinions, key=lambda opinion: self.odds.chance(opinion[0]))
        chance = self.odds.chance(case)
        if own and hint:
            opinions.append((cases.lookup_case(hint), hint.token))
        return Guess(token, case.source, chance, tuple(opinions), own and cases.ask_case(hint))

    def _ready_draft(self, tokens: list[int], worth: Worth, room: int) -> ModelDrafter | None:
        """The draft, if it is near enough to the end of the text to be asked in this round."""
        draft, plain = self.draft, self.costs(1)
        if draft is None:
            return None
        draft.slowdown = self.costs.slowdown
        a_pass = plain / (draft.cost(_SHORTEST_WINDOW) / _SHORTEST_WINDOW)  # in tokens read
        if not self.fixed and self.odds.learned.get(DRAFT, 0.0) < _POOR:
            self._retry(draft, tokens)
        draft.skip_ahead(tokens, max(int(_WINDOW_PASSES * a_pass), _SHORTEST_WINDOW))
        piece = max(int(_SLICE_PASSES * a_pass), _SHORTEST_WINDOW)
        if self.fixed or draft.backlog(tokens) <= piece:
            return draft
        hint = self.lookup.propose(tokens) if self.lookup else None
        by_lookup, by_draft = self._prospects(tokens, hint, draft, worth, room)
        if by_draft > max(by_lookup, worth.best):
            draft.read(tokens, piece)
        return None

    def _retry(self, draft: ModelDrafter, tokens: list[int]) -> None:
        """A draft that is never asked can't show that the text has turned its way."""
        if self._rested * _RETRIAL_SHARE < draft.cost(_RETRIAL_WINDOW):
            return
        self._rested = 0.0
        draft.skip_ahead(tokens, _RETRIAL_WINDOW)
        answers = draft.audition(tokens, _RETRIAL_GUESSES)
        truth = tokens[len(tokens) - len(answers) :]
        self.odds.reassess([own.token == token for own, token in zip(answers, truth, strict=True)])

    def learn(self, tokens: list[int], gained: int, seconds: float) -> None:
        """Learn from a round that added the last `gained` of `tokens`."""
        # A guess that went unchecked is still judged, by the token that the target picked itself.
        for guess, truth in zip(self._made, tokens[len(tokens) - gained :], strict=False):
            for case, token in guess.opinions:
                self.odds.learn(case, token == truth, alone=case.name.startswith("contested"))
            if guess.asked:
                self.odds.learn(guess.asked, guess.token == truth, alone=True)
        self.odds.fade(gained)
        for drafter in self._joined:
            drafter.commit(tokens)
        self._rested += seconds
        self._tokens = _RATE_MEMORY * self._tokens + gained
        self._passes = _RATE_MEMORY * self._passes + min(seconds / self.costs(1), 4.0 * gained)

    @property
    def rate(self) -> float:
        """Recent tokens for each plain pass's worth of time."""
        return max(self._tokens / self._passes, 1.0)
