"""An instance's end of one connection."""

import asyncio
import os
import pickle

from tui.instances import channel


class Peer:
    """A connected command. Sending never waits, however slowly the command reads."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self.writer = writer

    def send(self, message: object) -> None:
        if not self.writer.is_closing():
            self.writer.write(channel.framed(message))

    async def receive(self) -> object:
        """None once the command has gone."""
        try:
            (length,) = channel.LENGTH.unpack(await self._reader.readexactly(channel.LENGTH.size))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, OSError):
            return None

    def keep_open_until_exit(self) -> None:
        """The command then sees the connection end when the process does."""
        if not self.writer.is_closing():
            os.dup(self.writer.get_extra_info("socket").fileno())
