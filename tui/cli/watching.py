"""A server's control socket, and the screen that `attach` opens through it."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

from tui.base.errors import DeckError
from tui.cli.headless import Headless
from tui.instances import sockets
from tui.instances.messages import Attach
from tui.instances.peer import Peer
from tui.server.endpoints import Endpoints
from tui.session.control import Control
from tui.session.tasks import background

if TYPE_CHECKING:
    from tui.ui.run import ServerScreen


@contextlib.asynccontextmanager
async def watchable(
    headless: Headless, say: Callable[[str], None] = lambda line: None
) -> AsyncIterator[Endpoints]:
    """Loads the model, which `ps` and `stop` needn't wait for.

    `say` gets a line for each request of an agent that `launch` has started.
    """
    session, loaded = headless.session, asyncio.Event()
    screen: ServerScreen | None = None

    async def attach(asked: Attach, peer: Peer) -> None:
        nonlocal screen
        if not asked.wanted:  # a start never returns to a server
            await loaded.wait()
            run = await background(lambda: importlib.import_module("tui.ui.run"))  # it is slow
            screen = screen or run.ServerScreen(session, control)
            await screen.attaching.attach(asked, peer)

    control, listening = Control(session, "serve"), None
    control.handlers[Attach], endpoints = attach, Endpoints(session, control, say)
    try:
        listening = sockets.listen(session.home.paths.data)
    except DeckError as error:
        headless.warn(f"{error} So ps, attach and stop won't find this server.")
    async with control.listening(listening):
        try:
            await headless.load_for_agents()
            loaded.set()
            yield endpoints
        finally:
            if screen:
                await screen.close()
