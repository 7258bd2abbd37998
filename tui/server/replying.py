"""Answering one request for a reply, whole or streamed, in any protocol."""

import asyncio
import contextlib
import dataclasses
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tui.base.errors import Cancelled
from tui.config import layers
from tui.prompt import schema
from tui.prompt.tools.parameters import parameters_of
from tui.server.body import Body
from tui.server.errors import HttpError, as_http_error, as_json, error_response, json_response
from tui.server.protocols.writer import Event, Exchange, Writer
from tui.server.request_log import RequestRecord, record_of
from tui.session.serving import Accepted, ChoiceRound, ClientEvent, ClientRequest
from tui.session.session import Session

HEARTBEAT_SECONDS = 3.0
_EVENT_STREAM = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # for a proxy in front
]
# A schema can take seconds to check. On a thread of their own, they hold up only one another.
_schema_checks = ThreadPoolExecutor(1, "schema-check")


async def _check_schemas(request: ClientRequest) -> None:
    """The results are kept, so that the engine's thread needn't wait for them."""
    answer = layers.flatten(request.settings).get("sampling.json_schema")
    tools = request.options.toolset.callable if request.options.toolset else ()
    cancelled = threading.Event()

    def check() -> None:
        if answer:
            schema.load(answer, cancelled)
        for tool in tools:
            if not cancelled.is_set():
                parameters_of(tool, cancelled)

    try:
        if answer or tools:
            await asyncio.get_running_loop().run_in_executor(_schema_checks, check)
    finally:
        cancelled.set()


def _encoded(event: Event) -> bytes:
    data = event.data if isinstance(event.data, str) else as_json(event.data)
    name = f"event: {event.name}\n" if event.name else ""
    return f"{name}data: {data}\n\n".encode()


class _Stream:
    """It opens with the prefill or a heartbeat, so that a refusal has its own status."""

    def __init__(self, writer: Writer, send: Send) -> None:
        self.is_open = False
        self._writer = writer
        self._send = send

    async def send(self, make: Callable[[], list[Event]], is_last: bool = False) -> None:
        opening = [] if self.is_open else self._writer.start()
        data = b"".join(map(_encoded, opening + make()))
        if not self.is_open:
            self.is_open = True
            await self._send(
                {"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM}
            )
        if data or is_last:
            await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})


class ReplyResponse(Response):
    """A reply is cancelled if its client leaves, and ends in an error if the server stops."""

    def __init__(
        self,
        session: Session,
        read: Callable[[Body], Exchange],
        body: Callable[[], Body],
        stopping: asyncio.Event,
    ) -> None:
        self._session, self._read, self._body, self._stopping = session, read, body, stopping
        self._writer: Writer | None = None
        self._stream: _Stream | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        record = record_of(scope)
        answering = asyncio.create_task(self._answer(scope, receive, send))
        disconnect = asyncio.ensure_future(receive())  # after the body, only a disconnect comes
        tasks = (answering, disconnect, asyncio.create_task(self._stopping.wait()))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        record.stats = [choice.stats for choice in self._writer.choices] if self._writer else ()
        if not answering.cancelled():
            if (error := answering.exception()) is not None:
                await self._fail(as_http_error(error), scope, receive, send)
        elif disconnect in done:
            record.left = True
        else:
            await self._fail(HttpError("The server is stopping.", 503), scope, receive, send)

    async def _fail(self, error: HttpError, scope: Scope, receive: Receive, send: Send) -> None:
        record_of(scope).error = error
        if self._stream and self._stream.is_open and (writer := self._writer):
            await self._stream.send(lambda: writer.failure(error), is_last=True)
        else:
            await error_response(error, scope["path"])(scope, receive, send)

    def _parse(self, record: RequestRecord) -> Exchange:
        body = self._body()
        record.store = body.store
        exchange = self._read(body)
        record.notes = body.notes
        request = dataclasses.replace(exchange.request, model=body.model, store=body.store)
        return exchange._replace(request=request)

    async def _events(self, request: ClientRequest) -> AsyncGenerator[ClientEvent, None]:
        await _check_schemas(request)
        async with contextlib.aclosing(self._session.requests.generate(request)) as events:
            async for event in events:
                yield event

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, writer, is_streamed = await asyncio.to_thread(self._parse, record_of(scope))
        self._writer, writer.model = (
            writer,
            await self._session.requests.models.name_for(request.model),
        )
        stream = self._stream = _Stream(writer, send) if is_streamed else None
        async with contextlib.aclosing(self._events(request)) as events:
            await _relay(events, writer, stream)
        if stream:
            await stream.send(writer.finish, is_last=True)
        else:
            writer.finish()
            await json_response(writer.whole())(scope, receive, send)


async def _relay(
    events: AsyncGenerator[ClientEvent, None], writer: Writer, stream: _Stream | None
) -> None:
    """Give the writer each event. A stream is never silent for longer than a heartbeat."""
    clock = asyncio.get_running_loop().time
    due = clock() + HEARTBEAT_SECONDS
    while not writer.has_enough:
        coming = asyncio.ensure_future(anext(events, None))
        try:
            while stream and not (await asyncio.wait([coming], timeout=max(due - clock(), 0)))[0]:
                await stream.send(writer.heartbeat)
                due = clock() + HEARTBEAT_SECONDS
            event = await coming
        finally:
            coming.cancel()
            await asyncio.wait([coming])
        if event is None:
            return
        if isinstance(event, Accepted):
            if stream and stream.is_open and event.model != writer.model:
                raise Cancelled  # the client has been told the name of the model before
            writer.prompt, writer.model = event
            continue
        new = writer.add(*event) if isinstance(event, ChoiceRound) else []
        if stream and (new or not stream.is_open):
            await stream.send(new.copy)
            due = clock() + HEARTBEAT_SECONDS
