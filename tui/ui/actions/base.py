"""What every group of actions has at hand."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

from tui.errors import DeckError
from tui.library.info import ModelInfo

if TYPE_CHECKING:
    from tui.ui.app import DeckApp

_Result = TypeVar("_Result")


async def background(work: Callable[[], _Result]) -> _Result:
    """Like `asyncio.to_thread`, but a download or a disk that hangs can't hold up the exit."""
    future: Future[_Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            with contextlib.suppress(RuntimeError):  # the app has closed
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

    threading.Thread(target=run, name="background", daemon=True).start()
    return await asyncio.wrap_future(future)


class Actions:
    def __init__(self, app: "DeckApp") -> None:
        self.app = app
        self.workspace = app.workspace
        self.home = app.workspace.home
        self.runner = app.workspace.runner
        self.conversation = app.workspace.conversation

    def target(self) -> ModelInfo:
        if self.workspace.target is None:
            raise DeckError(
                f"No model is loaded. {self.app.keys.hint('library')} opens the library."
            )
        return self.workspace.target
