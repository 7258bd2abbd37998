"""Runs the server on the session's event loop."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

import uvicorn

from tui.base.errors import DeckError, os_reason
from tui.server.guard import Access, guarded, is_loopback
from tui.server.model_routes import ModelRoutes
from tui.server.monitoring import log_prefills
from tui.server.request_log import RequestLog
from tui.server.routes import application
from tui.server.sleeping import sleep_when_idle
from tui.session.models.pool import Naming
from tui.session.session import Session


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers, since the front end handles signals."""
        yield


def bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=128)
    except (OSError, TypeError) as error:
        reason = os_reason(error).partition(" (while")[0] if isinstance(error, OSError) else error
        raise DeckError(f"Can't listen on {host}, port {port}: {reason}.") from None
    # Connections inherit this. Without it, a short body waits 40 ms for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Running(NamedTuple):
    address: str
    task: asyncio.Task[None]
    about: ModelRoutes
    log: Callable[[str], None]


@contextlib.asynccontextmanager
async def listening(
    session: Session,
    listener: socket.socket,
    access: Access,
    say: Callable[[str], None],
    naming: Naming | None = None,
) -> AsyncIterator[Running]:
    """With no `naming` it is an agent's own server, which may run beside others."""
    host, port = listener.getsockname()[:2]
    address = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"
    stopping, about = asyncio.Event(), ModelRoutes(session)
    app = RequestLog(guarded(application(session, about, stopping), access, is_loopback(host)), say)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        interface="asgi3",
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    server = _Server(config)
    with listener, session.requests.served_at(address, naming):
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield Running(address, task, about, app.write)
        finally:
            stopping.set()
            server.should_exit = True
            await task


async def serve(
    session: Session,
    listener: socket.socket,
    access: Access,
    ready: Callable[[str], None],
    say: Callable[[str], None] = lambda line: None,
    naming: Naming | None = None,
    idle_seconds: float = -1,
) -> None:
    """Serve until cancelled. `ready` is called with the address, and `say` with the log's lines.

    With `idle_seconds` above 0, a model that is unused for so long is unloaded.
    """
    async with listening(session, listener, access, say, naming or Naming()) as server:
        watching = [asyncio.create_task(log_prefills(session.requests, server.log))]
        if idle_seconds > 0:
            sleeping = sleep_when_idle(session, server.about, idle_seconds, server.log)
            watching.append(asyncio.create_task(sleeping))
        try:
            ready(server.address)
            await asyncio.shield(server.task)
        finally:
            for task in watching:
                task.cancel()
