"""Sharing the width of one pass between the drafts of several sequences.

A draft token adds a token to its reply with the probability that it and all before it are accepted.
So each further place goes to the token for which that is highest, and the pass is as wide as
maximises the objective of `draft_value.py`, summed over the sequences.
"""

import itertools
import operator
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tui.decoding.costs import CostCurve


class Bid(NamedTuple):
    probabilities: Sequence[float]  # of acceptance, for each token of a sequence's draft
    rate: float  # the sequence's recent tokens in the time of one pass without drafts
    is_fixed: bool = False  # its draft is verified whatever that costs


def allocate(bids: Sequence[Bid], costs: CostCurve, max_places: int) -> list[int]:
    """How many tokens of each draft to verify. Each sequence has one more place, for itself."""
    places = sorted(
        (not bid.is_fixed, -gain, depth, index)
        for index, bid in enumerate(bids)
        for depth, gain in enumerate(itertools.accumulate(bid.probabilities, operator.mul))
    )[:max_places]
    seconds = costs.estimates(list(range(len(bids), len(bids) + len(places) + 1)))
    tokens_per_second = sum(bid.rate for bid in bids) / costs(len(bids))
    gains = [0.0, *itertools.accumulate(-gain for _, gain, _, _ in places)]
    fixed = sum(not is_optional for is_optional, *_ in places)
    best = max(range(fixed, len(gains)), key=lambda n: gains[n] - tokens_per_second * seconds[n])
    lengths = Counter(index for *_, index in places[:best])
    return [lengths[index] for index in range(len(bids))]


def allocate_equally(bids: Sequence[Bid], costs: CostCurve, max_places: int) -> list[int]:
    """`allocate`, where every sequence must get as many places. A shorter draft is filled up."""
    count = len(bids)
    longest = min(max(len(bid.probabilities) for bid in bids), max_places // count)
    chains = (itertools.accumulate(bid.probabilities[:longest], operator.mul) for bid in bids)
    gains = [0.0, *itertools.accumulate(map(sum, itertools.zip_longest(*chains, fillvalue=0.0)))]
    seconds = costs.estimates([count * (1 + length) for length in range(longest + 1)])
    tokens_per_second = sum(bid.rate for bid in bids) / costs(count)
    lengths = [longest] if any(bid.is_fixed for bid in bids) else range(longest + 1)
    return [max(lengths, key=lambda n: gains[n] - tokens_per_second * seconds[n])] * count
