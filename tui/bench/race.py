"""Timing drafts against plain decoding, on the same prompts and in turns."""

import itertools
import statistics
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tui.bench.suite import Case
from tui.engine.events import Reading, Round
from tui.errors import Cancelled
from tui.runner.draft import OFF, Draft
from tui.runner.engine import Engine
from tui.runner.jobs import CancelToken
from tui.runner.reply import Request, seeded, write_reply
from tui.settings import Settings
from tui.stats import Stats

_SEED = 1
_CLEAR_WIN = 1.02


@dataclass(frozen=True)
class Lap:
    draft: Draft
    case: int
    workload: str
    run: int
    stats: Stats
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class Course:
    cases: Sequence[Case]
    drafts: Sequence[Draft]
    settings: Settings
    runs: int = 1
    cold: bool = True  # if not, the target reads each prompt only once

    @property
    def laps_a_run(self) -> int:
        return len(self.cases) * len(self.drafts)


def race(
    engine: Engine,
    course: Course,
    cancel: CancelToken,
    live: Callable[[Draft, Stats], None] = lambda draft, stats: None,
) -> Generator[Lap, None, None]:
    settings, drafts = seeded(course.settings, _SEED), course.drafts
    with engine.trials(cancel) as start_trial:
        target = engine.target
        for run, (index, case) in itertools.product(range(course.runs), enumerate(course.cases)):
            asked = replace(settings, system=case.system or settings.system)
            prompt = engine.prompt(Request(case.turns, asked))
            turn = (run + index) % len(drafts)  # nobody always goes first
            for draft in (*drafts[turn:], *drafts[:turn]):
                start_trial(draft, settings.speculation)
                if course.cold:
                    target.decoder.forget()

                def listen(event: Reading | Round, draft: Draft = draft) -> None:
                    if isinstance(event, Round):
                        live(draft, event.stats)

                reply = write_reply(target, prompt, asked, listen, cancel)
                if failure := target.planner.take_failure():
                    raise failure
                if reply.stats.stop_reason == "cancelled":
                    raise Cancelled
                yield Lap(draft, index, case.workload, run, reply.stats, tuple(reply.tokens))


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


def winner(laps: Sequence[Lap], drafts: Sequence[Draft]) -> tuple[Draft, Score] | None:
    """`drafts` runs from the lightest to the heaviest, which has to win by more than the noise."""
    best: tuple[Draft, Score] | None = None
    for draft in drafts:
        result = score(laps, draft)
        if result and (best is None or result.speedup > _CLEAR_WIN * best[1].speedup):
            best = draft, result
    return best
