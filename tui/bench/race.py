"""Timing drafts against plain decoding, on the same prompts and in turns."""

import statistics
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tui.bench.suite import Case
from tui.engine.events import Reading, Round, Stats
from tui.errors import Cancelled
from tui.runner.events import Draft, draft_key
from tui.runner.reply import Request, write_reply
from tui.runner.runner import Runner
from tui.settings import OFF, Settings

_SEED = 1


@dataclass(frozen=True)
class Lap:
    draft: Draft
    case: int
    workload: str
    run: int
    stats: Stats
    tokens: tuple[int, ...]


def race(
    runner: Runner,
    cases: Sequence[Case],
    drafts: Sequence[Draft],
    settings: Settings,
    runs: int = 1,
    cold: bool = True,
    live: Callable[[Draft, Stats], None] = lambda draft, stats: None,
) -> Generator[Lap, None, None]:
    """On the engine's thread. Without `cold`, the target reads each prompt only once."""
    target, load = runner.calibrate(), runner.load_settings
    runner.probe()
    if settings.sampling.seed < 0:
        settings = replace(settings, sampling=replace(settings.sampling, seed=_SEED))
    target.remember()
    try:
        for run in range(runs):
            for index, case in enumerate(cases):
                asked = replace(settings, system=case.system or settings.system)
                prompt = runner.prompt(Request(case.turns, asked))
                turn = (run + index) % len(drafts)  # nobody always goes first
                for draft in (*drafts[turn:], *drafts[:turn]):
                    if not isinstance(draft, str):
                        runner.drafts.load(draft, target, load, lambda: not runner.stopping())
                    resident = runner.drafts.shelf.take_up(draft_key(draft))
                    runner.drafts.make_room(target, load, draft)
                    target.start_trial(resident, draft != OFF, settings.speculation)
                    if cold:
                        target.decoder.forget()

                    def listen(event: Reading | Round, draft: Draft = draft) -> None:
                        if isinstance(event, Round):
                            live(draft, event.stats)

                    reply = write_reply(target, prompt, asked, listen, runner.stopping)
                    if failure := target.planner.take_failure():
                        raise failure
                    if reply.stats.stop_reason == "cancelled":
                        raise Cancelled
                    yield Lap(draft, index, case.workload, run, reply.stats, tuple(reply.tokens))
    finally:
        runner.drafts.unsettle()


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
        if result and (best is None or result.speedup > 1.02 * best[1].speedup):
            best = draft, result
    return best
