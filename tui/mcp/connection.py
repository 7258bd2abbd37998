"""One MCP server, through the official client. Importing this module takes about a second."""

import asyncio
import base64
import contextlib
import json
import os
import shutil
import sys
import tempfile
from typing import Any, NamedTuple

import httpx2
import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from tui.base import files, text
from tui.base.child_process import last_line
from tui.base.errors import DeckError
from tui.mcp import supervisor
from tui.mcp.declarations import Server, expand
from tui.message import images, parts
from tui.message.parts import UNNAMED_IMAGE, Image
from tui.prompt.tools.toolset import Tool

_MIN_START_SECONDS = 30
_MAX_PAGES = 50  # of the list of tools
_MAX_IMAGES = 16  # of one result
_UNCERTAIN = "The call may have taken effect, and was not repeated."


class CallOutcome(NamedTuple):
    text: str
    failed: bool
    images: tuple[Image, ...] = ()


class Connection:
    """It connects when it is first needed, and again after the server has hung or died."""

    def __init__(self, name: str, server: Server) -> None:
        self._name = name
        self._server = server
        self._stderr = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._client: mcp.Client | None = None
        self._holder: asyncio.Task[None] | None = None

    async def list_tools(self) -> list[Tool]:
        client, tools, cursor = await self._connected(), [], None
        try:
            async with asyncio.timeout(self._server.timeout_seconds):
                for _ in range(_MAX_PAGES):
                    page = await client.list_tools(cursor=cursor)
                    tools += page.tools
                    if not (cursor := page.next_cursor):
                        break
        except Exception as error:
            raise DeckError(f"{self._name} didn't list its tools: {self._reason(error)}.") from None
        return [Tool(tool.name, tool.description or "", tool.input_schema) for tool in tools]

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallOutcome:
        """The request is sent at most once. Every failure is an outcome that says so."""
        try:
            client = await self._connected()
        except DeckError as error:
            return CallOutcome(f"{error} The call didn't run.", True)
        try:
            async with asyncio.timeout(self._server.timeout_seconds):
                result = await client.call_tool(tool, arguments)
        except Exception as error:
            # No error proves that the tool didn't run: a gateway may have lost its answer, and a
            # server may have rejected its output.
            is_lost = isinstance(error, ConnectionClosedError | SessionNotFoundError)
            if is_lost or not isinstance(error, MCPError):
                self._disconnect()
            failure = f"The server {self._name} failed: {self._reason(error)}."
            return CallOutcome(f"{_UNCERTAIN} {failure}", True)  # in this order it survives a cut
        return await asyncio.to_thread(_outcome, result)

    async def _connected(self) -> mcp.Client:
        if self._client is None:
            started: asyncio.Future[mcp.Client] = asyncio.get_running_loop().create_future()
            self._holder = asyncio.create_task(self._hold(started))
            try:
                async with asyncio.timeout(max(self._server.timeout_seconds, _MIN_START_SECONDS)):
                    self._client = await started
            except Exception as error:
                reason = self._reason(error)
                raise DeckError(f"The server {self._name} didn't start: {reason}.") from None
            finally:
                if self._client is None:
                    self._disconnect()
        return self._client

    async def _hold(self, started: asyncio.Future[mcp.Client]) -> None:
        """The client must be entered and left in one task, which lasts until it is cancelled."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                client = mcp.Client(await self._transport(stack))
                started.set_result(await stack.enter_async_context(client))
                await asyncio.Event().wait()
        except Exception as error:
            if not started.done():
                started.set_exception(error)
        finally:
            if self._holder is asyncio.current_task():
                self._client = None

    async def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        server = self._server
        if server.command:
            return stdio_client(_supervised(server), self._stderr)
        url, headers = expand(server.url), {k: expand(v) for k, v in server.headers.items()}
        if server.type == "sse":
            return sse_client(url, headers, sse_read_timeout=float("inf"))
        http = httpx2.AsyncClient(headers=headers, timeout=None)  # each call has its own limit
        await stack.enter_async_context(http)
        return streamable_http_client(url, http_client=http, keep_open_on_network_error=True)

    def _reason(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return "it gave no answer in time"
        if isinstance(error, ConnectionClosedError) and self._server.command:
            last_words = last_line(self._stderr)
            return f"it exited ({last_words})" if last_words else "it exited"
        cause = error.__cause__ or error
        # The messages of these two quote the URL or a header, which may hold a key.
        if isinstance(cause, httpx2.HTTPStatusError):
            return f"it answered with HTTP status {cause.response.status_code}"
        if isinstance(cause, httpx2.LocalProtocolError):
            return "one of its headers is not valid"
        return text.wellformed(str(cause) or type(cause).__name__).rstrip(".")[:300]

    def _disconnect(self) -> None:
        if self._holder:
            self._holder.cancel()
        self._client = None

    async def close(self) -> None:
        self._disconnect()
        if self._holder:
            await asyncio.wait([self._holder])
        self._stderr.close()


def _supervised(server: Server) -> StdioServerParameters:
    """The client passes on only a few harmless variables, such as PATH and HOME, beside `env`."""
    env = {name: expand(value) for name, value in server.env.items()}
    folder = files.expand(expand(server.cwd or "."))
    command = os.path.expanduser(expand(server.command))  # noqa: PTH111
    if not folder.is_dir():
        raise DeckError(f"there is no folder {folder}")
    if not shutil.which(
        folder.absolute() / command if "/" in command else command, path=env.get("PATH")
    ):
        raise DeckError(f"there is no program {command}")
    if libraries := os.environ.get(supervisor.LIBRARY_PATH):  # Python may not start without it
        own = env.get(supervisor.LIBRARY_PATH, "")
        env |= {supervisor.LIBRARY_PATH: libraries, supervisor.SERVER_LIBRARY_PATH: own}
    arguments = [supervisor.__file__, str(os.getpid()), command, *map(expand, server.args)]
    return StdioServerParameters(
        command=sys.executable, args=["-I", "-S", *arguments], env=env, cwd=folder
    )


def _outcome(result: types.CallToolResult) -> CallOutcome:
    texts, pictures = list[str](), list[Image]()
    if not result.content and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    for block in result.content:
        content = _content(block, has_room=len(pictures) < _MAX_IMAGES)
        if isinstance(content, Image):
            pictures.append(content)
        else:
            texts.append(content)
    return CallOutcome(text.wellformed("\n".join(texts)), result.is_error, tuple(pictures))


def _content(block: types.ContentBlock, has_room: bool) -> str | Image:
    match block:
        case types.TextContent(text=words):
            return words
        case types.EmbeddedResource(resource=types.TextResourceContents(text=words)):
            return words
        case types.ResourceLink(uri=uri):
            return str(uri)
        case types.ImageContent(data=data):
            return _image(data, has_room)
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=data) as resource) if (
            resource.mime_type or ""
        ).startswith("image/"):
            return _image(data, has_room)
    return parts.left_out(block.type, "Only text and images can be shown.")


def _image(encoded: str, has_room: bool) -> str | Image:
    if not has_room:
        return parts.left_out("image", f"A result may have up to {_MAX_IMAGES}.")
    try:
        return images.from_bytes(UNNAMED_IMAGE, base64.b64decode(encoded))
    except (images.BadImage, ValueError) as error:
        return parts.left_out("image", str(error))
