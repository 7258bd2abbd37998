"""From a race's timings to speed-ups, and to a winner if there is one."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tui.bench.race import Timing
from tui.engine.draft import OFF, Draft
from tui.message.stats import Stats

_MIN_LEAD = 0.01
# A few timings can agree by chance, so their variance is pooled with this prior.
_PRIOR_STD, _PRIOR_DEGREES = 0.16, 4
# Student's t at 0.5%, by degrees of freedom. It is strict since a race is judged after every run.
_CRITICAL = {4: 4.6, 5: 4.03, 6: 3.71, 8: 3.36, 10: 3.17, 15: 2.95, 30: 2.75, 120: 2.62}


@dataclass(frozen=True)
class Score:
    """One draft on one workload, or on all."""

    tokens_per_second: float
    speedup: float
    acceptance: float | None
    seconds_to_first_token: float
    first_token_ratio: float
    same_text: bool


def score(timings: Sequence[Timing], draft: Draft, workload: str | None = None) -> Score | None:
    """Medians over the runs, then the geometric mean over the prompts.

    A speed-up compares timings of the same run, which the machine's drift affects alike.
    """
    plain = {(timing.case, timing.run): timing for timing in timings if timing.draft == OFF}
    by_case: dict[int, list[tuple[Timing, Timing]]] = {}
    for timing in timings:
        base = plain.get((timing.case, timing.run))
        timed = base and base.stats.tokens_per_second and timing.stats.tokens_per_second
        if base and timed and timing.draft == draft and workload in (None, timing.workload):
            by_case.setdefault(timing.case, []).append((timing, base))
    if not by_case:
        return None

    def typical(measure: Callable[[Stats, Stats], float]) -> float:
        return statistics.geometric_mean(
            statistics.median(measure(timing.stats, base.stats) for timing, base in pairs)
            for pairs in by_case.values()
        )

    pairs = [pair for some in by_case.values() for pair in some]
    drafted = sum(timing.stats.drafted for timing, _ in pairs)
    return Score(
        typical(lambda own, _: own.tokens_per_second),
        typical(lambda own, base: own.tokens_per_second / base.tokens_per_second),
        sum(timing.stats.accepted for timing, _ in pairs) / drafted if drafted else None,
        typical(lambda own, _: own.seconds_to_first_token),
        typical(lambda own, base: own.seconds_to_first_token / base.seconds_to_first_token),
        all(timing.tokens == base.tokens for timing, base in pairs),
    )


@dataclass(frozen=True)
class Outcome:
    tied: tuple[Draft, ...]  # the fastest and those not significantly slower, smallest first
    choice: Draft  # the smallest that is within one standard error of the fastest
    speedup: float  # the choice's

    @property
    def is_clear(self) -> bool:
        return len(self.tied) == 1


def outcome(timings: Sequence[Timing], drafts: Sequence[Draft]) -> Outcome | None:
    """`drafts` is ordered from smallest to largest. None if no reply could be timed."""
    speedups = {draft: result.speedup for draft in drafts if (result := score(timings, draft))}
    if not speedups:
        return None
    fastest = max(speedups, key=speedups.__getitem__)
    leads = {draft: _paired_t_test(timings, fastest, draft) for draft in speedups}
    tied = tuple(draft for draft, (t, critical) in leads.items() if t <= critical)
    choice = next(draft for draft, (t, _) in leads.items() if t <= 1)
    return Outcome(tied, choice, speedups[choice])


def _paired_t_test(timings: Sequence[Timing], first: Draft, second: Draft) -> tuple[float, float]:
    """A paired t-test on the logarithms of their speeds: its statistic, and the critical value."""

    def speeds(draft: Draft) -> dict[tuple[int, int], float]:
        timed = (
            timing for timing in timings if timing.draft == draft and timing.stats.tokens_per_second
        )
        return {
            (timing.case, timing.run): math.log(timing.stats.tokens_per_second) for timing in timed
        }

    first_speeds, second_speeds = speeds(first), speeds(second)
    leads = [first_speeds[key] - second_speeds[key] for key in first_speeds if key in second_speeds]
    if not leads:
        return 0, math.inf
    mean, degrees = statistics.fmean(leads), len(leads) - 1 + _PRIOR_DEGREES
    squares = sum((lead - mean) ** 2 for lead in leads) + _PRIOR_DEGREES * _PRIOR_STD**2
    critical = float(np.interp(degrees, list(_CRITICAL), list(_CRITICAL.values())))
    return (mean - _MIN_LEAD) / math.sqrt(squares / degrees / len(leads)), critical
