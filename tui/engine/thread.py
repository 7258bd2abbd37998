"""The engine's thread: it runs every model's passes, and short jobs between them."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from tui.base.errors import Cancelled
from tui.engine.core import Core
from tui.engine.events import Event, Failed
from tui.engine.jobs import CancelToken, Job

_Result = TypeVar("_Result")


class When(Enum):
    """When a job may run, if its model has sequences."""

    BETWEEN_STEPS = auto()  # at once
    IN_ORDER = auto()  # at once, unless an exclusive job is ahead of it
    EXCLUSIVE = auto()  # when they have ended


class _Queued(NamedTuple):
    run: Callable[[], None]
    when: When
    key: str


class EngineThread:
    """Any thread may call it, and only `close` blocks. Models take turns, step by step."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.cores: dict[str, Core] = {}  # by the registry's key. Only a job may change it.
        self.passes = self.sequences_in_passes = 0
        self._emit = emit
        self._queue: deque[_Queued] = deque()
        self._unfinished: set[Job[Any]] = set()
        self._idle_job: Job[None] | None = None
        self._works_when_idle = True
        self._closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        return any(core.is_busy for core in list(self.cores.values()))

    def new_job(self, token: CancelToken | None = None) -> Job[Any]:
        """One that `cancel_all` reaches. The caller must take its result, or a failure is lost."""
        job: Job[Any] = Job(token)
        with self._changed:
            self._unfinished.add(job)
        job.future.add_done_callback(lambda _: self._forget(job))
        return job

    def _forget(self, job: Job[Any]) -> None:
        with self._changed:
            self._unfinished.discard(job)

    def start_on(
        self, other: ThreadPoolExecutor, work: Callable[[CancelToken], _Result]
    ) -> Job[_Result]:
        """A job for another thread, which may wait for jobs of this one."""
        job: Job[_Result] = self.new_job()
        try:
            other.submit(job.run, work)
        except RuntimeError:  # it has been shut down
            job.future.set_exception(Cancelled())
        return job

    def submit(
        self,
        work: Callable[[CancelToken], _Result],
        when: When = When.BETWEEN_STEPS,
        key: str = "",
        token: CancelToken | None = None,
    ) -> Job[_Result]:
        job: Job[_Result] = self.new_job(token)
        with self._changed:
            if self._closing:  # the thread may have ended, and whoever waits would wait for ever
                job.future.set_exception(Cancelled())
                return job
            self._queue.append(_Queued(lambda: job.run(work), when, key))
            if self._idle_job:
                self._idle_job.cancel()  # it resumes when the thread is next idle
            self._changed.notify()
        return job

    def _run(self) -> None:
        while self._wait_for_work():
            for _ in range(len(self._queue)):  # no more than these, or jobs could starve the steps
                if queued := self._take_job():
                    queued.run()
            busy = [core for core in self.cores.values() if core.is_busy]
            for core in busy:
                if sequences := core.step(has_company=len(busy) > 1):
                    self.passes += 1
                    self.sequences_in_passes += sequences

    def _wait_for_work(self) -> bool:
        """Does the models' idle work meanwhile. False once the thread is to end."""
        while True:
            with self._changed:
                self._idle_job = None
                if self._queue or self.is_busy:
                    return True
                if self._closing:
                    return False
                core = next((core for core in self.cores.values() if core.idle_work), None)
                if not (core and (work := core.idle_work) and self._works_when_idle):
                    self._changed.wait()
                    continue
                job = self._idle_job = self.new_job()
            job.run(work)
            if (error := job.future.exception()) and not isinstance(error, Cancelled):
                core.probes_when_idle = core.calibrates_when_idle = False  # or it would never stop
                self._emit(Failed(error))

    def _take_job(self) -> _Queued | None:
        """The first job that may run now."""
        blocked: set[str] = set()
        with self._changed:
            for queued in self._queue:
                core = self.cores.get(queued.key)
                if queued.when is When.EXCLUSIVE and core and core.is_busy:
                    blocked.add(queued.key)
                elif queued.when is When.BETWEEN_STEPS or queued.key not in blocked:
                    self._queue.remove(queued)
                    return queued
        return None

    def cancel_all(self) -> None:
        """Cancel every job and stop the idle work. Call this only when the program exits."""
        with self._changed:
            self._works_when_idle = False
            for job in self._unfinished:
                job.cancel()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
