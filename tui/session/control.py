"""The instance's end of the control socket."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Literal
from urllib.parse import urlsplit

import psutil

from tui.engine.loan import Borrow
from tui.instances import channel
from tui.instances.messages import Describe, Description
from tui.instances.peer import Peer
from tui.instances.sockets import Listening
from tui.session.lending import lend
from tui.session.session import Session

Handler = Callable[[Any, Peer], Awaitable[None]]


class Control:
    """A connection goes to the handler of its first message's type, and ends with that."""

    def __init__(self, session: Session, command: Literal["app", "serve"]) -> None:
        self._session = session
        self._command = command
        self.handlers: dict[type, Handler] = {
            Describe: self._describe,
            Borrow: functools.partial(lend, session),
        }
        self.is_attached: Callable[[], bool] = lambda: False
        self._connections: set[asyncio.Task[Any]] = set()
        self._greeting = channel.greeting()  # now, before an upgrade can change the files

    @contextlib.asynccontextmanager
    async def listening(self, at: Listening | None) -> AsyncIterator[None]:
        server = at and await asyncio.start_unix_server(self._greet, sock=at.socket)
        try:
            yield
        finally:
            if at and server:
                at.remove()
                server.close()
            for connection in self._connections:
                connection.cancel()

    def _greet(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(self._greeting)
        self.accept(Peer(reader, writer))

    def accept(self, peer: Peer) -> None:
        self._connections.add(task := asyncio.create_task(self._answer(peer)))
        task.add_done_callback(self._connections.discard)

    async def _answer(self, peer: Peer) -> None:
        try:
            first = await peer.receive()
            if handler := self.handlers.get(type(first)):
                await handler(first, peer)
        except Exception:
            logging.getLogger("draftdeck").exception("a control connection failed")
        finally:
            peer.writer.close()

    async def _describe(self, _: Describe, peer: Peer) -> None:
        now, pairings = self._session.snapshot, [e.pairing for e in self._session.engines]
        target, address = now.pairing.target, now.serving.address if now.serving else None
        description = Description(
            self._command,
            self.is_attached(),
            models=tuple(pairing.target.model.name for pairing in pairings if pairing.target),
            draft=now.pairing.draft.label if target else None,
            context=target.n_ctx if target else None,
            ram_bytes=psutil.Process().memory_info().rss,
            vram_bytes=sum(pairing.device_bytes.total() for pairing in pairings),
            address=address,
            port=urlsplit(address).port if address else None,
            requests=bool(now.writing) + self._session.requests.unanswered,
        )
        peer.send(description)
