"""What typical replies would take with given passes. No draft in use has a say in it."""

from collections.abc import Mapping
from statistics import geometric_mean
from typing import NamedTuple

Costs = Mapping[int, float]  # the seconds of a pass, for each width that may be used


class TypicalReply(NamedTuple):
    acceptance: float  # of each draft token
    drafting: float  # the time of one, in plain passes

    def seconds(self, costs: Costs, plain_pass: float) -> float:
        """For each token, at the best width."""
        return min(
            (cost + (width - 1) * self.drafting * plain_pass)
            / sum(self.acceptance**place for place in range(width))
            for width, cost in costs.items()
        )


PLAIN, WITH_HEAD, QUOTING = TypicalReply(0, 0), TypicalReply(0.75, 0.1), TypicalReply(0.9, 0)


def padded(costs: Costs, width: int) -> Costs:
    return dict.fromkeys(range(1, width + 1), costs[width])


def mixed_seconds(costs: Costs, plain_pass: float) -> float:
    """For each token. The mean is geometric, so that the fast replies count as much."""
    return geometric_mean(reply.seconds(costs, plain_pass) for reply in (PLAIN, WITH_HEAD, QUOTING))


def share_lost(costs: Costs, otherwise: Costs) -> float:
    """Of a reply's time, with a head or with no draft, whichever is more."""
    return max(
        1 - reply.seconds(otherwise, otherwise[1]) / reply.seconds(costs, otherwise[1])
        for reply in (PLAIN, WITH_HEAD)
    )
