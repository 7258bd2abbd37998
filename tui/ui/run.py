"""Runs the app in its own process, or on a server's session. Saves the user's work on a signal."""

import asyncio
import contextlib
import gc
import os
import signal
import socket
import sys
import threading

from tui.base import text
from tui.base.errors import DeckError
from tui.instances.messages import Terminal
from tui.instances.peer import Peer
from tui.instances.sockets import Listening
from tui.server.endpoints import Endpoints
from tui.session import crash
from tui.session.control import Control
from tui.session.session import Session
from tui.session.setup.launch import Launch
from tui.ui.app import DeckApp
from tui.ui.attaching import Attaching

_GRACE_SECONDS = 2.5
_STDERR = 2


class _Shutdown:
    def __init__(self, app: DeckApp, listening: Listening | None) -> None:
        self._app = app
        self._listening = listening
        self._exit_requested = threading.Lock()

    def request_exit(self, *_: object) -> None:
        if self._exit_requested.acquire(blocking=False):
            threading.Thread(target=self._save_and_exit, name="leave", daemon=True).start()

    def _save_and_exit(self) -> None:
        """The event loop or a model's pass may be stuck, so save first and start a watchdog."""
        self._app.session.save_for_exit()
        self._app.call_later(self._app.exit)
        watchdog = threading.Timer(_GRACE_SECONDS, self._force_exit)
        watchdog.daemon = True
        watchdog.start()

    def _force_exit(self) -> None:
        signal.alarm(2)  # ends the process if the disk hangs too
        if self._listening:
            self._listening.remove()
        if save_error := self._app.session.save_for_exit():
            with contextlib.suppress(OSError):
                os.write(_STDERR, text.printable(f"draftdeck: {save_error}\n").encode())
        os._exit(1 if save_error else 0)


async def _run(app: DeckApp, first: socket.socket, listening: Listening | None) -> None:
    async def started(_: Terminal) -> DeckApp:
        await app.has_started.wait()
        return app

    async def exit_when_abandoned() -> None:
        minutes = session.home.config.exit_when_idle_minutes if listening else 0
        await attaching.wait_until_abandoned(60 * minutes)
        app.exit()

    session = app.session
    control = Control(session, "app")
    attaching = Attaching(session, control, started, session.is_as_wanted)
    Endpoints(session, control)
    control.accept(Peer(*await asyncio.open_unix_connection(sock=first)))
    async with control.listening(listening):
        waiting = asyncio.create_task(exit_when_abandoned())
        try:
            await app.run_async()
        finally:
            waiting.cancel()
            attaching.close()


def run_app(
    launch: Launch, terminal: Terminal, first: socket.socket, listening: Listening | None
) -> None:
    """`first` is the connection to the terminal that started it."""
    app = DeckApp(launch, terminal)
    app.can_detach = listening is not None
    shutdown = _Shutdown(app, listening)
    app.install_crash_guard = lambda: crash.guard(app.session)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, shutdown.request_exit)
    sys.setswitchinterval(0.001)  # the longest that the engine waits for the UI thread's GIL
    gc.freeze()  # a full collection over all imported objects would stall a reply
    app.after_warm_up = gc.freeze
    try:
        asyncio.run(_run(app, first, listening))
    finally:
        save_error = app.session.close()
    if save_error:
        raise DeckError(save_error)
    if app.return_code:
        raise DeckError("The interface crashed, as shown above. The chat is saved.")


class ServerScreen:
    """The four panes on a server's session. They are built when a terminal first attaches."""

    def __init__(self, session: Session, control: Control) -> None:
        self._session = session
        self._running: tuple[DeckApp, asyncio.Task[None]] | None = None
        self.attaching = Attaching(session, control, self._open)

    async def close(self) -> None:
        if self._running:
            app, running = self._running
            app.release("The server has stopped.")
            app.exit()
            await asyncio.wait([running])

    async def _open(self, terminal: Terminal) -> DeckApp:
        if not self._running or self._running[1].done():
            app = DeckApp(self._session, terminal)
            self._running = app, asyncio.create_task(self._run(app))
        await self._running[0].has_started.wait()
        return self._running[0]

    async def _run(self, app: DeckApp) -> None:
        try:
            await app.run_async()
        finally:
            app.has_started.set()
            app.release("The screen has closed.")
