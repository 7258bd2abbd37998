"""Decides which terminal has the app, and when an app that has none has been idle for too long."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from tui.instances.messages import Attach, Exiting, Terminal, Wanted
from tui.instances.peer import Peer
from tui.session.control import Control
from tui.session.session import Session
from tui.ui.detachable import DetachableApp
from tui.ui.driver import Link

_TAKEN = "Another terminal has taken over. `draftdeck attach` takes it back."


class Attaching:
    def __init__(
        self,
        session: Session,
        control: Control,
        open_app: Callable[[Terminal], Awaitable[DetachableApp]],
        may_return_to: Callable[[Wanted], bool] = lambda _: False,
    ) -> None:
        """`open_app` gives the running app, and starts it for its first terminal."""
        self._session = session
        self._open_app = open_app
        self._may_return_to = may_return_to
        self._app: DetachableApp | None = None
        self._deciding = asyncio.Lock()
        self._has_closed = False
        control.handlers[Attach] = self.attach
        control.is_attached = lambda: bool(self._app and self._app.link)

    async def attach(self, asked: Attach, peer: Peer) -> None:
        async with self._deciding:
            if self._has_closed or (asked.wanted and not self._may_return_to(asked.wanted)):
                return
            self._app = app = await self._open_app(asked.terminal)
            if app.link and asked.wanted and await app.link.answers():
                return
            if app.link:
                app.link.release(_TAKEN, may_be_frozen=True)
            app.attach(link := Link(asked.terminal, peer))
        try:
            await link.read(lambda message: app.post_from(link, message))
        finally:
            if app.link is link:
                app.attach(None)

    def close(self) -> None:
        """The terminal's connection stays open until the process has ended, and freed all."""
        self._has_closed = True
        if self._app and (link := self._app.link):
            link.peer.send(Exiting())
            link.peer.keep_open_until_exit()

    async def wait_until_abandoned(self, seconds: float) -> None:
        """Until the app has had no terminal and no work for so long, unless `/detach` left it."""
        last_active = time.monotonic()
        while True:
            await asyncio.sleep(min(max(seconds / 10, 0.05), 1))
            app = self._app
            is_kept = self._deciding.locked() or bool(app and (app.link or app.is_kept))
            if is_kept or (seconds and self._session.was_needed_since(last_active)):
                last_active = time.monotonic()
            elif time.monotonic() >= last_active + seconds:
                self._has_closed = True
                return
