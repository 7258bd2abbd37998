"""What a round is worth. With m unread tokens and guesses of chances p_1, p_2, ..., checking n is

    value(n) = sum over i <= n of p_1 * ... * p_i  -  rate * (c(m + n) - c(m) + d(n))

The sum is the tokens that the guesses are expected to gain, c(w) is the time of the target's pass
over w tokens, d(n) the time spent on guessing, and `rate` the going tokens a second. Making that
as large as possible in every round makes the rate itself as large as possible (Dinkelbach's
method). Time that is already spent is the same for every n, so d counts only guesses yet to make.
"""

from typing import NamedTuple

from tui.decoding.costs import CostCurve

_SURE, _UNSURE = 0.95, 0.35  # a draft's answers fall roughly into these two camps


class SnapshotCost(NamedTuple):
    """What a target that can't rewind pays for a pass of more than `rollback` + 1 tokens."""

    seconds: float
    rollback: int


class DraftValue:
    """The value of checking the guesses made so far, over checking none."""

    def __init__(
        self,
        costs: CostCurve,
        rate: float,
        margin: float,
        snapshots: SnapshotCost | None,
        pending: int,
        counts: list[int],
    ) -> None:
        """`rate` is in tokens for each plain pass, and `counts` are the n to choose from.

        Guessing at all must be expected to gain `margin` tokens.
        """
        self.counts = counts
        self.best = 0.0
        self._a_second = rate / costs(1)
        plain, *wider = costs.offers([pending + count for count in (0, *counts)])
        self._prices = {
            count: self.price(seconds - plain) + margin
            for count, seconds in zip(counts, wider, strict=True)
        }
        # After a miss, a target that goes back to a snapshot reads the good tokens a second time.
        self._rereading = dict.fromkeys(counts, 0.0)
        for count in counts:
            if snapshots and pending + count > snapshots.rollback + 1:
                self._prices[count] += self.price(snapshots.seconds)
                self._rereading[count] = self.price(max(wider[-1] - plain, 0) / counts[-1])
        self._pending = pending
        self._made, self._survival, self._tokens = 0, 1.0, 0.0

    def price(self, seconds: float) -> float:
        return seconds * self._a_second

    def _value(self, count: int, survival: float, tokens: float) -> float:
        reread = (1 - survival) * self._pending + tokens - survival * count
        return tokens - self._prices[count] - self._rereading[count] * reread

    def extend(self, chance: float) -> bool:
        """Add a guess. True if checking up to it is the best choice yet."""
        self._made += 1
        self._survival *= chance
        self._tokens += self._survival
        if self._made not in self._prices:
            return False
        value = self._value(self._made, self._survival, self._tokens)
        better, self.best = value > self.best, max(value, self.best)
        return better

    def ahead(self, chance: float, onward: list[tuple[float, float]]) -> float:
        """The best value in reach after a guess of this chance.

        `onward` lists the ways to go on from there, each as a chance and a price a guess.
        """
        best = -1e9
        for later, price in onward:
            survival, tokens, spent = self._survival * chance, self._tokens, 0.0
            for count in range(self._made + 1, self.counts[-1] + 1):
                tokens += survival
                if count in self._prices:
                    best = max(best, self._value(count, survival, tokens) - spent)
                survival *= later
                spent += price
                if survival < 0.02:
                    break
        return best

    def of_asking(self, chance: float, onward: list[tuple[float, float]]) -> float:
        """`ahead` for an answer, which comes with a confidence and may be left unchecked."""
        sure, unsure = max(_SURE, chance), min(_UNSURE, chance)
        share = (chance - unsure) / (sure - unsure)
        if_sure, if_unsure = (max(self.best, self.ahead(c, onward)) for c in (sure, unsure))
        return share * if_sure + (1 - share) * if_unsure
