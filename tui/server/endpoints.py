"""Servers for the agents that `launch` starts. Each has its own port and key, for one run."""

import asyncio
import contextlib
import importlib
import secrets
from collections.abc import AsyncIterator, Callable

from tui.engine.engine import NoModel
from tui.engine.events import Notice
from tui.instances.messages import Endpoint, OpenEndpoint
from tui.instances.peer import Peer
from tui.server import AGENT_CONTEXT, DEFAULT_HOST
from tui.session.control import Control
from tui.session.session import Session
from tui.session.tasks import background

_CHECK_SECONDS = 0.05


async def _until(condition: Callable[[], object]) -> None:
    while not condition():
        await asyncio.sleep(_CHECK_SECONDS)


class Endpoints:
    def __init__(
        self, session: Session, control: Control, say: Callable[[str], None] = lambda line: None
    ) -> None:
        """`say` gets the log's lines."""
        self._session = session
        self._say = say
        control.handlers[OpenEndpoint] = self._answer

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[Endpoint]:
        await background(lambda: importlib.import_module("tui.server.listening"))  # it is slow
        from tui.server.guard import Access
        from tui.server.listening import bind, listening

        pool, key = self._session.requests.models, secrets.token_hex(16)
        if not (target := pool.pairing.target):
            raise NoModel
        name, can_see = pool.main_name(target.model), pool.pairing.can_see
        listener = bind(DEFAULT_HOST, 0)
        async with listening(self._session, listener, Access(key), self._say) as server:
            yield Endpoint(server.address, key, name, target.n_ctx, can_see)

    async def all_closed(self) -> None:
        await _until(lambda: not self._session.requests.agents)

    async def _answer(self, asked: OpenEndpoint, peer: Peer) -> None:
        async def keep_open() -> None:
            await _until(lambda: not self._session.snapshot.preparing)
            if self._session.is_as_wanted(asked.wanted):
                with contextlib.suppress(NoModel):
                    await self._enlarge_context()
                    async with self.opened() as endpoint:
                        peer.send(endpoint)
                        await asyncio.Future()
            peer.writer.close()

        async with asyncio.TaskGroup() as group:
            keeping = group.create_task(keep_open())
            await peer.receive()
            keeping.cancel()

    async def _enlarge_context(self) -> None:
        """An app's own is too small for an agent. The reload waits for the replies in progress."""
        session, switcher = self._session, self._session.target_switcher

        def is_idle() -> bool:
            now = session.snapshot
            is_replying = now.writing or session.requests.unanswered or session.racing.is_running
            return not (is_replying or now.preparing)

        await session.requests.models.served(None)  # it may be asleep
        while target := (pairing := session.snapshot.pairing).target:
            chosen = await switcher.session_context(AGENT_CONTEXT, target.model, pairing.draft)
            if not (chosen and chosen.changes):
                break
            if is_idle() and session.snapshot.pairing.target is target:
                session.preferences.assume(chosen.settings)
                switcher.apply()
                size = f"For an agent, the context is now {chosen.plan.target.n_ctx} tokens."
                session.tell(Notice(f"{size} {chosen.cost}".rstrip(), "information"))
                break
            await _until(is_idle)
        await _until(lambda: not session.snapshot.preparing)
