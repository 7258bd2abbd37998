"""The HTTP routes, and the sending of a reply."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tui.base import text
from tui.base.errors import DeckError
from tui.config.settings import MAX_MESSAGE_BYTES
from tui.decoding.events import Round
from tui.server import requests
from tui.server.errors import HttpError, as_http_error, error_body, error_response
from tui.server.responses import CompletionResponse
from tui.session.session import Session

_EVENT_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


async def _body(request: Request) -> bytes:
    too_large = HttpError(
        f"The body is larger than the limit of {text.size(MAX_MESSAGE_BYTES)}.", 413
    )
    if int(request.headers.get("content-length", 0)) > MAX_MESSAGE_BYTES:
        raise too_large
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > MAX_MESSAGE_BYTES:
            raise too_large
    return bytes(data)


class _ReplyResponse(Response):
    """Sends a reply, and cancels it if the client disconnects, which frees the engine.

    The HTTP status is sent with the first token, since building the prompt may still fail.
    """

    def __init__(
        self,
        request: requests.CompletionRequest,
        response: CompletionResponse,
        rounds: AsyncGenerator[Round, None],
    ) -> None:
        self._request, self._response, self._rounds = request, response, rounds
        self._streaming = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        writing = asyncio.create_task(self._write(scope, receive, send))
        disconnect = asyncio.ensure_future(receive())  # after the body, only a disconnect comes
        try:
            await asyncio.wait([writing, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            disconnect.cancel()
            writing.cancel()
            await asyncio.wait([writing, disconnect])
        if not writing.cancelled():
            writing.result()  # raises if even sending the error failed, for uvicorn to log

    async def _event(self, send: Send, data: bytes, more: bool = True) -> None:
        if not self._streaming:
            self._streaming = True
            await send({"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM})
        await send(
            {"type": "http.response.body", "body": b"data: %b\n\n" % data, "more_body": more}
        )

    async def _write(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._write_reply(scope, receive, send)
        except Exception as error:
            if self._streaming:
                await self._event(
                    send, msgspec.json.encode(error_body(as_http_error(error))), False
                )
            else:
                await error_response(error)(scope, receive, send)

    async def _write_reply(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, response = self._request, self._response
        async with contextlib.aclosing(self._rounds) as rounds:
            async for event in rounds:
                if (chunk := response.add(event)) and request.stream:
                    await self._event(send, msgspec.json.encode(chunk))
        if not request.stream:
            await JSONResponse(response.whole())(scope, receive, send)
            return
        for chunk in response.last_chunks(request.stream_usage):
            await self._event(send, msgspec.json.encode(chunk))
        await self._event(send, b"[DONE]", more=False)


def application(session: Session) -> Starlette:
    def model_object() -> dict[str, object]:
        target = session.target()
        created = target.modified // 10**9
        return {"id": target.name, "object": "model", "created": created, "owned_by": "draftdeck"}

    async def health(_: Request) -> Response:
        session.requests.require_model()
        return JSONResponse({"status": "ok"})

    async def models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [model_object()]})

    async def model(request: Request) -> Response:
        if request.path_params["name"] != session.target().name:
            raise HttpError("That model is not loaded.", 404, code="model_not_found")
        return JSONResponse(model_object())

    async def complete(request: Request) -> Response:
        chat = "/chat/" in request.url.path
        body = await _body(request)
        parsed = await asyncio.to_thread(requests.read, body, chat)  # a schema may take long
        rounds = session.requests.generate(parsed.prompt, parsed.settings)
        return _ReplyResponse(parsed, CompletionResponse(session.target().name, chat), rounds)

    async def failed(_: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            error = HttpError(f"{error.detail}.", error.status_code)
        return error_response(
            HttpError("The client has disconnected.")
            if isinstance(error, ClientDisconnect)
            else error
        )

    routes = [
        Route("/health", health),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        *(
            Route(f"/v1/{path}", complete, methods=["POST"])
            for path in ("chat/completions", "completions")
        ),
    ]
    handled = (HTTPException, DeckError, ClientDisconnect, Exception)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(handled, failed))
