"""Finds the best draft with a race: a benchmark of each draft against plain decoding."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from tui.base.errors import DeckError
from tui.bench import results, suite
from tui.bench.race import RaceConfig, Timing, race
from tui.engine.draft import Draft, size_of
from tui.engine.engine import Engine
from tui.engine.request import Trials
from tui.message.stats import Stats
from tui.session.events import ReplyTimed
from tui.session.models.library import Library
from tui.session.snapshot import Race, Snapshot
from tui.session.tasks import LatestTask, SessionTasks
from tui.store.state import StateFile

TOKENS = 64
# Short replies are noisy, so a race lasts until it reaches one of these.
_MIN_RUNS, _MIN_SECONDS = 5, 10
MAX_RUNS, _MAX_SECONDS = 12, 60  # the limits for a race with no clear winner


class Racing:
    def __init__(
        self,
        tasks: SessionTasks,
        engine: Engine,
        state: StateFile,
        library: Library,
        snapshot: Callable[[], Snapshot],
        failed: Callable[[Draft, str], None],
    ) -> None:
        self.race: Race | None = None
        self._tasks = tasks
        self._engine = engine
        self._state = state
        self._library = library
        self._snapshot = snapshot
        self._failed = failed
        self._running = LatestTask(tasks)

    @property
    def is_running(self) -> bool:
        return self._running.busy

    def workloads(self) -> dict[str, list[suite.Case]]:
        return suite.workloads([message.turn for message in self._snapshot().chat.messages])

    def find_best(self, workload: str = "") -> asyncio.Task[Race]:
        """Race every draft that is no larger than the target, until one leads or time is up."""
        now = self._snapshot()
        if now.writing or now.preparing or now.target is None:
            raise DeckError("The model is busy. Race when it has finished, or stop it first.")
        known = self.workloads()
        workload = workload or next(iter(known))
        if workload not in known:
            raise DeckError(f"There is no workload {workload}. There are: {', '.join(known)}.")
        drafts = [d for d in now.library.worth_trying if size_of(d) <= now.target.size_bytes]
        settings = now.requested.settings
        short = structs.replace(settings.sampling, max_tokens=TOKENS)
        config = RaceConfig(
            known[workload],
            sorted(drafts, key=size_of),
            structs.replace(settings, sampling=short),
            MAX_RUNS,
            cold=False,
        )
        return self.run(Race(workload, config), is_decided)

    def run(
        self, start: Race, may_end: Callable[[Race, float], bool] = lambda race, seconds: False
    ) -> asyncio.Task[Race]:
        """Run a race, and store each draft's measured speed-up."""
        config = start.config

        def show(now: Race) -> None:
            if self.race and self.race.config is config:
                self.race = now
                self._tasks.next_frame()

        def measure(trials: Trials) -> Race:
            now, started = start, time.monotonic()

            def live(draft: Draft, stats: Stats) -> None:
                self._tasks.call(show, replace(now, live=(draft, stats)))

            def decided() -> bool:
                return may_end(now, time.monotonic() - started)

            for event in race(trials, config, live, decided):
                now = now.after(event)
                if isinstance(event, Timing):
                    self._tasks.call(self._tasks.emit, ReplyTimed(event))
                else:
                    self._tasks.call(self._failed, event.draft, event.reason)
            results.store(self._state, trials.target, now.timings)
            return replace(now, finished=True)

        async def follow() -> Race:
            finished = await self._tasks.result(self._engine.race(measure))
            show(finished)
            self._library.update_verdicts(self._snapshot().target)
            return finished

        self.race = start
        return self._running.run(follow)

    def stop(self) -> None:
        self.race = None
        self._running.cancel()
        self._tasks.changed()


def is_decided(race: Race, seconds: float) -> bool:
    runs, outcome = len(race.timings) // race.replies_per_run, race.outcome
    if runs < _MIN_RUNS and seconds < _MIN_SECONDS:
        return False
    return outcome is None or outcome.is_clear or seconds > _MAX_SECONDS
