"""Handles standard streams that are closed, full or disconnected."""

import array
import contextlib
import fcntl
import io
import os
import sys
import termios

from tui.base import text
from tui.base.errors import DeckError
from tui.config.settings import MAX_MESSAGE_BYTES

DASH_USAGE = 'ask "PROMPT" -'


class _Closed(io.TextIOBase):
    def write(self, _text: str) -> int:
        require_stdout()
        return 0


def read_input(limit: int = MAX_MESSAGE_BYTES) -> bytes:
    data = sys.stdin.buffer.read(limit + 1)
    if len(data) > limit:
        raise DeckError(f"The input is larger than the limit of {text.size(limit)}.")
    return data


def require_stdout() -> None:
    if isinstance(sys.stdout, _Closed):
        raise DeckError("Standard output is closed, so there is nowhere to print.")


def prepare() -> None:
    """Point closed standard descriptors at /dev/null, so that a file opened later can't get one.

    Such a file would receive the stream's output.
    """
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if stream := getattr(sys, name):
            # In the C locale, text that goes to a file or a pipe would lose its accents.
            is_lossy = stream.encoding == "ascii" and not stream.isatty()
            stream.reconfigure(encoding="utf-8" if is_lossy else None, errors="replace")
        else:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            devnull = open(number, "w" if number else "r", closefd=False)  # noqa: SIM115
            setattr(sys, name, _Closed() if name == "stdout" else devnull)


def finish() -> None:
    """Flush the output, discarding what can't be written so that Python's exit prints no error."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def input_is_waiting() -> bool:
    """Whether a pipe or a file on stdin has unread data. No data is consumed."""
    with contextlib.suppress(OSError, ValueError):
        count = array.array("i", [0])
        fcntl.ioctl(sys.stdin.fileno(), termios.FIONREAD, count)
        return count[0] > 0 and not sys.stdin.isatty()
    return False
