"""The control socket's format: a line of JSON from the instance, and then pickled messages.

The line is the same in every version. Messages are read only if it names this very build, and
only the socket's owner can connect.
"""

import functools
import json
import os
import pickle
import socket
import struct
import threading
import zlib
from pathlib import Path

from tui import __version__

LENGTH = struct.Struct("!I")


@functools.cache
def build() -> str:
    """Tells apart any two installations, and one before and after an upgrade."""
    folders = os.walk(Path(__file__).parents[1])
    paths = (f"{folder}/{name}" for folder, _, names in folders for name in names)
    sources = (os.stat(path) for path in paths if path.endswith(".py"))  # noqa: PTH116 (speed)
    stamps = sorted((source.st_size, source.st_mtime_ns) for source in sources)
    return f"{zlib.crc32(repr(stamps).encode()):08x}"


def greeting() -> bytes:
    line = json.dumps({"draftdeck": __version__, "build": build(), "pid": os.getpid()})
    return f"{line}\n".encode()


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


class Channel:
    """A command's end of a connection. Several threads may send, and one may receive."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.incoming = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, message: object) -> None:
        with self._sending:
            self.socket.sendall(framed(message))

    def receive(self) -> object:
        """None once the instance has closed the connection, or has ended."""
        try:
            (length,) = LENGTH.unpack(self.incoming.read(LENGTH.size))
            data = self.incoming.read(length)
        except (struct.error, ConnectionError):
            return None
        return pickle.loads(data) if len(data) == length else None

    def close(self) -> None:
        self.incoming.close()
        self.socket.close()
