"""Replies for API clients. They are not stored, and are batched with the chat's replies."""

import asyncio
import contextlib
import functools
import itertools
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from msgspec import structs

from tui.base.errors import Cancelled, DeckError
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import Settings
from tui.decoding.events import PrefillProgress, Round
from tui.engine.embeddings import Embedding
from tui.engine.engine import Engine, NoModel
from tui.engine.events import PlacedModel
from tui.engine.jobs import Job
from tui.engine.prompter import Prompter
from tui.engine.registry import Registry
from tui.engine.request import Input, Listener, PromptBuilt, Reply, ReplyEvent, Request
from tui.library.info import ModelInfo
from tui.message.stats import Stats
from tui.prompt.prompt import ChatOptions, Prompt
from tui.session.client_replies import ClientReplies
from tui.session.models.pool import ModelPool, Naming, Served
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
    model: str | None = None
    store: bool = True  # if not, nothing of it reaches the disk


class Accepted(NamedTuple):
    """The request is sound. It comes again if the model is replaced before the reply starts."""

    prompt: Prompt
    model: str  # the name of the one that will answer


class Started(NamedTuple):
    """The prefill has begun."""


class ChoiceRound(NamedTuple):
    choice: int
    round: Round  # without `parts`, which would pile up for a client that reads slowly


ClientEvent = Accepted | Started | ChoiceRound
_RequestFor = Callable[[PlacedModel], Request]
_Emit = Callable[[ClientEvent], None]


class ClientRequests:
    def __init__(
        self, tasks: SessionTasks, home: Home, registry: Registry, models: ModelPool
    ) -> None:
        self.models = models
        self._tasks = tasks
        self._home = home
        self._registry = registry
        self._addresses: list[str] = []  # the one for any client first
        self.agents = 0  # that have an address of their own
        self._numbers = itertools.count(1)
        self.unanswered = self._stops = 0
        self._under_way, self._last_ended = 0, time.monotonic()
        self._stats: Stats | None = None
        self._replies = ClientReplies()
        self._main_jobs: set[Job[Reply]] = set()

    @property
    def idle_since(self) -> float | None:
        """When the last request that used a model ended, or else the session began, by
        `time.monotonic`. None while one is under way.
        """
        return None if self._under_way else self._last_ended

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1
            self._last_ended = time.monotonic()

    @property
    def serving(self) -> Serving | None:
        if not self._addresses:
            return None
        thread = self._registry.thread
        return Serving(
            self._addresses[0],
            self.unanswered,
            self._stats,
            tuple(self._replies.in_progress.values()),
            self._replies.totals,
            thread.passes,
            thread.sequences_in_passes,
            self.models.is_asleep,
        )

    @contextlib.contextmanager
    def served_at(self, address: str, naming: Naming | None) -> Iterator[None]:
        """With no `naming`, the address is one agent's own."""
        self.models.naming = naming or self.models.naming
        self._set_addresses([address, *self._addresses] if naming else [*self._addresses, address])
        self.agents += not naming
        try:
            yield
        finally:
            self.agents -= not naming
            self._set_addresses([other for other in self._addresses if other != address])

    def _set_addresses(self, addresses: list[str]) -> None:
        if bool(addresses) != bool(self._addresses):
            self._stats = None
            self._tasks.report_failure_of(self._registry.set_serving(bool(addresses)))
        self._addresses = addresses
        self._tasks.changed()

    def require_model(self) -> None:
        if self.models.pairing.target is None and not self.models.naming.by_name:
            raise NoModel

    def _request(self, asked: ClientRequest, served: Served, model: ModelInfo) -> Request:
        settings: Settings = self._home.settings(model, layers.merge(served.layer, asked.settings))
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
            store=asked.store,
        )

    async def consult(
        self,
        asked: ClientRequest,
        work: Callable[[Prompter, Settings], _Result],
        is_use: bool = True,
    ) -> _Result:
        """Use the template or the tokenizer of a request's model, with its settings.

        Without `is_use` it is only a look, which keeps nothing from being idle.
        """

        def run(prompter: Prompter) -> _Result:
            return work(prompter, self._request(asked, served, prompter.placed.model).settings)

        with self._in_use() if is_use else contextlib.nullcontext():
            served = await self.models.served(asked.model, is_use)
            return await self._tasks.result(served.engine.consult(run))

    async def embed(
        self, model: ModelInfo, texts: Sequence[str], query: str | None = None
    ) -> list[Embedding]:
        """With a query, the model is a reranker."""
        holder = self._registry.embeddings if query is None else self._registry.rerankers
        with self._in_use():
            job = holder.embed(model, texts, self.models.pairing.load, query)
            return await self._tasks.result(job)

    async def generate(self, asked: ClientRequest) -> AsyncGenerator[ClientEvent, None]:
        """The first event says that the request is sound. Closing the generator stops the reply.

        The reply is written however slowly its events are taken, so no client holds up another.
        """
        if self.unanswered >= MAX_REQUESTS:
            raise Overloaded(f"{MAX_REQUESTS} requests are waiting already. Try again later.")
        events = asyncio.Queue[ClientEvent | None]()
        self.unanswered += 1
        self._tasks.next_frame()

        def done(_: object) -> None:
            self.unanswered -= 1
            self._tasks.next_frame()
            events.put_nowait(None)

        answering = asyncio.create_task(self._answer(asked, events.put_nowait))
        answering.add_done_callback(done)
        try:
            with self._in_use():
                while (event := await events.get()) is not None:
                    yield event
                await answering
        finally:
            if not answering.cancel() and not answering.cancelled():
                answering.exception()  # it has been raised, or its client has left

    async def _answer(self, asked: ClientRequest, emit: _Emit) -> None:
        """If the user replaces the model before the first token, the new one answers."""
        number = next(self._numbers)
        while True:
            served, stops = await self.models.served(asked.model), self._stops
            replies = await self._write(asked, served, number, emit)
            if all(reply.stats.stop_reason != "cancelled" for reply in replies):
                break
            has_begun = any(r.tokens or r.stats.stop_reason != "cancelled" for r in replies)
            if has_begun or stops == self._stops:
                raise Cancelled

    async def _write(
        self, asked: ClientRequest, served: Served, number: int, emit: _Emit
    ) -> list[Reply]:
        """All the choices at once."""

        def pass_on(choice: int, event: ReplyEvent) -> None:
            if isinstance(event, PromptBuilt):
                emit(Accepted(event.prompt, served.name or self.models.main_name(event.model)))
            elif isinstance(event, PrefillProgress):
                emit(Started())
            elif event.stats.stop_reason != "cancelled":
                emit(ChoiceRound(choice, replace(event, parts=())))

        def request_for(loaded: PlacedModel) -> Request:
            return self._request(asked, served, loaded.model)

        with self._writing(served.engine, request_for, number, asked.choices, pass_on) as jobs:
            return await asyncio.gather(*(self._result(job) for job in jobs))

    @contextlib.contextmanager
    def lending(self, engine: Engine) -> Iterator[None]:
        """Nothing counts as idle meanwhile, however long the borrower's tools take."""
        self.models.lent.append(engine)
        try:
            with self._in_use():
                yield
        finally:
            self.models.lent.remove(engine)

    async def lend(
        self,
        engine: Engine,
        request_for: _RequestFor,
        listen: Listener,
        stopped: asyncio.Future[None],
    ) -> Reply:
        """A reply for a command. Once `stopped` is done, it ends as far as it has got."""
        number = next(self._numbers)
        self.unanswered += 1
        try:
            with self._writing(engine, request_for, number, 1, lambda _, e: listen(e)) as (job,):
                stopped.add_done_callback(lambda _: job.cancel())
                return await self._result(job)
        finally:
            self.unanswered -= 1
            self._tasks.next_frame()

    @contextlib.contextmanager
    def _writing(
        self,
        engine: Engine,
        request_for: _RequestFor,
        number: int,
        choices: int,
        listen: Callable[[int, ReplyEvent], None],
    ) -> Iterator[list[Job[Reply]]]:
        """`listen` is called on the loop, before the job's result arrives there."""
        is_wanted = True
        request: Request

        def made_for(loaded: PlacedModel) -> Request:
            nonlocal request
            request = request_for(loaded)
            return request

        def note(choice: int, event: ReplyEvent) -> None:
            if not is_wanted:
                return
            if isinstance(event, PrefillProgress):
                sampling = request.settings.sampling
                self._replies.note_prefill((number, choice), event, engine.pairing, sampling)
            elif isinstance(event, Round) and event.stats.stop_reason != "cancelled":
                self._stats = event.stats
                self._replies.note_round((number, choice), event.stats)
            listen(choice, event)
            self._tasks.next_frame()

        listeners = [functools.partial(self._tasks.call, note, n) for n in range(choices)]
        jobs = engine.start(made_for, listeners)
        self._main_jobs.update(jobs if engine is self._registry.main else ())
        try:
            yield jobs
        finally:
            is_wanted = False
            self._main_jobs.difference_update(jobs)
            for choice, job in enumerate(jobs):
                self._replies.end((number, choice))
                if not job.future.done():  # nobody is left to be told of its failure
                    job.cancel()
                    self._tasks.report_failure_of(job)

    async def _result(self, job: Job[Reply]) -> Reply:
        ended = asyncio.Event()
        job.future.add_done_callback(lambda _: self._tasks.call(ended.set))
        await ended.wait()
        return job.result()

    def stop(self) -> None:
        """Cancel the main model's requests, because it is about to be unloaded."""
        self._stops += 1
        for job in self._main_jobs:
            job.cancel()
