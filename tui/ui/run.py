"""Runs the app, and saves the user's work on a signal, a hang-up or a crash in native code."""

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
from tui.ui.key_parser import read_sequences_whole
from tui.ui.paste import read_pastes_whole
from tui.ui.terminal import recognise_alt_enter

# Resets mouse and focus reporting, bracketed paste, the keyboard protocol, line wrapping, the
# alternate screen and the cursor.
_RESET = b"\x1b[?1000;1003;1006;1015;1004;2004;2048;2026l\x1b[<u\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h"
_GRACE_SECONDS = 2.5
_STDIN, _STDERR = 0, 2


class _Shutdown:
    def __init__(self, app: DeckApp) -> None:
        self._app = app
        self._modes = termios.tcgetattr(_STDIN)
        self._exit_requested = threading.Lock()

    def restore_terminal(self) -> int:
        """Restore the terminal's modes, and return a new file descriptor for the terminal.

        Textual may still be drawing, so stderr, which it draws to, is redirected to /dev/null.
        """
        terminal = os.dup(_STDERR)
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)
        with contextlib.suppress(OSError, termios.error):
            termios.tcsetattr(_STDIN, termios.TCSANOW, self._modes)
            os.write(terminal, _RESET)
        return terminal

    def request_exit(self, *_: object) -> None:
        if self._exit_requested.acquire(blocking=False):
            threading.Thread(target=self._save_and_exit, name="leave", daemon=True).start()

    def _save_and_exit(self) -> None:
        """Textual may never exit on a dead terminal, so save first and start a watchdog."""
        self._app.session.save_for_exit()
        self._app.call_later(self._app.exit)
        watchdog = threading.Timer(_GRACE_SECONDS, self._force_exit)
        watchdog.daemon = True
        watchdog.start()

    def _force_exit(self) -> None:
        signal.alarm(2)  # ends the process if the disk or the terminal hangs too
        save_error = self._app.session.save_for_exit()
        terminal = self.restore_terminal()
        if save_error:
            with contextlib.suppress(OSError):
                os.write(terminal, text.printable(f"draftdeck: {save_error}\n").encode())
        os._exit(1 if save_error else 0)

    def watch_for_hangup(self) -> None:
        """Block until the terminal hangs up: with an empty event mask, only that ends the poll."""
        poll = select.poll()
        poll.register(_STDIN, 0)
        if poll.poll()[0][1] & (select.POLLHUP | select.POLLERR):
            self.request_exit()


def _handle_job_control(app: DeckApp) -> None:
    """Repaint the screen when the process is continued after a stop.

    Textual releases the terminal on SIGTSTP and sets it up again on SIGCONT, but doesn't repaint.
    It can't see a SIGSTOP, so after one it would set the terminal up twice without releasing it.
    """
    on_sigtstp, on_sigcont = (
        signal.getsignal(number) for number in (signal.SIGTSTP, signal.SIGCONT)
    )
    assert callable(on_sigtstp) and callable(on_sigcont)
    terminal_released = False

    def stopped(number: int, frame: FrameType | None) -> None:
        nonlocal terminal_released
        terminal_released = True
        on_sigtstp(number, frame)

    def continued(number: int, frame: FrameType | None) -> None:
        if terminal_released:
            on_sigcont(number, frame)
        else:
            app.call_later(reacquire_terminal)

    def reacquire_terminal() -> None:
        with app.suspend():
            pass

    def resumed(_: object) -> None:
        nonlocal terminal_released
        terminal_released = False
        app.screen.refresh(layout=True)

    signal.signal(signal.SIGTSTP, stopped)
    signal.signal(signal.SIGCONT, continued)
    app.app_resume_signal.subscribe(app, resumed)


def run_app(launch: Launch, theme: str | None, ascii_only: bool) -> None:
    app = DeckApp(launch, theme, ascii_only)
    shutdown = _Shutdown(app)
    recognise_alt_enter()
    read_pastes_whole()
    read_sequences_whole()
    app.after_terminal_setup = lambda: _handle_job_control(app)
    app.install_crash_guard = lambda: crash.guard(app.session, shutdown.restore_terminal)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, shutdown.request_exit)
    threading.Thread(target=shutdown.watch_for_hangup, name="hang-up", daemon=True).start()
    sys.setswitchinterval(0.001)  # the longest that the engine waits for the UI thread's GIL
    gc.freeze()  # a full collection over all imported objects would stall a reply
    app.after_warm_up = gc.freeze
    try:
        app.run()
    finally:
        save_error = app.session.close()
    if save_error:
        raise DeckError(save_error)
    if app.return_code:
        raise DeckError("The interface crashed, as shown above. The chat is saved.")
