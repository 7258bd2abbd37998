"""Timing drafts against plain decoding, on the same prompts and in turns."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tui.base.errors import Cancelled, DeckError, explain
from tui.bench.suite import Case
from tui.config.settings import Settings
from tui.decoding.events import Round
from tui.engine.draft import Draft
from tui.engine.engine import Engine
from tui.engine.jobs import CancelToken
from tui.engine.request import Reply, ReplyEvent, Request, Trial, seeded
from tui.message.stats import Stats

_SEED = 1


@dataclass(frozen=True)
class Lap:
    draft: Draft
    case: int
    workload: str
    run: int
    stats: Stats
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class Dropout:
    """A draft that failed, and runs no further lap."""

    draft: Draft
    reason: str


@dataclass(frozen=True)
class Course:
    cases: Sequence[Case]
    drafts: Sequence[Draft]
    settings: Settings
    runs: int = 1
    cold: bool = True  # if not, the target reads each prompt only once


def race(
    engine: Engine,
    course: Course,
    cancel: CancelToken,
    live: Callable[[Draft, Stats], None] = lambda draft, stats: None,
    decided: Callable[[], bool] = lambda: False,
) -> Generator[Lap | Dropout, None, None]:
    """`decided` is asked after each run, and may end the race early."""
    settings, drafts = seeded(course.settings, _SEED), list(course.drafts)

    def run_lap(draft: Draft, case: Case) -> Reply | Dropout:
        def listen(event: ReplyEvent) -> None:
            if isinstance(event, Round):
                live(draft, event.stats)

        try:
            trial = Trial(trial_setup(draft, settings.speculation), course.cold)
        except (DeckError, MemoryError) as error:
            return Dropout(draft, explain(error))
        asked = replace(settings, system=case.system or settings.system)
        reply = engine.generate(Request(case.turns, asked, trial=trial), listen, cancel)
        if reply.stats.stop_reason == "cancelled":
            raise Cancelled
        return Dropout(draft, explain(reply.draft_failure)) if reply.draft_failure else reply

    with engine.trials(cancel) as trial_setup:
        for run in range(course.runs):
            for index, case in enumerate(course.cases):
                first = (run + index) % max(len(drafts), 1)  # so that no draft always goes first
                for draft in drafts[first:] + drafts[:first]:
                    done = run_lap(draft, case)
                    if isinstance(done, Dropout):
                        drafts.remove(draft)
                        yield done
                    else:
                        yield Lap(draft, index, case.workload, run, done.stats, tuple(done.tokens))
            if decided():
                return
