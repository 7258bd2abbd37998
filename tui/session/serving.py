"""Replies for other programs. They are stored nowhere, and take turns with the chat's."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import replace

from tui.base.errors import Cancelled, DeckError
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import Settings
from tui.decoding.events import PrefillProgress, Round
from tui.engine.engine import Engine, NoModel
from tui.engine.jobs import CancelToken, Job
from tui.engine.request import Reply, Request
from tui.engine.thread import EngineThread
from tui.prompt.template import Turn
from tui.session.preferences import Preferences
from tui.session.setup.home import Home
from tui.session.snapshot import Serving
from tui.session.tasks import SessionTasks

MOST_REQUESTS = 32


class Overloaded(DeckError):
    pass


class ClientRequests:
    """One is with the engine at a time, so the chat never waits for more than that."""

    def __init__(
        self, tasks: SessionTasks, home: Home, engine_thread: EngineThread, preferences: Preferences
    ) -> None:
        self.serving: Serving | None = None
        self._tasks = tasks
        self._home = home
        self._engine_thread = engine_thread
        self._preferences = preferences
        self._turn = asyncio.Lock()
        self._waiting = 0
        self._job: Job[Reply] | None = None

    @contextlib.contextmanager
    def served_at(self, address: str) -> Iterator[None]:
        def keep_prefixes(megabytes: int) -> None:
            self._engine_thread.submit(
                lambda engine, _: engine.prefixes.set_budget(megabytes << 20), True
            )

        self.serving = Serving(address)
        keep_prefixes(self._home.config.prefix_memory_mb)
        self._tasks.changed()
        try:
            yield
        finally:
            self.serving = None
            keep_prefixes(0)
            self._tasks.changed()

    def require_model(self) -> None:
        if self._engine_thread.pairing.target is None:
            raise NoModel

    def _show(self, event: Round | None = None) -> None:
        if serving := self.serving:
            stats = event.stats if event else serving.stats
            self.serving = replace(serving, requests=self._waiting, stats=stats)
            self._tasks.next_frame()

    async def answer(
        self, prompt: str | Sequence[Turn], wishes: Layer
    ) -> AsyncGenerator[Round, None]:
        """A text is carried on with no template. Closing the generator stops the reply."""
        if self._waiting >= MOST_REQUESTS:
            raise Overloaded(f"{MOST_REQUESTS} requests are waiting already. Try again later.")
        self._waiting += 1
        self._show()
        try:
            async with self._turn:
                events = asyncio.Queue[Round | None]()
                job = self._job = self._start(prompt, wishes, events)
                try:
                    while (event := await events.get()) and event.stats.stop_reason != "cancelled":
                        self._show(event)
                        yield event
                    if event:
                        raise Cancelled
                    job.future.result()
                finally:
                    job.cancel()
        finally:
            self._waiting -= 1
            self._show()

    def _start(
        self, prompt: str | Sequence[Turn], wishes: Layer, events: asyncio.Queue[Round | None]
    ) -> Job[Reply]:
        """The events end with None."""
        self.require_model()
        call = self._tasks.call
        layer = layers.merge(self._preferences.layer, wishes)
        settings = self._home.settings(self._preferences.asked.target, layer)

        def listen(event: PrefillProgress | Round) -> None:
            if isinstance(event, Round):
                call(events.put_nowait, event)

        job = self._engine_thread.submit(
            lambda engine, c: _write(engine, prompt, settings, listen, c)
        )
        job.future.add_done_callback(lambda _: call(events.put_nowait, None))
        return job

    def stop(self) -> None:
        """The one that is being answered, since the model is about to go."""
        if self._job:
            self._job.cancel()


def _write(
    engine: Engine,
    asked: str | Sequence[Turn],
    settings: Settings,
    listen: Callable[[PrefillProgress | Round], None],
    cancel: CancelToken,
) -> Reply:
    cancel.check()
    if isinstance(asked, str):
        prompt = engine.target.prompts(settings.prompt.template).verbatim(asked)
    else:
        prompt = engine.prompt(Request(asked, settings, may_drop=False))
    engine.prefixes.prepare(engine.target, prompt.tokens, for_chat=False)
    return engine.write(prompt, settings, listen, cancel)
