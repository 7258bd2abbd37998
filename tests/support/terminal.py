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

import psutil
import pyte

DRAFTDECK = (sys.executable, "-m", "tui")
F9, CTRL_Q, ESCAPE = "\x1b[20~", "\x11", "\x1b"
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>=][0-9;]*u|\x1b\[\?[0-9]+\$p")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, terminal=None, seconds=30):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"it never held:\n{terminal.text if terminal else ''}"
        terminal.drain(0.02) if terminal else time.sleep(0.02)
    return value


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
    wait_until(lambda: has_ended(process))


def _forked(function, slave, master):
    if pid := os.fork():
        return psutil.Process(pid)
    try:
        os.close(master)
        os.login_tty(slave)
        sys.stdin, sys.stderr = sys.__stdin__, sys.__stderr__
        function()
    finally:
        os._exit(0)


class Terminal:
    """It answers queries only while it is being read, so one that is left alone is frozen."""

    def __init__(self, *command, size=(100, 30), env=None, controlling=True):
        self.output = b""
        self._screen = pyte.Screen(*size)
        self._stream, self._drawn = pyte.ByteStream(self._screen), 0
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", size[1], size[0], 0, 0))
        usual = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        outer = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "LC_ALL")}
        if callable(command[0]):
            self.process = _forked(command[0], slave, self.master)
            os.close(slave)
            return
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
        """As if the machine had lost power: the app's own process is killed too."""
        for child in self.children:
            kill(child)
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()
        self.process.wait()
        self.hang_up()

    @property
    def children(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children()
        return []

    @property
    def app(self):
        """The process of the app that this terminal started."""
        (child,) = self.children
        return child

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
        if b"\x1b[c" in data:
            self.send("\x1b[?62;22c")
        if b"\x1b[6n" in data:
            self.send("\x1b[1;1R")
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
            if self.read(0.1):
                self.drain(0.01)
        return found
