"""Keys take effect in the order that they were typed.

Textual passes a key along the queues of several widgets, and runs its binding last. When keys come
in one packet, as they do over SSH, a later letter would overtake Backspace, or miss the dialog that
an earlier key opens. So each key waits here until the one before it has been dealt with.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from textual import events
from textual.app import App
from textual.dom import DOMNode
from textual.widgets import TextArea

_MOST_PASSES = 8  # each lets messages climb from the focus to the app once


class OrderedInput:
    def __init__(self, app: App[Any], deliver: Callable[[events.Event], Awaitable[None]]) -> None:
        self._app = app
        self._deliver = deliver
        self._events: asyncio.Queue[events.Event] = asyncio.Queue()

    def put(self, event: events.Event) -> None:
        self._events.put_nowait(event)

    async def run(self) -> None:
        typing = False
        while True:
            event = await self._events.get()
            # Letters for a text box keep their order by themselves, so a run of them needn't wait.
            letter = isinstance(event, events.Key) and event.is_printable
            was_typing, typing = typing, letter and isinstance(self._app.focused, TextArea)
            if was_typing and not typing:
                await self._dealt_with()
            await self._deliver(event)
            if not typing:
                await self._dealt_with()
            self._events.task_done()

    async def drained(self) -> None:
        await self._events.join()

    def _route(self) -> list[DOMNode]:
        return (self._app.focused or self._app.screen).ancestors_with_self

    async def _dealt_with(self) -> None:
        for _ in range(_MOST_PASSES):
            route = self._route()
            for node in route:
                await _caught_up(node)
            if route == self._route() and not any(node.message_queue_size for node in route):
                return


async def _caught_up(node: DOMNode) -> None:
    """Until the node has handled the messages that it has now, or is removed."""
    reached = asyncio.get_running_loop().create_future()
    if node.call_later(reached.set_result, None):
        ends = [reached, node._task] if node._task else [reached]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
