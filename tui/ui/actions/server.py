"""The command that starts and stops the HTTP server inside the app."""

import asyncio
import os

from tui.base.errors import DeckError
from tui.server import DEFAULT_HOST, DEFAULT_PORT, HOSTS_VARIABLE, KEY_VARIABLE, ORIGINS_VARIABLE
from tui.ui.actions.base import Actions


class ServerActions(Actions):
    _server_task: asyncio.Task[object] | None = None

    async def do_serve(self, port: str) -> None:
        if self.session.snapshot.is_command:
            raise DeckError("You are watching a server. `draftdeck stop` in a shell ends it.")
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
        from tui.server.guard import Access  # slow to import
        from tui.server.listening import bind, serve

        def ready(address: str) -> None:
            self.host.show_notice(f"Programs can connect to {address}. /serve stops the server.")

        origins, hosts = (
            os.environ.get(name, "").split() for name in (ORIGINS_VARIABLE, HOSTS_VARIABLE)
        )
        access = Access(os.environ.get(KEY_VARIABLE), origins, hosts)
        listener, self._server_task = bind(DEFAULT_HOST, port), asyncio.current_task()
        try:
            await serve(self.session, listener, access, ready)
        finally:
            self._server_task = None
