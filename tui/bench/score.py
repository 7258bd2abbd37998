"""From a race's laps to speed-ups, and to a winner if there is one."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tui.bench.race import Lap
from tui.engine.draft import OFF, Draft
from tui.message.stats import Stats

_LEAST_LEAD = 0.01
# A few laps can agree by luck, so their scatter is pooled with this much of a usual one.
_USUAL_SCATTER, _USUAL_WEIGHT = 0.16, 4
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


def score(laps: Sequence[Lap], draft: Draft, workload: str | None = None) -> Score | None:
    """Medians over the runs, then the geometric mean over the prompts.

    A speed-up compares laps of the same run, which the machine's drift affects alike.
    """
    plain = {(lap.case, lap.run): lap for lap in laps if lap.draft == OFF}
    by_case: dict[int, list[tuple[Lap, Lap]]] = {}
    for lap in laps:
        base = plain.get((lap.case, lap.run))
        timed = base and base.stats.tokens_per_second and lap.stats.tokens_per_second
        if base and timed and lap.draft == draft and workload in (None, lap.workload):
            by_case.setdefault(lap.case, []).append((lap, base))
    if not by_case:
        return None

    def typical(measure: Callable[[Stats, Stats], float]) -> float:
        return statistics.geometric_mean(
            statistics.median(measure(lap.stats, base.stats) for lap, base in pairs)
            for pairs in by_case.values()
        )

    pairs = [pair for some in by_case.values() for pair in some]
    drafted = sum(lap.stats.drafted for lap, _ in pairs)
    return Score(
        typical(lambda own, _: own.tokens_per_second),
        typical(lambda own, base: own.tokens_per_second / base.tokens_per_second),
        sum(lap.stats.accepted for lap, _ in pairs) / drafted if drafted else None,
        typical(lambda own, _: own.seconds_to_first_token),
        typical(lambda own, base: own.seconds_to_first_token / base.seconds_to_first_token),
        all(lap.tokens == base.tokens for lap, base in pairs),
    )


@dataclass(frozen=True)
class Outcome:
    level: tuple[Draft, ...]  # the fastest and all within its noise, lightest first
    choice: Draft  # the lightest that is within one standard error of the fastest
    speedup: float  # the choice's

    @property
    def is_clear(self) -> bool:
        return len(self.level) == 1


def outcome(laps: Sequence[Lap], drafts: Sequence[Draft]) -> Outcome | None:
    """`drafts` runs from the lightest to the heaviest. None if no reply could be timed."""
    speedups = {draft: result.speedup for draft in drafts if (result := score(laps, draft))}
    if not speedups:
        return None
    fastest = max(speedups, key=speedups.__getitem__)
    leads = {draft: _lead(laps, fastest, draft) for draft in speedups}
    level = tuple(draft for draft, (t, critical) in leads.items() if t <= critical)
    choice = next(draft for draft, (t, _) in leads.items() if t <= 1)
    return Outcome(level, choice, speedups[choice])


def _lead(laps: Sequence[Lap], first: Draft, second: Draft) -> tuple[float, float]:
    """A paired t-test on the logarithms of their speeds: its statistic, and the critical value."""

    def speeds(draft: Draft) -> dict[tuple[int, int], float]:
        timed = (lap for lap in laps if lap.draft == draft and lap.stats.tokens_per_second)
        return {(lap.case, lap.run): math.log(lap.stats.tokens_per_second) for lap in timed}

    ours, theirs = speeds(first), speeds(second)
    leads = [ours[key] - theirs[key] for key in ours if key in theirs]
    if not leads:
        return 0, math.inf
    mean, freedom = statistics.fmean(leads), len(leads) - 1 + _USUAL_WEIGHT
    squares = sum((lead - mean) ** 2 for lead in leads) + _USUAL_WEIGHT * _USUAL_SCATTER**2
    critical = float(np.interp(freedom, list(_CRITICAL), list(_CRITICAL.values())))
    return (mean - _LEAST_LEAD) / math.sqrt(squares / freedom / len(leads)), critical
