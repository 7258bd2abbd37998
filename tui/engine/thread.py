"""The engine's thread and its queue of jobs."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from tui.base.errors import Cancelled
from tui.engine.embeddings import Embedding, Embeddings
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


Begin = Callable[[Engine], tuple[Request, Listener]]

MAIN = "main"  # the key of the engine that has the user's own pair


class _Turn(Enum):
    """When a job may run, if its engine has requests in progress."""

    BETWEEN_ROUNDS = auto()  # at once
    REQUEST = auto()  # at once, unless an exclusive job is ahead of it
    EXCLUSIVE = auto()  # when they have ended


@dataclass(frozen=True, eq=False)
class _QueuedJob:
    run: Callable[[Engine], None]
    turn: _Turn
    engine: str = MAIN


def _running(job: Job[_Result], work: EngineWork[_Result]) -> Callable[[Engine], None]:
    return lambda engine: job.run(functools.partial(work, engine))


class EngineThread:
    """Any thread may call these methods, and only `close` blocks.

    An `Engine` holds a target and its drafts, and only a job can reach it. A server may have more
    engines than the main one, each under a key. They take turns, step by step.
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
        self.other_pairings: dict[str, Pairing] = {}  # by key, for the engines that have a target
        self._engines: dict[str, Engine] = {}
        self._embeddings = Embeddings()
        self.hardware = Hardware(KernelChoice(paths.kernel_speeds))
        self._emit = emit
        self._loader = Loader(self.hardware, emit)
        self._cache_folder = paths.cache
        self._prompt_cache = prompt_cache or PromptCache()
        self._probes_when_idle = probe_when_idle
        self._idle_probe: Job[None] | None = None
        self._idle_work: tuple[Job[None], EngineWork[None]] | None = None
        self._running_idle_job: Job[None] | None = None
        self._queue: deque[_QueuedJob] = deque()
        self._unfinished: set[Job[Any]] = set()
        self._closing = False
        self._changed = threading.Condition()
        self._preloader = ThreadPoolExecutor(1, "draft-loader")
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def submit(
        self, work: EngineWork[_Result], between_rounds: bool = False, engine: str = MAIN
    ) -> Job[_Result]:
        """Jobs run in order, but a `between_rounds` job needn't wait for any reply to end."""
        job: Job[_Result] = self._new_job()
        turn = _Turn.BETWEEN_ROUNDS if between_rounds else _Turn.EXCLUSIVE
        self._enqueue(job, _QueuedJob(_running(job, work), turn, engine))
        return job

    def generate(self, request: Request, listen: Listener) -> Job[Reply]:
        return self.start(lambda _: (request, listen))

    def start(self, begin: Begin, engine: str = MAIN) -> Job[Reply]:
        """`generate`, for a request that depends on the model that is loaded by then."""
        job: Job[Reply] = self._new_job()

        def run(chosen: Engine) -> None:
            try:
                chosen.start(*begin(chosen), job.token, job.future)
            except BaseException as error:
                job.future.set_exception(error)

        self._enqueue(job, _QueuedJob(run, _Turn.REQUEST, engine))
        return job

    def embed_some(
        self, model: ModelInfo, texts: Sequence[str], first: int, threads: int | None
    ) -> Job[list[Embedding]]:
        embed = functools.partial(self._embeddings.embed_some, model, texts, first, threads)
        return self.submit(lambda engine, cancel: embed(), between_rounds=True)

    def _enqueue(self, job: Job[Any], queued: _QueuedJob) -> None:
        with self._changed:
            if self._closing:  # the thread may have ended, and whoever waits would wait for ever
                job.future.set_exception(Cancelled())
                return
            self._queue.append(queued)
            if self._idle_probe:
                self._idle_probe.cancel()  # the probe resumes when the engine is next idle
            if queued.turn is not _Turn.BETWEEN_ROUNDS:
                self._cancel_idle_work()
            self._changed.notify()

    def when_idle(self, work: EngineWork[None]) -> Job[None]:
        """A job that runs only while no other waits. Any other cancels it at once.

        It must let the `between_rounds` jobs run. A later job of this kind cancels it
        only there, so that no pass is lost.
        """
        job: Job[None] = self._new_job()
        with self._changed:
            self._drop_idle_work()
            self._idle_work = job, work
            if self._closing:
                self._cancel_idle_work()
            if self._idle_probe:
                self._idle_probe.cancel()
            self._changed.notify()
        return job

    def _drop_idle_work(self) -> None:
        if waiting := self._idle_work:
            self._idle_work = None
            waiting[0].future.set_exception(Cancelled())

    def _cancel_idle_work(self) -> None:
        self._drop_idle_work()
        if self._running_idle_job:
            self._running_idle_job.cancel()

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

    def _publish_other(self, key: str, pairing: Pairing) -> None:
        others = self.other_pairings | {key: pairing}  # a new dict, as other threads read it
        self.other_pairings = {key: other for key, other in others.items() if other.target}

    def _engine(self, key: str) -> Engine:
        if key not in self._engines:
            is_main, cache = key == MAIN, self._prompt_cache
            self._engines[key] = Engine(
                self._loader,
                self._cache_folder,
                cache if is_main else cache.for_another_model(),
                self._emit,
                self._publish if is_main else functools.partial(self._publish_other, key),
                self._run_between_rounds,
            )
        return self._engines[key]

    def _run(self) -> None:
        while self._wait_for_work():
            for _ in range(len(self._queue)):  # no more than these, or jobs could starve the steps
                if queued := self._take_job():
                    queued.run(self._engine(queued.engine))
            for key, engine in list(self._engines.items()):
                if engine.is_busy:
                    self._step(engine)
                elif key != MAIN and engine.pairing.target is None:
                    self._engines.pop(key).close()
        for engine in self._engines.values():
            engine.close()
        self._embeddings.close()

    def _step(self, engine: Engine) -> None:
        try:
            engine.step()
        except Exception as error:  # no single request's, so that all of them must end
            engine.fail_requests(error)

    def _wait_for_work(self) -> bool:
        """Runs the idle jobs meanwhile. False once the thread is to end."""
        while True:
            with self._changed:
                self._idle_probe = self._running_idle_job = None
                if self._queue or any(engine.is_busy for engine in self._engines.values()):
                    return True
                if self._closing:
                    return False
                if (idle := self._take_idle_job()) is None:
                    self._changed.wait()
                    continue
            idle(self._engine(MAIN))

    def _take_idle_job(self) -> Callable[[Engine], None] | None:
        if waiting := self._idle_work:
            self._idle_work, self._running_idle_job = None, waiting[0]
            return _running(*waiting)
        if self._probes_when_idle and self._engine(MAIN).needs_probe:
            self._idle_probe = self._new_job()
            self._idle_probe.future.add_done_callback(self._report_failure)
            return _running(self._idle_probe, Engine.probe_quietly)
        return None

    def _take_job(self) -> _QueuedJob | None:
        """The first job that may run now."""
        blocked: set[str] = set()
        with self._changed:
            for queued in self._queue:
                if queued.turn is _Turn.EXCLUSIVE and self._engine(queued.engine).is_busy:
                    blocked.add(queued.engine)
                elif queued.turn is _Turn.BETWEEN_ROUNDS or queued.engine not in blocked:
                    self._queue.remove(queued)
                    return queued
        return None

    def _run_between_rounds(self) -> None:
        """For a read-ahead, which is one long job."""
        with self._changed:
            due = [queued for queued in self._queue if queued.turn is _Turn.BETWEEN_ROUNDS]
            for queued in due:
                self._queue.remove(queued)
            if self._idle_work and self._running_idle_job:
                self._running_idle_job.cancel()
        for queued in due:
            queued.run(self._engine(queued.engine))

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
