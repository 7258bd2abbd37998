"""Running the app on a terminal that may vanish, beside native code that may abort."""

import contextlib
import gc
import os
import select
import signal
import sys
import termios
import threading
from types import FrameType

from tui.base import text
from tui.base.errors import DeckError
from tui.session import crash
from tui.session.setup.launch import Launch
from tui.ui.app import DeckApp
from tui.ui.terminal import recognise_alt_enter

# Mouse and focus reports, bracketed paste, the keyboard protocol, wrapping, screen and cursor.
_RESET = b"\x1b[?1000;1003;1006;1015;1004;2004;2048;2026l\x1b[<u\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h"
_GRACE_SECONDS = 2.5
_STDIN, _STDERR = 0, 2


class _Exits:
    def __init__(self, app: DeckApp) -> None:
        self._app = app
        self._modes = termios.tcgetattr(_STDIN)
        self._leaving = threading.Lock()

    def restore_terminal(self) -> int:
        """Take the terminal from Textual, which may still be drawing. Gives its new descriptor."""
        terminal = os.dup(_STDERR)
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)
        with contextlib.suppress(OSError, termios.error):
            termios.tcsetattr(_STDIN, termios.TCSANOW, self._modes)
            os.write(terminal, _RESET)
        return terminal

    def leave(self, *_: object) -> None:
        if self._leaving.acquire(blocking=False):
            threading.Thread(target=self._leave, name="leave", daemon=True).start()

    def _leave(self) -> None:
        """Textual may never finish on a dead terminal, so this doesn't count on it."""
        self._app.session.rescue()
        self._app.call_later(self._app.exit)
        watchdog = threading.Timer(_GRACE_SECONDS, self._end)
        watchdog.daemon = True
        watchdog.start()

    def _end(self) -> None:
        signal.alarm(2)  # ends the process if the disk or the terminal hangs too
        shortfall = self._app.session.rescue()
        terminal = self.restore_terminal()
        if shortfall:
            with contextlib.suppress(OSError):
                os.write(terminal, text.printable(f"draftdeck: {shortfall}\n").encode())
        os._exit(1 if shortfall else 0)

    def watch_input(self) -> None:
        """With no events asked for, poll returns only when the terminal has gone."""
        poll = select.poll()
        poll.register(_STDIN, 0)
        if poll.poll()[0][1] & (select.POLLHUP | select.POLLERR):
            self.leave()


def _survive_stops(app: DeckApp) -> None:
    """Textual gives the terminal back on SIGTSTP and takes it on SIGCONT, but draws nothing then.

    After a SIGSTOP, which it can't see, it would take the terminal a second time.
    """
    give_back, take = (signal.getsignal(number) for number in (signal.SIGTSTP, signal.SIGCONT))
    assert callable(give_back) and callable(take)
    given_back = False

    def stopped(number: int, frame: FrameType | None) -> None:
        nonlocal given_back
        given_back = True
        give_back(number, frame)

    def continued(number: int, frame: FrameType | None) -> None:
        if given_back:
            take(number, frame)
        else:
            app.call_later(take_again)

    def take_again() -> None:
        with app.suspend():
            pass

    def resumed(_: object) -> None:
        nonlocal given_back
        given_back = False
        app.screen.refresh(layout=True)

    signal.signal(signal.SIGTSTP, stopped)
    signal.signal(signal.SIGCONT, continued)
    app.app_resume_signal.subscribe(app, resumed)


def run_app(launch: Launch, theme: str | None, ascii_only: bool) -> None:
    app = DeckApp(launch, theme, ascii_only)
    exits = _Exits(app)
    recognise_alt_enter()
    app.took_terminal = lambda: _survive_stops(app)
    app.guard = lambda: crash.guard(app.session, exits.restore_terminal)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, exits.leave)
    threading.Thread(target=exits.watch_input, name="hang-up", daemon=True).start()
    sys.setswitchinterval(0.001)  # the engine waits this long for the screen's thread
    gc.freeze()  # a full collection over all that was imported would stall a reply
    app.warmed_up = gc.freeze
    try:
        app.run()
    finally:
        shortfall = app.session.close()
    if shortfall:
        raise DeckError(shortfall)
    if app.return_code:
        raise DeckError("The screen failed, as shown above. The chat is saved.")
