"""A job for another thread, which can be cancelled without affecting other jobs."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Generic, TypeVar

from tui.base.errors import Cancelled
from tui.engine.events import Event, Finished, Progress

_Result = TypeVar("_Result")
Interrupt = Callable[[bool], None]


class CancelToken:
    def __init__(self) -> None:
        self._cancelled = False
        self._interrupts: list[Interrupt] = []
        self._lock = threading.Lock()

    def cancel(self) -> None:
        """Any thread may call this."""
        with self._lock:
            self._cancelled = True
            for interrupt in self._interrupts:
                interrupt(True)

    def is_cancelled(self) -> bool:
        return self._cancelled

    def check(self) -> None:
        if self._cancelled:
            raise Cancelled

    @contextlib.contextmanager
    def interrupting(self, interrupt: Interrupt) -> Iterator[None]:
        """Within the block, cancelling also calls `interrupt`, which aborts a forward pass."""
        with self._lock:
            self._interrupts.append(interrupt)
            interrupt(self._cancelled)
        try:
            yield
        finally:
            with self._lock:
                self._interrupts.remove(interrupt)
                interrupt(False)


class Job(Generic[_Result]):
    def __init__(self, token: CancelToken | None = None) -> None:
        """A job that is a part of another has that one's token."""
        self.token = token or CancelToken()
        self.future: Future[_Result] = Future()
        self.future.set_running_or_notify_cancel()  # so that only the token can cancel it

    def cancel(self) -> None:
        self.token.cancel()

    def result(self, timeout: float | None = None) -> _Result:
        return self.future.result(timeout)

    def run(self, work: Callable[[CancelToken], _Result]) -> None:
        try:
            result = work(self.token)
        except BaseException as error:
            self.future.set_exception(error)
        else:
            self.future.set_result(result)


@contextlib.contextmanager
def reporting(what: str, emit: Callable[[Event], None]) -> Iterator[Callable[[float], None]]:
    """Yields a function that reports the fraction done, and emits `Finished` at the end."""
    emit(Progress(what, 0.0))
    try:
        yield lambda fraction: emit(Progress(what, fraction))
    finally:
        emit(Finished(what))
