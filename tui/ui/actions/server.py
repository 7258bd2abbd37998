"""Letting other programs use the pair."""

import asyncio
import os

from tui.base.errors import DeckError
from tui.server import DEFAULT_HOST, DEFAULT_PORT, KEY_VARIABLE
from tui.ui.actions.base import Actions


class ServerActions(Actions):
    _serving: asyncio.Task[object] | None = None

    async def do_serve(self, port: str) -> None:
        if self._serving:
            if port not in ("", "off"):
                raise DeckError("It is serving already. /serve stops that.")
            self._serving.cancel()
            self.host.tell("The server has stopped.")
        elif port != "off":
            if port and not (port.isdecimal() and len(port) < 6 and int(port) < 65536):
                raise DeckError(f"{port} is not a port. Write /serve, or /serve {DEFAULT_PORT}.")
            await self._serve(int(port or DEFAULT_PORT))

    async def _serve(self, port: int) -> None:
        from tui.server.listening import bind, serve  # slow to import

        def ready(address: str) -> None:
            self.host.tell(f"Programs can use {address}. /serve again stops that.")

        listener, self._serving = bind(DEFAULT_HOST, port), asyncio.current_task()
        try:
            await serve(self.session, listener, os.environ.get(KEY_VARIABLE), ready)
        finally:
            self._serving = None
