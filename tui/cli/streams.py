"""The standard streams, any of which may be closed, full or gone."""

import array
import contextlib
import fcntl
import io
import os
import sys
import termios

from tui.base.errors import DeckError


class _Closed(io.TextIOBase):
    def write(self, _text: str) -> int:
        require_stdout()
        return 0


def require_stdout() -> None:
    if isinstance(sys.stdout, _Closed):
        raise DeckError("Standard output is closed, so there is nowhere to print.")


def prepare() -> None:
    """A closed stream's number is filled, or the next file opened would get its output."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if stream := getattr(sys, name):
            stream.reconfigure(errors="replace")
        else:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            nothing = open(number, "w" if number else "r", closefd=False)  # noqa: SIM115
            setattr(sys, name, _Closed() if name == "stdout" else nothing)


def finish() -> None:
    """Python flushes once more at the exit, and would complain of what can't be written."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def input_is_waiting() -> bool:
    """Whether a pipe or a file on stdin holds something. None of it is taken."""
    with contextlib.suppress(OSError, ValueError):
        count = array.array("i", [0])
        fcntl.ioctl(sys.stdin.fileno(), termios.FIONREAD, count)
        return count[0] > 0 and not sys.stdin.isatty()
    return False
