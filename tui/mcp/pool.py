"""The connections to MCP servers, on a thread and an event loop of their own.

There a server's traffic can't stall the screen, and they can be closed after the app's loop ends.
"""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from tui.mcp.variables import Resolved
from tui.prompt.tools.toolset import Tool

if TYPE_CHECKING:
    from tui.mcp.connection import Connection
    from tui.mcp.results import CallOutcome

_Result = TypeVar("_Result")
_CLOSE_SECONDS = 1.0  # a server that takes longer is ended by its supervisor


class ConnectionPool:
    """Cancelling one of these coroutines cancels its request."""

    def __init__(self, on_change: Callable[[str, list[Tool]], None] = lambda *_: None) -> None:
        """`on_change` gets a server's name and its new tools, on the pool's thread."""
        self._on_change = on_change
        self._connections: dict[str, Connection] = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run_loop, name="mcp", daemon=True).start()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # which closes the loop properly
            self._loop.run_forever()

    async def _on_loop(self, steps: Coroutine[Any, Any, _Result]) -> _Result:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(steps, self._loop))

    def _connection(self, name: str, server: Resolved) -> "Connection":
        from tui.mcp.connection import Connection

        if name not in self._connections:
            on_change = functools.partial(self._on_change, name)
            self._connections[name] = Connection(name, server, on_change)
        return self._connections[name]

    async def list_tools(self, name: str, server: Resolved) -> list[Tool]:
        async def steps() -> list[Tool]:
            return await self._connection(name, server).list_tools()

        return await self._on_loop(steps())

    async def call(
        self, name: str, server: Resolved, tool: str, arguments: dict[str, Any]
    ) -> "CallOutcome":
        async def steps() -> "CallOutcome":
            return await self._connection(name, server).call(tool, arguments)

        return await self._on_loop(steps())

    def disconnect(self, name: str) -> None:
        asyncio.run_coroutine_threadsafe(self._close([name]), self._loop)

    async def _close(self, names: list[str] | None = None) -> None:
        closing = [self._connections.pop(name, None) for name in names or [*self._connections]]
        await asyncio.gather(*(connection.close() for connection in closing if connection))

    def close(self) -> None:
        closed = asyncio.run_coroutine_threadsafe(self._close(), self._loop)
        closed.add_done_callback(lambda _: self._loop.call_soon_threadsafe(self._loop.stop))
        with contextlib.suppress(TimeoutError):
            closed.result(_CLOSE_SECONDS)
