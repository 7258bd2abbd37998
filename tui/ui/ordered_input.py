"""Makes keys take effect in the order in which they were typed.

Textual passes a key through the queues of several widgets, and runs its binding last. When keys
arrive in one packet, as they do over SSH, a later letter would overtake Backspace, or miss the
dialog that an earlier key opens. So each key waits here until the previous key has been handled.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from textual import events
from textual._time import get_time
from textual.app import App
from textual.dom import DOMNode
from textual.widgets import TextArea

from tui.ui.questions import Questions

_MAX_PASSES = 8  # each pass lets messages bubble from the focused widget to the app once


class OrderedInput:
    def __init__(
        self,
        app: App[Any],
        deliver: Callable[[events.Event], Awaitable[None]],
        questions: Questions,
    ) -> None:
        self._app = app
        self._deliver = deliver
        self._questions = questions
        self._events: asyncio.Queue[events.Event] = asyncio.Queue()
        self._peeked: events.Event | None = None

    def put(self, event: events.Event) -> None:
        self._events.put_nowait(event)

    async def run(self) -> None:
        typing = False
        while True:
            event, self._peeked = self._peeked or await self._events.get(), None
            # Printable keys for a text box stay in order anyway, so a run of them needn't wait.
            letter = isinstance(event, events.Key) and event.is_printable
            is_plain = letter and not self._questions.is_open
            was_typing, typing = typing, is_plain and isinstance(self._app.focused, TextArea)
            if was_typing and not typing:
                await self._wait_until_handled()
            if not await self._questions.take(event, self._peek):
                await self._deliver(event)
            if not typing:
                await self._wait_until_handled()
            self._events.task_done()

    async def _peek(self, until: float) -> events.Event | None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(until - get_time()):
                self._peeked = await self._events.get()
        return self._peeked

    async def drained(self) -> None:
        await self._events.join()

    def _bubble_path(self) -> list[DOMNode]:
        return (self._app.focused or self._app.screen).ancestors_with_self

    async def _wait_until_handled(self) -> None:
        for _ in range(_MAX_PASSES):
            path = self._bubble_path()
            for node in path:
                await _wait_for_queue(node)
            if path == self._bubble_path() and not any(node.message_queue_size for node in path):
                return


async def _wait_for_queue(node: DOMNode) -> None:
    """Wait until the node has handled the messages already in its queue, or is removed."""
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(reached.set_result, None):
        ends = [reached, node._task] if node._task else [reached]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
