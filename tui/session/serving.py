"""Replies for API clients. They are not stored, and take turns with the chat's replies."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from msgspec import structs

from tui.base.errors import Cancelled, DeckError
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import Settings
from tui.decoding.events import Round
from tui.engine.engine import Engine, NoModel
from tui.engine.jobs import CancelToken, Job
from tui.engine.request import Input, PromptBuilt, Reply, ReplyEvent, Request, seeded
from tui.engine.thread import EngineThread
from tui.prompt.prompt import ChatOptions
from tui.session.preferences import Preferences
from tui.session.setup.home import Home
from tui.session.snapshot import Serving
from tui.session.tasks import SessionTasks

_Result = TypeVar("_Result")
MAX_REQUESTS = 32


class Overloaded(DeckError):
    pass


@dataclass(frozen=True)
class ClientRequest:
    """A request in any protocol. The server's own settings fill in what it leaves out."""

    prompt: Input
    settings: Layer = field(default_factory=dict)
    options: ChatOptions = field(default_factory=ChatOptions)
    instruction: str = ""  # is added to the system prompt, whoever gave that
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    top_logprobs: int | None = None
    choices: int = 1


class ChoiceRound(NamedTuple):
    choice: int
    round: Round  # without `parts`, which would pile up for a client that reads slowly


ClientEvent = PromptBuilt | ChoiceRound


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

    def settings(self, asked: Layer) -> Settings:
        layer = layers.merge(self._preferences.layer, asked)
        return self._home.settings(self._preferences.requested.target, layer)

    def request(self, asked: ClientRequest) -> Request:
        settings = self.settings(asked.settings)
        if asked.instruction:
            system = "\n\n".join(filter(None, (settings.system, asked.instruction)))
            settings = structs.replace(settings, system=system)
        return Request(
            asked.prompt,
            settings,
            may_drop=False,
            options=asked.options,
            logit_bias=asked.logit_bias,
            top_logprobs=asked.top_logprobs,
        )

    async def consult(self, work: Callable[[Engine], _Result]) -> _Result:
        """Run something short on the engine's thread, without waiting for a reply's end."""
        self.require_model()

        def run(engine: Engine, cancel: CancelToken) -> _Result:
            cancel.check()
            return work(engine)

        job = self._engine_thread.submit(run, between_rounds=True)
        try:
            return await asyncio.wrap_future(job.future)
        finally:
            job.cancel()

    async def generate(self, asked: ClientRequest) -> AsyncGenerator[ClientEvent, None]:
        """The first event says that the request is sound. Closing the generator stops the reply.

        The reply is written however slowly its events are taken, so no client holds up another.
        """
        if self._waiting >= MAX_REQUESTS:
            raise Overloaded(f"{MAX_REQUESTS} requests are waiting already. Try again later.")
        events = asyncio.Queue[ClientEvent | None]()
        self._waiting += 1
        self._show()

        def done(_: object) -> None:
            self._waiting -= 1
            self._show()
            events.put_nowait(None)

        answering = asyncio.create_task(self._answer(asked, events.put_nowait))
        answering.add_done_callback(done)
        try:
            while event := await events.get():
                yield event
            await answering
        finally:
            if not answering.cancel() and not answering.cancelled():
                answering.exception()  # it has been raised, or its client has left

    async def _answer(self, asked: ClientRequest, emit: Callable[[ClientEvent], None]) -> None:
        self.require_model()
        checked = self.request(asked)
        emit(PromptBuilt(await self.consult(lambda engine: engine.check(checked))))
        for choice in range(asked.choices):
            async with self._engine_lock:
                self.require_model()
                request = self.request(asked)  # the model may have changed meanwhile
                settings = seeded(request.settings)
                seed = (settings.sampling.seed + choice) % (1 << 63)
                sampling = structs.replace(settings.sampling, seed=seed)
                settings = structs.replace(settings, sampling=sampling)
                await self._write(replace(request, settings=settings), choice, emit)

    async def _write(
        self, request: Request, choice: int, emit: Callable[[ClientEvent], None]
    ) -> None:
        def pass_on(event: Round) -> None:
            self._show(event)
            emit(ChoiceRound(choice, replace(event, parts=())))

        def listen(event: ReplyEvent) -> None:
            if isinstance(event, Round) and event.stats.stop_reason != "cancelled":
                self._tasks.call(pass_on, event)

        def generate(engine: Engine, cancel: CancelToken) -> Reply:
            cancel.check()  # the client may have left while the chat had the model
            return engine.generate(request, listen, cancel)

        job = self._job = self._engine_thread.submit(generate)
        ended = asyncio.Event()
        job.future.add_done_callback(lambda _: self._tasks.call(ended.set))
        try:
            await ended.wait()
        except BaseException:  # the client is gone, so report the job's failure here
            job.cancel()
            self._tasks.report_failure_of(job)
            raise
        if job.result().stats.stop_reason == "cancelled":
            raise Cancelled
        self.save_repeated_prefix()

    def save_repeated_prefix(self) -> asyncio.Task[None]:
        """Call it right after a reply outside the chat."""
        job = self._engine_thread.submit(lambda engine, _: engine.save_repeated_prefix())
        return self._tasks.finish_in_background(job)

    def stop(self) -> None:
        """Cancel the request that is being answered, because the model is about to be unloaded."""
        if self._job:
            self._job.cancel()
