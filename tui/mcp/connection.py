"""One MCP server, through the official client. Importing this module takes about a second."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx2
import mcp
from mcp import types
from mcp.client import MCPMessage, NotificationFilter
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from tui import __version__
from tui.base.errors import DeckError
from tui.mcp import results, supervisor
from tui.mcp.declarations import Server, ServerFailed
from tui.mcp.failures import Evidence, innermost
from tui.mcp.results import CallOutcome
from tui.mcp.variables import Resolved
from tui.prompt.tools.toolset import Tool

_MIN_START_SECONDS = 30
_ASIDE_SECONDS = 5  # that a call waits for a ping before it, or for a new list of tools after it
_RELIST_SECONDS = 1  # between two lists that no call waits for
_MAX_PAGES = 50  # of the list of tools
_OTHER_TRANSPORT = (400, 404, 405, 406)  # how one kind of HTTP server answers the other's client
_UNCERTAIN = "The call may have taken effect, and was not repeated."


class Connection:
    """It connects when it is first needed, and again after the server has hung or died."""

    def __init__(
        self, name: str, resolved: Resolved, on_change: Callable[[list[Tool]], None]
    ) -> None:
        self._name = name
        self._server = resolved.server
        self._on_change = on_change
        self._evidence = Evidence(resolved)
        self._client: mcp.Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._tools: list[Tool] | None = None
        self._has_changed = asyncio.Event()
        self._listing = asyncio.Lock()

    async def list_tools(self) -> list[Tool]:
        client = await self._connected()
        try:
            async with self._listing:
                self._tools = await self._list(client)
        except Exception as error:
            if client.server_capabilities.tools is None and type(error) is MCPError:
                return []  # it has only resources or prompts
            raise self._failure("didn't list its tools", self._evidence.reason(error)) from None
        return self._tools

    async def _list(self, client: mcp.Client) -> list[Tool]:
        tools, cursor = [], None
        self._has_changed.clear()
        async with asyncio.timeout(self._server.timeout_seconds):
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
        return [Tool(tool.name, tool.description or "", tool.input_schema) for tool in tools]

    async def _follow_change(self, client: mcp.Client) -> None:
        """If the new list can't be had, the old one stays."""
        with contextlib.suppress(Exception):
            async with self._listing:
                if self._has_changed.is_set() and self._tools is not None:
                    before, self._tools = self._tools, await self._list(client)
                    if self._tools != before:
                        self._on_change(self._tools)

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallOutcome:
        """The request is sent at most once. Every failure is an outcome that says so."""
        try:
            await self._drop_forgotten_session()
            client = await self._connected()
        except DeckError as error:
            return CallOutcome(f"{error} The call didn't run.", True)
        try:
            async with asyncio.timeout(self._server.timeout_seconds):
                result = await client.call_tool(tool, arguments)
        except Exception as error:
            # No error proves that the tool didn't run: a gateway may have lost its answer, and a
            # server may have rejected its output.
            if _is_lost(error) or not isinstance(error, MCPError):
                self._disconnect()
            failure = self._failure("failed", self._evidence.reason(error))
            return CallOutcome(f"{_UNCERTAIN} {failure}", True)  # in this order it survives a cut
        with contextlib.suppress(TimeoutError):  # so that the model's next step has any new tools
            await asyncio.wait_for(asyncio.shield(self._follow_change(client)), _ASIDE_SECONDS)
        return await asyncio.to_thread(results.outcome, result)

    async def _drop_forgotten_session(self) -> None:
        """Found out by the call itself, it would cost that call, which is never repeated."""
        client = self._client
        if client and self._server.url and client.session.initialize_result:
            try:
                await asyncio.wait_for(client.session.send_ping(), _ASIDE_SECONDS)
            except Exception as error:
                # Many servers answer 400 where the protocol says 404.
                lacks_ping = isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND
                if _is_lost(error) or (self._evidence.status == 400 and not lacks_ping):
                    self._disconnect()

    async def _connected(self) -> mcp.Client:
        if self._client is None:
            try:
                async with asyncio.timeout(max(self._server.timeout_seconds, _MIN_START_SECONDS)):
                    self._client = await self._connect()
            except TimeoutError as error:
                raise self._failure("didn't start", self._evidence.reason(error)) from None
            finally:
                if self._client is None:
                    self._disconnect()
            self._has_changed.set()  # as far as is known
        return self._client

    async def _connect(self) -> mcp.Client:
        """`initialize` comes first, since some servers exit at anything else. One that refuses it
        may know only the newer protocol, which has none, or only the other HTTP transport.
        """
        is_sse, reason = self._server.type == "sse", ""
        for sse, mode in ((is_sse, "legacy"), (is_sse, "auto"), (not is_sse, "legacy")):
            started: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
            self._evidence.clear()
            self._holder = asyncio.create_task(self._hold(started, sse, mode))
            try:
                return await started
            except Exception as error:
                reason = reason or self._evidence.reason(error)
                status = self._evidence.status_of(error)
                has_refused = not status and type(innermost(error)) is MCPError and mode == "legacy"
                if not (has_refused or status in _OTHER_TRANSPORT):
                    break
        raise self._failure("didn't start", reason)

    async def _hold(self, started: asyncio.Future[mcp.Client], sse: bool, mode: str) -> None:
        """The client must be entered and left in one task, which lasts until it is cancelled."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                client = mcp.Client(
                    await self._transport(stack, sse),
                    mode=mode,
                    client_info=types.Implementation(name="draftdeck", version=__version__),
                    message_handler=self._evidence.note_message,
                    middleware=[results.repairing, NotificationFilter(self._note_notification)],
                    validate_tool_results=False,  # the tool has run, so the model gets its result
                )
                await stack.enter_async_context(client)
                tools = client.server_capabilities.tools
                if tools and tools.list_changed and not client.session.initialize_result:
                    with contextlib.suppress(MCPError):
                        await stack.enter_async_context(client.listen(tools_list_changed=True))
                started.set_result(client)
                while await self._has_changed.wait():
                    await self._follow_change(client)
                    await asyncio.sleep(_RELIST_SECONDS)
        except Exception as error:
            if not started.done():
                started.set_exception(error)
        finally:
            if self._holder is asyncio.current_task():
                self._client = None

    def _note_notification(self, message: MCPMessage[Any]) -> MCPMessage[Any]:
        """Unlike a handler, this runs before any result that follows the notification."""
        if message.method == "notifications/tools/list_changed":
            self._has_changed.set()
        return message

    async def _transport(self, stack: contextlib.AsyncExitStack, sse: bool) -> Any:
        server = self._server
        if server.command:
            return stdio_client(_supervised(server), self._evidence.stderr)
        url, socket = server.url, None
        if (parts := urlsplit(url)).scheme == "unix":  # VS Code's unix:///SOCKET#/PATH
            url, socket = f"http://localhost{parts.fragment}", unquote(parts.path)

        def http(*_: Any, **__: Any) -> httpx2.AsyncClient:
            return httpx2.AsyncClient(
                headers=server.headers,
                timeout=None,  # each call has its own limit
                transport=httpx2.AsyncHTTPTransport(uds=socket) if socket else None,
                event_hooks={"response": [self._evidence.note_response]},
            )

        if sse:
            return sse_client(url, httpx_client_factory=http)
        client = await stack.enter_async_context(http())
        return streamable_http_client(url, http_client=client, keep_open_on_network_error=True)

    def _failure(self, what: str, reason: str) -> ServerFailed:
        return ServerFailed(self._name, what, reason, self._evidence.output)

    def _disconnect(self) -> None:
        if self._holder:
            self._holder.cancel()
        self._client = None

    async def close(self) -> None:
        self._disconnect()
        if self._holder:
            await asyncio.wait([self._holder])
        self._evidence.close()


def _is_lost(error: Exception) -> bool:
    return isinstance(error, ConnectionClosedError | SessionNotFoundError)


def _supervised(server: Server) -> StdioServerParameters:
    """The client passes on only a few harmless variables, such as PATH and HOME, beside `env`."""
    env = dict(server.env)
    if libraries := os.environ.get(supervisor.LIBRARY_PATH):  # Python may not start without it
        own = env.get(supervisor.LIBRARY_PATH, "")
        env |= {supervisor.LIBRARY_PATH: libraries, supervisor.SERVER_LIBRARY_PATH: own}
    arguments = [supervisor.__file__, str(os.getpid()), server.command, *server.args]
    return StdioServerParameters(
        command=sys.executable, args=["-I", "-S", *arguments], env=env, cwd=server.cwd or None
    )
