"""Textual's driver for a terminal that comes and goes, at the other end of a control connection."""

import asyncio
import codecs
import contextlib
from collections.abc import Callable, Iterable, Sequence

from textual import constants, events
from textual.driver import Driver
from textual.geometry import Size
from textual.message import Message

from tui.instances.messages import Attached, Ran, Released, Repaint, Run, Terminal
from tui.instances.peer import Peer
from tui.ui.colours import Colours
from tui.ui.key_parser import KeyParser

_BACKLOG_BYTES = 1 << 18  # with more unread, frames are dropped until the terminal has caught up
_WHO_ARE_YOU = "\x1b[c"  # every terminal answers this
_ANSWER_SECONDS = 1.2


class Link:
    """An attached terminal."""

    def __init__(self, terminal: Terminal, peer: Peer) -> None:
        self.terminal = terminal
        self.peer = peer
        self._colours = Colours(terminal.environment)
        self._heard = asyncio.Event()
        self._program: asyncio.Future[int] | None = None
        self._is_set_up = False
        self._catching_up: asyncio.Task[None] | None = None
        self.repaint: Callable[[], object] = lambda: None
        peer.writer.transport.set_write_buffer_limits(_BACKLOG_BYTES, 0)

    @property
    def is_lent(self) -> bool:
        return self._program is not None

    @property
    def takes_frames(self) -> bool:
        return self._is_set_up and not (self.is_lent or self._catching_up)

    def write(self, data: str) -> None:
        self.peer.send(self._colours.reduce(data).encode(self.terminal.encoding, "replace"))
        if self.peer.writer.transport.get_write_buffer_size() > _BACKLOG_BYTES:
            self._catching_up = self._catching_up or asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        with contextlib.suppress(OSError):
            await self.peer.writer.drain()
            self._catching_up = None
            self.repaint()

    async def answers(self) -> bool:
        """While a program has the terminal, that program would get the answer."""
        if self.is_lent:
            return True
        self._heard.clear()
        self.write(_WHO_ARE_YOU)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), _ANSWER_SECONDS)
            return not self.peer.writer.is_closing()
        return False

    async def run(self, command: Sequence[str]) -> int:
        self._program = asyncio.get_running_loop().create_future()
        self.peer.send(Run(tuple(command)))
        try:
            return await self._program
        finally:
            self._program = None
            self.repaint()

    def release(self, why: str, may_be_frozen: bool = False) -> None:
        """The connection closes once the terminal has read that, which a frozen one may never."""
        self.peer.send(Released(why, may_be_frozen))
        self.peer.writer.close()
        self._end()

    def _end(self, status: int = 1) -> None:
        self._heard.set()
        if self._program and not self._program.done():
            self._program.set_result(status)

    async def read(self, post: Callable[[Message], None]) -> None:
        """Post what the terminal sends, until it has gone."""
        parser, decode = KeyParser(), codecs.getincrementaldecoder("utf-8")("replace").decode
        loop = asyncio.get_running_loop()

        def post_all(messages: Iterable[Message]) -> None:
            for message in messages:
                post(message)

        self.peer.send(Attached())
        try:
            while (message := await self.peer.receive()) is not None:
                match message:
                    case bytes() if typed := decode(message):
                        self._heard.set()
                        post_all(parser.feed(typed))
                        if parser.is_waiting:
                            loop.call_later(constants.ESCAPE_DELAY, post_all, parser.tick())
                    case Repaint(size):
                        self._is_set_up = True
                        post(events.Resize(Size(*size), Size(*size)))
                        self.repaint()
                    case Ran(status):
                        self._end(status)
        finally:
            self.peer.writer.close()
            self._end()


class LinkDriver(Driver):
    """The terminal's modes are set at the other end, by `tui.instances.relay`."""

    link: Link | None = None

    def write(self, data: str) -> None:
        if self.link:
            self.link.write(data)

    def send_message(self, message: Message) -> None:
        self._app.post_message(message)

    def start_application_mode(self) -> None:
        pass

    def disable_input(self) -> None:
        pass

    def stop_application_mode(self) -> None:
        pass
