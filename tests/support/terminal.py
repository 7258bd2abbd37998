"""A program on a pseudo-terminal, and the screen that it draws."""

import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time

import pyte

DRAFTDECK = (sys.executable, "-m", "tui")
F9, CTRL_Q, ESCAPE = "\x1b[20~", "\x11", "\x1b"
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>=][0-9;]*u|\x1b\[\?[0-9]+\$p")


class Terminal:
    def __init__(self, *command, size=(100, 30), env=None, controlling=True):
        self.output = b""
        self._screen = pyte.Screen(*size)
        self._stream, self._drawn = pyte.ByteStream(self._screen), 0
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        usual = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        outer = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "LC_ALL")}
        self.process = subprocess.Popen(
            [str(part) for part in command],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=outer | usual | (env or {}),
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if controlling else None,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.hang_up()

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None

    def send(self, keys):
        os.write(self.master, keys.encode())

    def read(self, seconds):
        """What arrives first within this time."""
        data = b""
        if select.select([self.master], [], [], seconds)[0]:
            with contextlib.suppress(OSError):
                data = os.read(self.master, 1 << 16)
        self.output += data
        return data

    def drain(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.read(left)

    @property
    def text(self):
        self._stream.feed(_UNKNOWN_TO_PYTE.sub(b"", self.output[self._drawn :]))
        self._drawn = len(self.output)
        return "\n".join(self._screen.display)

    def wait_for(self, pattern, seconds=30):
        end = time.monotonic() + seconds
        while not (found := re.search(pattern, self.text)):
            assert time.monotonic() < end, f"no {pattern!r} on the screen:\n{self.text}"
            self.drain(0.1)
        return found
