"""Where a home's instances listen, and how commands find them.

The folder is in /tmp, as tmux's is. The home may be on a network, where sockets don't work,
$XDG_RUNTIME_DIR is deleted at logout, and $TMPDIR may differ from one login to the next.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import select
import socket
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from tui.base.errors import DeckError, os_reason
from tui.instances.channel import Channel, build

if TYPE_CHECKING:
    from tui.instances.messages import Description

_PARENT = Path("/tmp")
_PATIENCE_SECONDS, _USUAL_MILLISECONDS = 3.0, 100


@contextlib.contextmanager
def _folder() -> Iterator[Path]:
    """It is locked, so that a socket that doesn't listen yet isn't taken for a stale one."""
    folder = _PARENT / f"draftdeck-{os.geteuid()}"
    try:
        folder.mkdir(0o700, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        raise DeckError(f"Can't use {folder}: {os_reason(error)}.") from None
    try:
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid() or stat.S_IMODE(status.st_mode) != 0o700:
            raise DeckError(f"Can't use {folder}: it must be yours, with mode 700.")
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(descriptor)


def _prefix(home: Path) -> str:
    return hashlib.sha256(os.fsencode(os.path.realpath(home))).hexdigest()[:12]


def _sockets_in(folder: Path, home: Path) -> list[Path]:
    """Newest first."""
    return sorted(folder.glob(f"{_prefix(home)}-*.socket"), reverse=True)


def stderr_file(path: Path) -> Path:
    """An app's stderr, beside its socket. Its terminal prints that when the app has ended."""
    return path.with_suffix(".stderr")


def _remove(path: Path) -> None:
    stderr_file(path).unlink(missing_ok=True)
    path.unlink(missing_ok=True)


class Listening(NamedTuple):
    socket: socket.socket
    path: Path

    def remove(self) -> None:
        _remove(self.path)


def listen(home: Path) -> Listening:
    with _folder() as folder:
        for other in filter(None, map(_connected, _sockets_in(folder, home))):
            other.close()  # trying them has removed the stale ones
        path = folder / f"{_prefix(home)}-{time.time_ns():x}-{os.getpid()}.socket"
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(str(path))
            path.chmod(0o600)
            listener.listen()
        except OSError as error:
            listener.close()
            raise DeckError(f"Can't listen at {path}: {os_reason(error)}.") from None
    return Listening(listener, path)


class Instance(NamedTuple):
    """An open connection, which serves one purpose."""

    path: Path
    channel: Channel
    pid: int
    version: str
    is_this_build: bool  # if not, nothing may be sent to it, or read from it
    is_suspended: bool = False  # then its version and build are unknown

    def answer_to(self, question: object) -> object:
        """None from another build, and from one that ends or hangs."""
        if self.is_this_build:
            with contextlib.suppress(OSError):
                self.channel.socket.settimeout(_PATIENCE_SECONDS)
                self.channel.send(question)
                return self.channel.receive()
        return None

    @contextlib.contextmanager
    def later_stderr(self) -> Iterator[BinaryIO | None]:
        """What an app writes there from now on. None for a server, which has its own."""
        with contextlib.ExitStack() as stack:
            stderr = None
            with contextlib.suppress(FileNotFoundError):
                stderr = stack.enter_context(stderr_file(self.path).open("rb"))
                stderr.seek(0, os.SEEK_END)
            yield stderr

    def kept(self) -> "Instance":
        """The same connection, to use after `running` has closed this one."""
        connection = self.channel.socket.dup()
        connection.settimeout(None)
        return self._replace(channel=Channel(connection))


def _connected(path: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_PATIENCE_SECONDS)
    try:
        connection.connect(str(path))
    except OSError as error:
        connection.close()
        if isinstance(error, ConnectionRefusedError):  # its process was killed
            _remove(path)
        return None
    return connection


def _suspended_server(path: Path) -> int | None:
    """Its PID, as after Ctrl+Z. An app has no terminal of its own, and isn't its socket's maker."""
    import psutil

    with contextlib.suppress(ValueError, psutil.Error):
        process = psutil.Process(int(path.stem.rpartition("-")[2]))
        if process.status() == psutil.STATUS_STOPPED and not stderr_file(path).exists():
            return process.pid
    return None


def _greeted(path: Path, connection: socket.socket) -> Instance | None:
    channel = Channel(connection)
    (poll := select.poll()).register(connection, select.POLLIN)
    if not poll.poll(_USUAL_MILLISECONDS) and (pid := _suspended_server(path)):
        return Instance(path, channel, pid, "", is_this_build=False, is_suspended=True)
    try:
        said = json.loads(channel.incoming.readline(1024))
        found = Instance(
            path, channel, int(said["pid"]), str(said["draftdeck"]), said["build"] == build()
        )
    except (OSError, ValueError, KeyError, TypeError):  # it is stopped, or is just ending
        channel.close()
        return None
    connection.settimeout(None)
    return found


def connect(path: Path) -> Instance | None:
    connection = _connected(path)
    return _greeted(path, connection) if connection else None


def running(home: Path) -> Iterator[Instance]:
    """The home's instances, newest first. Each connection is closed when the next is taken."""
    with _folder() as folder:
        paths = _sockets_in(folder, home)
    for path in paths:
        if instance := connect(path):
            with contextlib.closing(instance.channel):
                yield instance


def reachable(home: Path) -> Iterator[Instance]:
    """`running`, for a command that can do without: none if the folder can't be used."""
    with contextlib.suppress(DeckError):
        yield from running(home)


def describe(instance: Instance) -> "Description | None":
    from tui.instances.messages import Describe, Description

    return answer if isinstance(answer := instance.answer_to(Describe()), Description) else None
