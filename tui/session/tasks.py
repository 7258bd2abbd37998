"""How a session's parts wait for other threads, and tell the front end what has happened.

A session's state belongs to one event loop. Other threads reach it through `SessionTasks.call`.
"""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from tui.base.errors import Cancelled, DeckError
from tui.engine.events import Failed, Finished, Notice, Progress
from tui.engine.jobs import Job
from tui.session.events import Changed, Event
from tui.session.snapshot import Snapshot

_log = logging.getLogger("draftdeck.session")
_Result = TypeVar("_Result")

# Drawing takes CPU time from the model's threads, so the frame rate doesn't follow the token rate.
FRAME_SECONDS = 0.125
# With no idle core, each frame stalls all of the model's threads. Frames are then spaced so that
# drawing takes this share of the time, within these limits.
_SATURATED_SHARE = 0.02
_SATURATED_FRAME_SECONDS = (1 / 3, 1 / 2)
_COALESCE_SECONDS = 0.003  # so that a command and its immediate result share one frame


def frame_pause(cost: float, cpu_saturated: bool) -> float:
    """Seconds until the next frame, after one that took `cost` seconds of CPU time."""
    shortest, longest = _SATURATED_FRAME_SECONDS
    return min(max(cost / _SATURATED_SHARE, shortest), longest) if cpu_saturated else FRAME_SECONDS


class SessionTasks:
    def __init__(self, listen: Callable[[Event], None], snapshot: Callable[[], Snapshot]) -> None:
        self.emit = listen
        self.progress: dict[str, Progress] = {}
        self.cpu_saturated = False  # every core is busy
        self._snapshot = snapshot
        self._loop: asyncio.AbstractEventLoop | None = None
        self._running: set[asyncio.Task[Any]] = set()
        self._publishing = False
        self._frame_due = False
        self._animating = False
        self._cpu_at_last_frame = 0.0

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()

    def close(self) -> None:
        self._loop = None
        for task in self._running:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                task.cancel()

    def call(self, function: Callable[..., object], *arguments: object) -> None:
        """From any thread: run a function on the loop, unless the session is over."""
        if loop := self._loop:
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(function, *arguments)

    def changed(self) -> None:
        """From any thread: publish a snapshot. Changes made close together share one."""
        if (loop := self._loop) and not self._publishing:
            self._publishing = True
            self.call(loop.call_later, _COALESCE_SECONDS, self._publish)

    def _publish(self) -> None:
        self._publishing = False
        if self._loop:
            self.emit(Changed(self._snapshot()))

    def next_frame(self) -> None:
        """Like `changed`, but limited to the frame rate, for state that changes very often."""
        self._frame_due = True
        if self._loop and not self._animating:
            self._animating = True
            self.call(self._frame)

    def _frame(self) -> None:
        if not self._frame_due:
            self._animating = False
        # Check again, since another thread may have asked for a frame just as the timer stopped.
        if self._frame_due and self._loop:
            self._frame_due, self._animating = False, True
            before, self._cpu_at_last_frame = self._cpu_at_last_frame, time.thread_time()
            pause = frame_pause(self._cpu_at_last_frame - before, self.cpu_saturated)
            self._loop.call_later(pause, self._frame)
            self._publish()

    def tell(self, text: str) -> None:
        self.emit(Notice(text, "information"))

    def report(self, event: Progress | Finished) -> None:
        if isinstance(event, Progress):
            self.progress[event.what] = event
            self.next_frame()
        else:
            self.progress.pop(event.what, None)
            self.changed()
        self.emit(event)

    def fail(self, error: BaseException) -> None:
        if not isinstance(error, DeckError | Cancelled):
            _log.error("something failed", exc_info=error)
        if not isinstance(error, Cancelled):
            self.emit(Failed(error))

    def spawn(self, steps: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        """Start a task. Its failure is reported to the front end, whether or not it is awaited."""
        task = asyncio.create_task(steps)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)
        self.changed()

    async def finished(self) -> None:
        """Wait until every spawned task has ended."""
        while self._running:
            await asyncio.wait(self._running)

    async def result(self, job: Job[_Result]) -> _Result:
        """Await a job. Cancelling the calling task cancels the job, and waits for it to end."""
        outcome = asyncio.wrap_future(job.future)
        try:
            await asyncio.wait([outcome])
        except asyncio.CancelledError:
            job.cancel()
            outcome.add_done_callback(lambda done: done.exception())  # or asyncio would log it too
            self.report_failure_of(job)
            await asyncio.wait([outcome])
            raise
        return outcome.result()

    def report_failure_of(self, job: Job[Any]) -> None:
        """Report the job's failure, if any. Use this when nothing awaits the job."""

        def ended(future: Future[Any]) -> None:
            if error := future.exception():
                self.call(self.fail, error)

        job.future.add_done_callback(ended)


def background(function: Callable[[], _Result]) -> asyncio.Future[_Result]:
    """Like `asyncio.to_thread`, but a download or a disk that hangs can't hold up the exit."""
    return asyncio.wrap_future(start_thread(function))


def start_thread(function: Callable[[], _Result]) -> Future[_Result]:
    """`background`, for a result that another thread waits for."""
    job: Job[_Result] = Job()
    threading.Thread(
        target=job.run, args=(lambda _: function(),), name="background", daemon=True
    ).start()
    return job.future


class LatestTask:
    """One task at a time: a new one cancels the others, and starts when they have ended."""

    def __init__(self, tasks: SessionTasks, ended: Callable[[], None] = lambda: None) -> None:
        self._tasks = tasks
        self._on_end = ended
        self._unfinished: list[asyncio.Task[Any]] = []

    @property
    def busy(self) -> bool:
        return bool(self._unfinished)

    def run(self, steps: Callable[[], Coroutine[Any, Any, _Result]]) -> asyncio.Task[_Result]:
        earlier = set(self._unfinished)

        async def after_the_others() -> _Result:
            if earlier:
                await asyncio.wait(earlier)
            return await steps()

        self.cancel()
        task = self._tasks.spawn(after_the_others())
        self._unfinished.append(task)
        task.add_done_callback(self._ended)
        self._tasks.changed()
        return task

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._unfinished.remove(task)
        if not self._unfinished:
            self._on_end()
            self._tasks.changed()

    def cancel(self) -> None:
        for task in self._unfinished:
            if not task.cancelling():
                task.cancel()

    async def stopped(self) -> None:
        self.cancel()
        if self._unfinished:
            await asyncio.wait(self._unfinished)

    async def finished(self) -> None:
        while self._unfinished:
            await asyncio.wait(self._unfinished)
