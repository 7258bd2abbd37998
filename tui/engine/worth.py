"""What a round is worth: its expected tokens, less its time at the going rate of tokens a second.

Making that as large as possible in every round makes the rate itself as large as possible.
"""

from tui.engine.costs import CostCurve

_MARGIN = 0.03  # tokens that guessing must be expected to gain, as cover for errors in the costs
_SURE, _UNSURE = 0.95, 0.35  # a draft's answers fall roughly into these two camps


class Worth:
    """The value of checking the guesses made so far, over checking none."""

    def __init__(
        self,
        costs: CostCurve,
        rate: float,
        snapshot_seconds: float | None,
        pending: int,
        counts: list[int],
    ) -> None:
        self.counts = counts
        self.best = 0.0
        self._a_second = rate / costs(1)
        fixed = (snapshot_seconds or 0.0) - costs(pending)
        self._prices = {n: self.price(costs(pending + n) + fixed) + _MARGIN for n in counts}
        # After a miss, a target that can't rewind reads the round's good tokens a second time.
        a_token = (costs(pending + counts[-1]) - costs(pending)) / counts[-1]
        self._reread = 0.0 if snapshot_seconds is None else self.price(max(a_token, 0.0))
        self._pending = pending
        self._made, self._survival, self._tokens = 0, 1.0, 0.0

    def price(self, seconds: float) -> float:
        return seconds * self._a_second

    def _value(self, count: int, survival: float, tokens: float) -> float:
        reread = (1 - survival) * self._pending + tokens - survival * count
        return tokens - self._prices[count] - self._reread * reread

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
        """`ahead` for a draft. Its answer comes with a confidence, and may be left unchecked."""
        sure, unsure = max(_SURE, chance), min(_UNSURE, chance)
        share = (chance - unsure) / (sure - unsure)
        if_sure, if_unsure = (max(self.best, self.ahead(c, onward)) for c in (sure, unsure))
        return share * if_sure + (1 - share) * if_unsure
