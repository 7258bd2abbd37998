"""The HTTP routes. Each answers with and without the /v1 prefix."""

import asyncio
import functools
from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tui.base import text
from tui.config.settings import MAX_MESSAGE_BYTES
from tui.server import monitoring
from tui.server.body import Body
from tui.server.errors import HttpError, as_http_error, error_response, json_response
from tui.server.model_routes import ModelRoutes
from tui.server.protocols import (
    anthropic_request,
    chat_request,
    completions,
    embeddings,
    infill,
    rerank,
    responses_request,
)
from tui.server.protocols.writer import Exchange
from tui.server.replying import ReplyResponse
from tui.server.request_log import record_of
from tui.session.session import Session

_Endpoint = Callable[[Request], Awaitable[Response]]
_MAX_BYTES_WITH_FILES = 64 << 20
_TAKING_FILES = ("/chat/completions", "/responses", "/messages", "/messages/count_tokens")
_SHORT_BYTES = 32 << 10  # which are parsed sooner than a thread wakes
_PROTOCOLS: dict[str, Callable[[Body], Exchange]] = {
    "/chat/completions": chat_request.read,
    "/completions": completions.read,
    "/responses": responses_request.read,
    "/messages": anthropic_request.read,
    "/infill": infill.read,
}


async def _data(request: Request, may_see: bool) -> bytes:
    takes_files = request.url.path.removeprefix("/v1") in _TAKING_FILES
    limit = _MAX_BYTES_WITH_FILES if takes_files or may_see else MAX_MESSAGE_BYTES
    too_large = HttpError(f"The body is larger than the limit of {text.size(limit)}.", 413)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    data = bytearray()
    async for piece in request.stream():
        data += piece
        if len(data) > limit:
            raise too_large
    return bytes(data)


async def _failed(request: Request, error: BaseException) -> Response:
    refusal = record_of(request.scope).error = as_http_error(error)
    return error_response(refusal, request.scope["path"])


def _answering_failures(endpoint: _Endpoint) -> _Endpoint:
    async def answering(request: Request) -> Response:
        try:
            return await endpoint(request)
        except (asyncio.CancelledError, GeneratorExit, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in a Rust library is no Exception
            return await _failed(request, error)

    return answering


def application(session: Session, about: ModelRoutes, stopping: asyncio.Event) -> Starlette:
    """Once `stopping` is set, every reply ends in an error."""

    async def health(_: Request) -> Response:
        session.requests.require_model()
        return json_response({"status": "ok"})

    async def models(_: Request) -> Response:
        return json_response({"object": "list", "data": await about.models()})

    async def model(request: Request) -> Response:
        named = [one for one in await about.models() if one["id"] == request.path_params["name"]]
        if not named:
            raise HttpError("No model is offered under that name.", 404, code="model_not_found")
        return json_response(named[0])

    async def props(_: Request) -> Response:
        return json_response(await about.props())

    async def parser(request: Request) -> Callable[[], Body]:
        """Parsing takes long enough to need a thread."""
        pool, loop = session.requests.models, asyncio.get_running_loop()
        may_see = pool.pairing.can_see or pool.naming.by_name

        def sees(name: str | None) -> bool:
            return asyncio.run_coroutine_threadsafe(pool.can_see(name), loop).result()

        return functools.partial(Body, await _data(request, may_see), may_see, sees)

    def taking_json(answer: Callable[[Body], Awaitable[object]]) -> _Endpoint:
        async def endpoint(request: Request) -> Response:
            parse = await parser(request)
            is_short = 0 < int(request.headers.get("content-length", 0)) <= _SHORT_BYTES
            body = parse() if is_short else await asyncio.to_thread(parse)
            record_of(request.scope).store = body.store
            return json_response(await answer(body))

        return endpoint

    def replying(read: Callable[[Body], Exchange]) -> _Endpoint:
        async def endpoint(request: Request) -> Response:
            return ReplyResponse(session, read, await parser(request), stopping)

        return endpoint

    reranking = taking_json(functools.partial(rerank.answer, session.requests))
    gets: dict[str, _Endpoint] = {
        "/health": health,
        "/models": models,
        "/models/{name:path}": model,
        "/props": props,
        "/metrics": functools.partial(monitoring.metrics, session.requests),
        "/slots": functools.partial(monitoring.slots, session.requests),
    }
    posts = {
        **{path: replying(read) for path, read in _PROTOCOLS.items()},
        "/messages/count_tokens": taking_json(about.count_tokens),
        "/embeddings": taking_json(functools.partial(embeddings.answer, session.requests)),
        "/rerank": reranking,
        "/reranking": reranking,
        "/tokenize": taking_json(about.tokenize),
        "/detokenize": taking_json(about.detokenize),
    }
    routes = [
        Route(prefix + path, _answering_failures(endpoint), methods=[method])
        for method, endpoints in (("GET", gets), ("POST", posts))
        for path, endpoint in endpoints.items()
        for prefix in ("/v1", "")
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _failed})
