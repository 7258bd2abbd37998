"""The process that the shell waits for. It owns the terminal, and passes its bytes to the app.

So the app never waits for a terminal, and the terminal is restored however the app ends.
"""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tui.instances.channel import Channel
from tui.instances.messages import Attached, Copy, Exiting, Ran, Released, Repaint, Run

_INPUT, _OUTPUT = 0, 2
# The alternate screen, mouse and focus reports, bracketed paste, kitty's keyboard protocol, no
# cursor and no line wrapping.
_ENTER = b"\x1b[?1049h\x1b[?1000h\x1b[?1003h\x1b[?1015h\x1b[?1006h\x1b[?1004h\x1b[?2004h"
_ENTER += b"\x1b[>25u\x1b[?25l\x1b[?7l"
_LEAVE = b"\x1b[?1000;1003;1006;1015;1004;2004;2026l\x1b[<u\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h"
_ASK_FOR_SYNCHRONISED_OUTPUT = b"\x1b[?2026$p"  # macOS Terminal would print its "p"
_WHERE_IS_THE_CURSOR, _CURSOR_REPORT = b"\x1b[6n", re.compile(rb"\x1b\[\d+;\d+R")
_LATE_INPUT_SECONDS = 2
_STOP, _REPAINT = b"s", b"r"


class HungUp(Exception):
    pass


@contextlib.contextmanager
def handling(handlers: Mapping[signal.Signals, Callable[[int, object], object]]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def size() -> tuple[int, int]:
    columns, lines = os.get_terminal_size(_INPUT)
    return columns or 80, lines or 24


def _write(data: bytes) -> None:
    while data:
        data = data[os.write(_OUTPUT, data) :]


def _set_raw(usual: list[Any]) -> None:
    modes: list[Any] = [*usual[: tty.CC], list(usual[tty.CC])]
    modes[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
    modes[tty.IFLAG] &= ~(
        termios.IXON | termios.IXOFF | termios.ICRNL | termios.INLCR | termios.IGNCR
    )
    modes[tty.CC][termios.VMIN] = 1
    termios.tcsetattr(_INPUT, termios.TCSANOW, modes)


def discard_late_input() -> None:
    """Wait until the terminal answers. The shell would run what was typed while it was frozen."""
    with contextlib.suppress(OSError, termios.error):
        usual, heard = termios.tcgetattr(_INPUT), b""
        _set_raw(usual)
        try:
            _write(_WHERE_IS_THE_CURSOR)
            while not _CURSOR_REPORT.search(heard):
                patience = _LATE_INPUT_SECONDS if heard else None
                is_ready = select.select([_INPUT], [], [], patience)[0]
                if not (is_ready and (more := os.read(_INPUT, 1 << 16))):
                    break
                heard = heard[-16:] + more
        finally:
            termios.tcsetattr(_INPUT, termios.TCSANOW, usual)


def _copy_through_tmux(text: str) -> None:
    """tmux ignores a program's OSC 52 by default, but sends its own for `load-buffer -w`."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ("tmux", "load-buffer", "-w", "-")
        subprocess.run(command, input=text.encode(), capture_output=True, timeout=2)


class Relay:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._modes = termios.tcgetattr(_INPUT)
        self._orders, self._order = os.pipe()  # for the thread that reads the keys
        self._reader: threading.Thread | None = None
        self._hung_up = False
        self.was_attached = False
        self._wants_terminal = False

    def run(self) -> Released | Exiting | HungUp | None:
        """How the connection ended. None if the instance said nothing."""
        handlers = {
            signal.SIGHUP: self._hang_up,
            signal.SIGWINCH: lambda *_: os.write(self._order, _REPAINT),
            signal.SIGTSTP: self._suspend,
            signal.SIGCONT: self._resume,
        }
        try:
            with handling(handlers):
                ending = self._follow()
        except (HungUp, OSError, termios.error):
            ending, self._hung_up = None, True
        finally:
            self._give_back()
        return HungUp() if self._hung_up else ending

    def _follow(self) -> Released | Exiting | None:
        exiting = None
        while (message := self._channel.receive()) is not None:
            match message:
                case bytes() if self._wants_terminal:
                    _write(message)
                case Attached():
                    self.was_attached = self._wants_terminal = True
                    self._take()
                case Run(command):
                    self._send(Ran(self._lend(command)))
                case Copy(text) if "TMUX" in os.environ:
                    _copy_through_tmux(text)
                case Released():
                    return message
                case Exiting():
                    exiting, self._wants_terminal = message, False
                    self._give_back()
        return exiting

    def _send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # what the instance said last is still to be read
            self._channel.send(message)

    def _take(self) -> None:
        _set_raw(self._modes)
        _write(_ENTER)
        if os.environ.get("TERM_PROGRAM") != "Apple_Terminal":
            _write(_ASK_FOR_SYNCHRONISED_OUTPUT)
        self._reader = threading.Thread(target=self._pass_input, name="keys", daemon=True)
        self._reader.start()
        os.write(self._order, _REPAINT)

    def _give_back(self) -> None:
        if reader := self._reader:
            self._reader = None
            os.write(self._order, _STOP)
            reader.join(1)  # it may be sending to an instance that is stopped
            with contextlib.suppress(OSError, termios.error):
                termios.tcsetattr(_INPUT, termios.TCSANOW, self._modes)
                _write(_LEAVE)
                termios.tcflush(_INPUT, termios.TCIFLUSH)

    def _pass_input(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                if self._orders in select.select([self._orders, _INPUT], [], [])[0]:
                    if os.read(self._orders, 1) == _STOP:
                        return
                    self._send(Repaint(size()))
                elif typed := os.read(_INPUT, 1 << 16):
                    self._send(typed)
                else:
                    break
        self._hung_up = True
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)

    def _lend(self, command: tuple[str, ...]) -> int:
        """Ctrl+C goes to that program only."""
        self._wants_terminal = False
        self._give_back()
        with handling(dict.fromkeys((signal.SIGINT, signal.SIGQUIT), lambda *_: None)):
            try:  # at a hang-up it is left to save its file
                status = subprocess.Popen(command).wait()
            except OSError:
                status = 127
        self._wants_terminal = True
        self._take()
        return status

    def _hang_up(self, *_: object) -> None:
        raise HungUp

    def _suspend(self, *_: object) -> None:
        self._give_back()
        os.kill(os.getpid(), signal.SIGSTOP)

    def _resume(self, *_: object) -> None:
        """A SIGSTOP can't be seen, so the terminal may not have been given back."""
        if self._wants_terminal:
            self._give_back()
            with contextlib.suppress(termios.error):  # in the background, until the next SIGCONT
                self._take()
