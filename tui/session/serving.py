"""Replies for API clients. They are not stored, and take turns with the chat's replies."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import replace

from tui.base.errors import Cancelled, DeckError
from tui.config import layers
from tui.config.layers import Layer
from tui.decoding.events import Round
from tui.engine.engine import Engine, NoModel
from tui.engine.jobs import CancelToken, Job
from tui.engine.request import Reply, ReplyEvent, Request
from tui.engine.thread import EngineThread
from tui.message.parts import Turn
from tui.session.preferences import Preferences
from tui.session.setup.home import Home
from tui.session.snapshot import Serving
from tui.session.tasks import SessionTasks

MAX_REQUESTS = 32


class Overloaded(DeckError):
    pass


class ClientRequests:
    """Submits one request to the engine at a time, so the chat waits for at most one."""

    def __init__(
        self, tasks: SessionTasks, home: Home, engine_thread: EngineThread, preferences: Preferences
    ) -> None:
        self.serving: Serving | None = None
        self._tasks = tasks
        self._home = home
        self._engine_thread = engine_thread
        self._preferences = preferences
        self._engine_lock = asyncio.Lock()
        self._waiting = 0
        self._job: Job[Reply] | None = None

    @contextlib.contextmanager
    def served_at(self, address: str) -> Iterator[None]:
        self._set_serving(Serving(address))
        try:
            yield
        finally:
            self._set_serving(None)

    def _set_serving(self, serving: Serving | None) -> None:
        self.serving = serving
        job = self._engine_thread.submit(
            lambda engine, _: engine.prompt_cache.set_serving(serving is not None),
            between_rounds=True,
        )
        self._tasks.report_failure_of(job)
        self._tasks.changed()

    def require_model(self) -> None:
        if self._engine_thread.pairing.target is None:
            raise NoModel

    def _show(self, event: Round | None = None) -> None:
        if serving := self.serving:
            stats = event.stats if event else serving.stats
            self.serving = replace(serving, requests=self._waiting, stats=stats)
            self._tasks.next_frame()

    async def generate(
        self, prompt: str | Sequence[Turn], overrides: Layer
    ) -> AsyncGenerator[Round, None]:
        """`overrides` are the request's own settings. Closing the generator stops the reply."""
        if self._waiting >= MAX_REQUESTS:
            raise Overloaded(f"{MAX_REQUESTS} requests are waiting already. Try again later.")
        self._waiting += 1
        self._show()
        try:
            async with self._engine_lock:
                events = asyncio.Queue[Round | None]()
                job = self._job = self._start(prompt, overrides, events)
                try:
                    while event := await events.get():
                        if event.stats.stop_reason == "cancelled":
                            raise Cancelled
                        self._show(event)
                        yield event
                except BaseException:  # the client is gone, so report the job's failure here
                    job.cancel()
                    self._tasks.report_failure_of(job)
                    raise
                job.result()
        finally:
            self._waiting -= 1
            self._show()

    def _start(
        self, prompt: str | Sequence[Turn], overrides: Layer, events: asyncio.Queue[Round | None]
    ) -> Job[Reply]:
        """Submit the job. It puts each round in `events`, and then None."""
        self.require_model()
        call = self._tasks.call
        layer = layers.merge(self._preferences.layer, overrides)
        settings = self._home.settings(self._preferences.requested.target, layer)

        def listen(event: ReplyEvent) -> None:
            if isinstance(event, Round):
                call(events.put_nowait, event)

        def generate(engine: Engine, cancel: CancelToken) -> Reply:
            cancel.check()  # the client may have left while the chat had the model
            return engine.generate(Request(prompt, settings, may_drop=False), listen, cancel)

        job = self._engine_thread.submit(generate)
        job.future.add_done_callback(lambda _: call(events.put_nowait, None))
        return job

    def stop(self) -> None:
        """Cancel the request that is being answered, because the model is about to be unloaded."""
        if self._job:
            self._job.cancel()
