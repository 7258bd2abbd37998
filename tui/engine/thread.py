"""The engine's thread and its queue of jobs."""

import functools
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from tui.base.errors import Cancelled
from tui.engine.engine import Engine
from tui.engine.events import Event, Failed, Pairing
from tui.engine.hardware import Hardware
from tui.engine.jobs import CancelToken, Job
from tui.engine.kernels import KernelChoice
from tui.engine.loading import Loader
from tui.engine.prompt_cache import PromptCache
from tui.engine.request import Listener, Reply, Request
from tui.library.info import ModelInfo
from tui.store.paths import Paths

_Result = TypeVar("_Result")
EngineWork = Callable[[Engine, CancelToken], _Result]


@dataclass(frozen=True, eq=False)
class _QueuedJob:
    job: Job[Any]
    work: EngineWork[Any]
    between_rounds: bool

    def run(self, engine: Engine) -> None:
        self.job.run(functools.partial(self.work, engine))


class EngineThread:
    """Any thread may call these methods, and only `close` blocks.

    The `Engine` holds the models. It is a local variable of the thread, so only a job can reach it.
    The caller must take each job's result, since that is how a failure is reported.
    """

    def __init__(
        self,
        paths: Paths,
        emit: Callable[[Event], None],
        probe_when_idle: bool = False,
        prompt_cache: PromptCache | None = None,
    ) -> None:
        self.pairing = Pairing()
        self.hardware = Hardware(KernelChoice(paths.kernel_speeds))
        self._emit = emit
        self._loader = Loader(self.hardware, emit)
        self._cache_folder = paths.cache
        self._prompt_cache = prompt_cache or PromptCache()
        self._probes_when_idle = probe_when_idle
        self._idle_probe: Job[None] | None = None
        self._idle_work: _QueuedJob | None = None
        self._running_idle_job: Job[None] | None = None
        self._queue: deque[_QueuedJob] = deque()
        self._unfinished: set[Job[Any]] = set()
        self._closing = False
        self._changed = threading.Condition()
        self._preloader = ThreadPoolExecutor(1, "draft-loader")
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def submit(self, work: EngineWork[_Result], between_rounds: bool = False) -> Job[_Result]:
        """Jobs run in order, but a `between_rounds` job needn't wait for a reply to end."""
        job: Job[_Result] = self._new_job()
        with self._changed:
            if self._closing:  # the thread may have ended, and whoever waits would wait for ever
                job.future.set_exception(Cancelled())
                return job
            self._queue.append(_QueuedJob(job, work, between_rounds))
            if self._idle_probe:
                self._idle_probe.cancel()  # the probe resumes when the engine is next idle
            if not between_rounds:
                self._cancel_idle_work()
            self._changed.notify()
        return job

    def when_idle(self, work: EngineWork[None]) -> Job[None]:
        """A job that runs only while no other waits. Any other cancels it at once.

        Like a reply, it must let the `between_rounds` jobs run. A later job of this kind cancels it
        only there, so that no pass is lost.
        """
        job: Job[None] = self._new_job()
        with self._changed:
            self._drop_idle_work()
            self._idle_work = _QueuedJob(job, work, False)
            if self._closing:
                self._cancel_idle_work()
            if self._idle_probe:
                self._idle_probe.cancel()
            self._changed.notify()
        return job

    def _drop_idle_work(self) -> None:
        if waiting := self._idle_work:
            self._idle_work = None
            waiting.job.future.set_exception(Cancelled())

    def _cancel_idle_work(self) -> None:
        self._drop_idle_work()
        if self._running_idle_job:
            self._running_idle_job.cancel()

    def generate(self, request: Request, listen: Listener) -> Job[Reply]:
        return self.submit(lambda engine, cancel: engine.generate(request, listen, cancel))

    def preload(self, draft: ModelInfo) -> Job[None]:
        """Load a draft model on another thread, so a reply can continue. The engine then
        owns it.
        """
        job: Job[None] = self._new_job()
        pairing = self.pairing

        def load(cancel: CancelToken) -> None:
            resident = self._loader.draft(draft, pairing, cancel)
            handover = self.submit(lambda engine, _: engine.add_draft(resident, pairing), True)
            handover.future.add_done_callback(self._report_failure)

        self._preloader.submit(job.run, load)
        return job

    def _new_job(self) -> Job[Any]:
        job: Job[Any] = Job()
        with self._changed:
            if self._closing:
                job.cancel()
            self._unfinished.add(job)
        job.future.add_done_callback(lambda _: self._forget(job))
        return job

    def _forget(self, job: Job[Any]) -> None:
        with self._changed:
            self._unfinished.discard(job)

    def _report_failure(self, future: Future[None]) -> None:
        error = future.exception()
        if error and not isinstance(error, Cancelled):
            self._probes_when_idle = False  # a probe that fails would be retried for ever
            self._emit(Failed(error))

    def _publish(self, pairing: Pairing) -> None:
        if pairing != self.pairing:
            self.pairing = pairing
            self._emit(pairing)

    def _run(self) -> None:
        def between_rounds() -> None:
            with self._changed:
                due = [queued for queued in self._queue if queued.between_rounds]
                for queued in due:
                    self._queue.remove(queued)
                if self._idle_work and self._running_idle_job:
                    self._running_idle_job.cancel()
            for queued in due:
                queued.run(engine)

        engine = Engine(
            self._loader,
            self._cache_folder,
            self._prompt_cache,
            self._emit,
            self._publish,
            between_rounds,
        )
        while queued := self._next_job(engine):
            queued.run(engine)
        engine.close()

    def _next_job(self, engine: Engine) -> _QueuedJob | None:
        with self._changed:
            self._idle_probe = self._running_idle_job = None
            while not self._queue and not self._closing:
                if waiting := self._idle_work:
                    self._idle_work, self._running_idle_job = None, waiting.job
                    return waiting
                if self._probes_when_idle and engine.needs_probe:
                    self._idle_probe = self._new_job()
                    self._idle_probe.future.add_done_callback(self._report_failure)
                    return _QueuedJob(self._idle_probe, Engine.probe_quietly, False)
                self._changed.wait()
            return self._queue.popleft() if self._queue else None

    def cancel_all(self) -> None:
        """Cancel every job and stop probing. Call this only when the program exits."""
        with self._changed:
            self._probes_when_idle = False
            self._cancel_idle_work()
            for job in self._unfinished:
                job.cancel()

    def close(self) -> None:
        """Cancel every job, wait for them and free the models."""
        self.cancel_all()
        self._preloader.shutdown()
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
