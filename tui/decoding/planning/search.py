"""One round's search: at each place take a free hint, pay for an answer, or stop."""

from collections.abc import Sequence
from dataclasses import dataclass

from tui.decoding.drafters.protocol import Drafter, Proposal
from tui.decoding.planning import acceptance as cases
from tui.decoding.planning.acceptance import AcceptanceModel, Feature
from tui.decoding.planning.draft_value import DraftValue

# Tuned with `python -m benchmarks.replay`.
_RUN_ON = 0.75  # the chance that a copy goes on, once it has gone on for a while
_AHEAD_USE = 0.7  # the share of the answers that are worked out ahead, and right, that get used
_MOST_AHEAD = 6
_FIXED_CHANCE = 0.8  # with a fixed number of guesses, a hint has to beat this


@dataclass(frozen=True, slots=True)
class DraftToken:
    token: int
    source: str
    chance: float
    private: bool
    # Every opinion behind it, with the token that it was about, to learn from afterwards.
    opinions: tuple[tuple[Feature, int], ...]
    answer: int | None  # the paid drafter's token, if it was asked


@dataclass
class Paid:
    """The drafter that costs time, and this round's terms for it."""

    drafter: Drafter
    slowdown: float  # of the machine, since the drafter was timed
    allowance: float  # seconds of backlog, past which it skips text
    piece: float  # seconds of backlog to work off in one round
    horizon: float  # asks over which that is paid off
    on_retrial: bool
    asked: bool = False
    caught_up: bool = False


class DraftSearch:
    def __init__(
        self,
        odds: AcceptanceModel,
        worth: DraftValue,
        free: Sequence[Drafter],
        paid: Paid | None,
        fixed: bool,
    ) -> None:
        self._odds = odds
        self._worth = worth
        self._free = free
        self._paid = paid
        self._fixed = fixed

    def next_guess(self, tokens: list[int], first: bool) -> DraftToken | None:
        """None where going on is worth less than checking what there is."""
        hint = self._hint(tokens)
        by_hint, by_asking = self._prospects(tokens, hint)
        insist = first and self._paid is not None and self._paid.on_retrial
        if not (self._fixed or insist) and max(by_hint, by_asking) <= self._worth.best:
            return None
        if not self._paid or (by_asking < by_hint and not insist):
            return self._weigh(None, hint)
        if answer := self._ask(self._paid, tokens, hint):
            return self._weigh(answer, hint)
        self._paid = None  # it isn't ready, so this round does without
        return self.next_guess(tokens, first)

    def _hint(self, tokens: list[int]) -> Proposal | None:
        hints = [drafter.propose(tokens) for drafter in self._free]
        for drafter in self._free:
            hints = [drafter.vet(tokens, hint) for hint in hints if hint]
        return max(filter(None, hints), key=self._chance, default=None)

    def _chance(self, hint: Proposal | None) -> float:
        return self._odds.chance(cases.hint_case(hint)) if hint else 0.0

    def _prospects(self, tokens: list[int], hint: Proposal | None) -> tuple[float, float]:
        """What the round may come to if the next guess is the hint, and if it is asked for."""
        odds, worth, paid, copied = self._odds, self._worth, self._paid, self._chance(hint)
        if self._fixed:
            return copied, _FIXED_CHANCE if paid else 0.0
        onward = [(max(copied, min(_RUN_ON, copied + 0.25)), 0.0)] if hint else []
        if paid is None:
            return worth.ahead(copied, onward), -1.0
        source, cost = paid.drafter.source, paid.drafter.cost(tokens)
        usual = odds.chance(cases.ask_case(source, None))
        onward.append((usual, worth.price(cost.onward * paid.slowdown)))
        price = worth.price(cost.here * paid.slowdown)
        if not paid.caught_up and (backlog := paid.drafter.backlog(paid.allowance)):
            # Catching up is an investment only if it will be worth asking round after round.
            lasting = worth.of_asking(usual, onward) > worth.best + price
            price += worth.price(backlog * paid.slowdown) / (paid.horizon if lasting else 1)
        by_asking = worth.of_asking(odds.chance(cases.ask_case(source, hint)), onward) - price
        return worth.ahead(copied, onward) if hint else -1.0, by_asking

    def _ask(self, paid: Paid, tokens: list[int], hint: Proposal | None) -> Proposal | None:
        paid.asked = True
        paid.caught_up = paid.caught_up or paid.drafter.catch_up(paid.allowance, paid.piece)
        if not paid.caught_up:
            return None
        return paid.drafter.propose(tokens, self._ahead(paid.drafter, tokens, hint))

    def _ahead(self, drafter: Drafter, tokens: list[int], hint: Proposal | None) -> list[int]:
        """The hints from here on, for as long as judging one is cheaper than asking after it."""
        cost, length, survival = drafter.cost(tokens), len(tokens), _AHEAD_USE
        while hint and cost.here and len(tokens) - length < _MOST_AHEAD:
            survival *= self._chance(hint)
            if survival * cost.onward <= cost.extra:
                break
            tokens.append(hint.token)
            hint = self._hint(tokens)
        ahead = tokens[length:]
        del tokens[length:]
        return ahead

    def _weigh(self, answer: Proposal | None, hint: Proposal | None) -> DraftToken | None:
        rivals: list[tuple[Feature, Proposal]] = []
        if answer:
            rivals.append((cases.answer_case(answer, hint), answer))
            if hint and hint.token != answer.token:
                rivals.append((cases.contested_case(answer, hint), hint))
        elif hint:
            rivals.append((cases.hint_case(hint), hint))
        if not rivals:
            return None
        case, chosen = max(rivals, key=lambda rival: self._odds.chance(rival[0]))
        opinions = [(case, proposal.token) for case, proposal in rivals]
        if answer and hint:
            opinions.append((cases.hint_case(hint), hint.token))
        if answer:
            opinions.append((cases.ask_case(answer.source, hint), chosen.token))
        return DraftToken(
            chosen.token,
            chosen.source,
            self._odds.chance(case),
            chosen.private,
            tuple(opinions),
            answer.token if answer else None,
        )
