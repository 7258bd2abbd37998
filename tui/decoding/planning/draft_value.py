"""The objective that the planner maximises in each round.

With m pending tokens, and draft tokens whose acceptance probabilities are p_1, p_2, ..., verifying
the first n has the value

    value(n) = sum over i <= n of p_1 * ... * p_i  -  rate * (c(m + n) - c(m) + d(n))

The sum is the expected number of accepted tokens, c(w) is the time of the target's pass over w
tokens, d(n) the time of drafting, and `rate` the recent tokens a second. Maximising that in every
round maximises the rate itself (Dinkelbach's method). Time that is already spent is the same for
every n, so d counts only the drafting that is still to do.
"""

from typing import NamedTuple

from tui.decoding.costs import CostCurve, SharedCosts

# A neural drafter's proposals fall roughly into two groups, with these acceptance probabilities.
_CONFIDENT, _UNSURE = 0.95, 0.35
_NEGLIGIBLE = 0.02  # the search ends where the draft is this unlikely to be accepted so far


class SnapshotCost(NamedTuple):
    """What the target pays for a pass of more than `rollback_depth` + 1 tokens."""

    seconds: float
    rollback_depth: int


class Continuation(NamedTuple):
    """A way to go on drafting after the next draft token."""

    probability: float  # of acceptance, for each further token
    price: float = 0.0  # of one call of the drafter, in tokens
    block: int = 1  # tokens that a call gives
    prepaid: int = 0  # further tokens that come from a block that is paid for already


class DraftValue:
    """The value of verifying the draft so far, over verifying none. Values are in tokens."""

    def __init__(
        self,
        costs: CostCurve | SharedCosts,
        rate: float,
        margin: float,
        snapshot: SnapshotCost | None,
        pending: int,
        lengths: list[int],
    ) -> None:
        """`rate` is in tokens for each plain pass, and `lengths` are the n to choose from.

        Any draft at all must be expected to gain `margin` tokens.
        """
        self.lengths = lengths
        self.best = 0.0
        self._tokens_per_second = rate / costs(1)
        plain, *wider = costs.estimates([pending + length for length in (0, *lengths)])
        self._prices = {
            length: self.price(seconds - plain) + margin
            for length, seconds in zip(lengths, wider, strict=True)
        }
        # After a rejection, a target that restores a snapshot runs the accepted tokens again.
        self._rerun_prices = dict.fromkeys(lengths, 0.0)
        for length in lengths:
            if snapshot and pending + length > snapshot.rollback_depth + 1:
                self._prices[length] += self.price(snapshot.seconds)
                self._rerun_prices[length] = self.price(max(wider[-1] - plain, 0) / lengths[-1])
        self._pending = pending
        self._length = 0
        self._all_accepted = 1.0  # the probability that the whole draft so far is accepted
        self._expected = 0.0  # accepted tokens

    def price(self, seconds: float) -> float:
        """The tokens that decoding would give in this time."""
        return seconds * self._tokens_per_second

    def _value(self, length: int, all_accepted: float, expected: float) -> float:
        rerun = (1 - all_accepted) * self._pending + expected - all_accepted * length
        return expected - self._prices[length] - self._rerun_prices[length] * rerun

    def add(self, probability: float) -> bool:
        """Add a draft token. True if verifying up to it is the best choice so far."""
        self._length += 1
        self._all_accepted *= probability
        self._expected += self._all_accepted
        if self._length not in self._prices:
            return False
        value = self._value(self._length, self._all_accepted, self._expected)
        better, self.best = value > self.best, max(value, self.best)
        return better

    def best_after(self, probability: float, continuations: list[Continuation]) -> float:
        """The best value in reach, if the next draft token has this acceptance probability."""
        best = -1e9
        for later, price, block, prepaid in continuations:
            all_accepted, expected, spent = self._all_accepted * probability, self._expected, 0.0
            for length in range(self._length + 1, self.lengths[-1] + 1):
                expected += all_accepted
                if length in self._prices:
                    best = max(best, self._value(length, all_accepted, expected) - spent)
                all_accepted *= later
                if all_accepted < _NEGLIGIBLE:
                    break
                if not prepaid:
                    spent, prepaid = spent + price, block
                prepaid -= 1
        return best

    def best_after_neural(self, probability: float, continuations: list[Continuation]) -> float:
        """`best_after`, for a neural proposal that is yet to be made.

        It will come with a confidence, and an unsure one need not be verified.
        """
        high, low = max(_CONFIDENT, probability), min(_UNSURE, probability)
        share = (probability - low) / (high - low)
        if_high, if_low = (max(self.best, self.best_after(p, continuations)) for p in (high, low))
        return share * if_high + (1 - share) * if_low
