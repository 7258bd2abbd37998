"""Running the app on a terminal that may vanish, beside native code that may abort."""

import contextlib
import gc
import os
import select
import signal
import sys
import termios
import threading
import time

from tui.errors import DeckError
from tui.runner import crash
from tui.runner.launch import Launch
from tui.ui.app import DeckApp

# Mouse and focus reports, bracketed paste, the keyboard protocol, wrapping, screen and cursor.
_RESET = b"\x1b[?1000;1003;1006;1015;1004;2004;2048;2026l\x1b[<u\x1b[?7h\x1b[0m\x1b[?1049l\x1b[?25h"
_GRACE_SECONDS = 2.5


class _Session:
    def __init__(self, app: DeckApp) -> None:
        self._app = app
        self._modes = termios.tcgetattr(0)
        self._leaving = threading.Lock()
        self._frozen = contextlib.ExitStack()

    def _restore_terminal(self) -> None:
        with contextlib.suppress(OSError, termios.error):
            os.set_blocking(2, False)  # nobody may be reading
            try:
                os.write(2, _RESET)
                termios.tcsetattr(0, termios.TCSANOW, self._modes)
            finally:
                os.set_blocking(2, True)

    def rescue(self) -> str:
        self._frozen.enter_context(self._app.batch_update())  # no more drawing
        conversation = self._app.workspace.conversation
        time.sleep(0.1)
        self._restore_terminal()
        conversation.autosave.flush()
        self._app.chatting.keep_unsent()
        saved = conversation.chat.messages and not conversation.autosave.problem
        return "The chat is saved, and --continue opens it. " if saved else ""

    def leave(self, *_: object) -> None:
        if self._leaving.acquire(blocking=False):
            threading.Thread(target=self._leave, name="leave", daemon=True).start()

    def _leave(self) -> None:
        """Textual may never finish on a dead terminal, so this doesn't count on it."""
        workspace = self._app.workspace
        workspace.runner.stop()
        workspace.conversation.autosave.flush()
        self._app.chatting.keep_unsent()
        self._app.call_later(self._app.exit)
        time.sleep(_GRACE_SECONDS)
        signal.alarm(2)  # ends the process if the database hangs too
        workspace.conversation.autosave.flush()
        self._restore_terminal()
        os._exit(0)

    def watch_input(self) -> None:
        """With no events asked for, poll returns only when the terminal has gone."""
        poll = select.poll()
        poll.register(0, 0)
        if poll.poll()[0][1] & (select.POLLHUP | select.POLLERR):
            self.leave()


def run_app(launch: Launch, theme: str | None, ascii_only: bool) -> None:
    app = DeckApp(launch, theme, ascii_only)
    session, workspace = _Session(app), app.workspace
    app.guard = lambda: crash.guard(launch.home, workspace.runner, session.rescue)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, session.leave)
    threading.Thread(target=session.watch_input, name="hang-up", daemon=True).start()
    sys.setswitchinterval(0.001)  # the engine waits this long for the screen's thread
    gc.freeze()  # a full collection over all that was imported would stall a reply
    try:
        app.run()
    finally:
        app.release()
    if problem := workspace.conversation.autosave.problem:
        raise DeckError(f"The chat could not be saved. {problem}")
    if app.return_code:
        raise DeckError("The screen failed, as shown above. The chat is saved.")
