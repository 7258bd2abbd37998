"""Timing drafts against plain decoding, on the same prompts and in turns."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tui.base.errors import Cancelled, DeckError, explain
from tui.bench.suite import Case
from tui.config.settings import Settings
from tui.decoding.events import PrefillProgress, Round
from tui.engine.draft import Draft
from tui.engine.engine import Engine
from tui.engine.jobs import CancelToken
from tui.engine.request import Reply, Request, seeded, write_reply
from tui.message.stats import Stats
from tui.prompt.builder import Prompt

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

    def lap(draft: Draft, prompt: Prompt, asked: Settings) -> Reply | Dropout:
        def listen(event: PrefillProgress | Round) -> None:
            if isinstance(event, Round):
                live(draft, event.stats)

        try:
            start_trial(draft, settings.speculation)
        except Cancelled:
            raise
        except (DeckError, MemoryError) as error:
            return Dropout(draft, explain(error))
        if course.cold:
            engine.target.decoder.forget()
        reply = write_reply(engine.target, prompt, asked, listen, cancel)
        if reply.stats.stop_reason == "cancelled":
            raise Cancelled
        failure = engine.target.planner.take_failure()
        return Dropout(draft, explain(failure)) if failure else reply

    with engine.trials(cancel) as start_trial:
        for run in range(course.runs):
            for index, case in enumerate(course.cases):
                asked = replace(settings, system=case.system or settings.system)
                prompt = engine.prompt(Request(case.turns, asked))
                turn = (run + index) % max(len(drafts), 1)  # nobody always goes first
                for draft in drafts[turn:] + drafts[:turn]:
                    done = lap(draft, prompt, asked)
                    if isinstance(done, Dropout):
                        drafts.remove(draft)
                        yield done
                    else:
                        yield Lap(draft, index, case.workload, run, done.stats, tuple(done.tokens))
            if decided():
                return
