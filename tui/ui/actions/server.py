"""The command that starts and stops the HTTP server inside the app."""

import asyncio
import os

from tui.base.errors import DeckError
from tui.server import DEFAULT_HOST, DEFAULT_PORT, KEY_VARIABLE
from tui.ui.actions.base import Actions


class ServerActions(Actions):
    _server_task: asyncio.Task[object] | None = None

    async def do_serve(self, port: str) -> None:
        if self._server_task:
            if port not in ("", "off"):
                raise DeckError("The server is already running. /serve stops it.")
            self._server_task.cancel()
            self.host.show_notice("The server has stopped.")
        elif port != "off":
            if port and not (port.isdecimal() and len(port) < 6 and int(port) < 65536):
                raise DeckError(f"{port} is not a port. Write /serve, or /serve {DEFAULT_PORT}.")
            await self._serve(int(port or DEFAULT_PORT))

    async def _serve(self, port: int) -> None:
        from tui.server.listening import bind, serve  # slow to import

        def ready(address: str) -> None:
            self.host.show_notice(f"Programs can connect to {address}. /serve stops the server.")

        listener, self._server_task = bind(DEFAULT_HOST, port), asyncio.current_task()
        try:
            await serve(self.session, listener, os.environ.get(KEY_VARIABLE), ready)
        finally:
            self._server_task = None
