"""The models that the server's clients may ask for by name, and which of them are in memory."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from tui.base.errors import OutOfMemory
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import Load, Settings
from tui.engine.draft import Draft
from tui.engine.engine import Engine, NoModel
from tui.engine.events import Pairing
from tui.engine.jobs import CancelToken
from tui.engine.memory_budget import MemoryBudget
from tui.engine.thread import MAIN, EngineThread
from tui.library import placement
from tui.library.info import ModelInfo
from tui.monitor.memory import read_memory
from tui.session.models.library import Library
from tui.session.models.loading import Loading
from tui.session.models.offers import Offer, Offers
from tui.session.preferences import Preferences
from tui.session.setup.home import Home
from tui.session.tasks import SessionTasks, background

_ONLY_FOR_MAIN = ("target", "draft", "load.mmproj", "prompt.template")


@dataclass(frozen=True)
class Naming:
    """How a server treats the name in a request."""

    alias: str | None = None  # of the main model
    by_name: bool = False  # a request may ask for another model
    flags: Layer = field(default_factory=dict)  # the command line's, which apply to those too
    context: int = 0  # that they get where it fits, unless one is set


@dataclass(frozen=True)
class Served:
    """What answers one request."""

    engine: str
    name: str | None  # None for the main model, which may be replaced until the request starts
    layer: Layer


@dataclass
class _Usage:
    requests: int = 0
    last_used: float = 0.0
    is_leaving: bool = False  # it is unloaded once its requests have ended
    is_unused: asyncio.Event = field(default_factory=asyncio.Event)


class ModelPool:
    """A model stays loaded until another needs its memory. The least recently used goes first."""

    def __init__(
        self,
        tasks: SessionTasks,
        home: Home,
        engine_thread: EngineThread,
        preferences: Preferences,
        library: Library,
        loading: Loading,
    ) -> None:
        self.naming = Naming()
        self.offers = Offers(home)
        self._tasks = tasks
        self._home = home
        self._engine_thread = engine_thread
        self._preferences = preferences
        self._library = library
        self._loading = loading
        self._usage = {MAIN: _Usage()}  # by engine; the others are here only while they are loaded
        self._load_lock = asyncio.Lock()

    @property
    def main(self) -> ModelInfo:
        """The model that answers a request with no name, or with one that isn't known."""
        requested = self._preferences.requested.target if self.naming.by_name else None
        if model := self._loading.target or requested:
            return model
        raise NoModel

    def main_name(self, model: ModelInfo | None = None) -> str:
        return self.naming.alias or (model or self.main).name

    async def name_for(self, asked: str | None) -> str:
        offer = await self._offer(asked)
        return offer.name if offer else self.main_name()

    async def _offer(self, asked: str | None) -> Offer | None:
        """None for the main model under its own name."""
        if not (self.naming.by_name and asked) or asked.casefold() == self.main_name().casefold():
            return None
        return await self.offers.chat_model(asked)

    def loaded_context(self, offer: Offer) -> int | None:
        pairing = self._pairings().get(self._engine_for(offer))
        return pairing.target.n_ctx if pairing and pairing.target else None

    def _layer(self, offer: Offer) -> Layer:
        if offer.model.path == self.main.path and not offer.layer:
            return self._preferences.layer
        flags = layers.apply(self.naming.flags, dict.fromkeys(_ONLY_FOR_MAIN))
        return layers.merge(offer.layer, flags)

    def _engine_for(self, offer: Offer) -> str:
        """Profiles that differ only in how they sample and prompt share an engine."""
        wanted = self._home.settings(offer.model, self._layer(offer))
        if offer.model.path == self.main.path:
            usual = self._home.settings(offer.model, self.naming.flags)
            is_usual = (wanted.load, wanted.speculation) == (usual.load, usual.speculation)
            has_its_draft = offer.draft in (None, self._preferences.requested.draft)
            if not offer.layer or (is_usual and has_its_draft):
                return MAIN
        draft = offer.draft.key if offer.draft else None
        return repr((offer.model.path, offer.model.key, draft, wanted.load, wanted.speculation))

    def _pairings(self) -> dict[str, Pairing]:
        pairings = {MAIN: self._engine_thread.pairing, **self._engine_thread.other_pairings}
        return {key: pairing for key, pairing in pairings.items() if pairing.target}

    @contextlib.asynccontextmanager
    async def using(self, asked: str | None) -> AsyncIterator[Served]:
        """Wait until the model for this name is loaded. It stays so within the block."""
        offer = await self._offer(asked)
        key = self._engine_for(offer) if offer else MAIN
        if self._is_ready(key):
            usage = self._take(key)
        else:
            async with self._load_lock:
                if not self._is_ready(key):
                    await self._load_even_if_cancelled(key, offer)
                usage = self._take(key)
        try:
            yield (
                Served(key, offer.name, self._layer(offer))
                if offer
                else Served(MAIN, None, self._preferences.layer)
            )
        finally:
            usage.requests, usage.last_used = usage.requests - 1, time.monotonic()
            if not usage.requests:
                usage.is_unused.set()

    def _is_ready(self, key: str) -> bool:
        if key == MAIN and not self.naming.by_name:
            return bool(self.main)  # a request waits behind the job that loads it
        is_loading = key == MAIN and self._loading.preparing
        usage = self._usage.get(key)
        return bool(usage and key in self._pairings() and not (usage.is_leaving or is_loading))

    def _take(self, key: str) -> _Usage:
        usage = self._usage[key]
        usage.requests += 1
        usage.is_unused.clear()
        return usage

    async def _load_even_if_cancelled(self, key: str, offer: Offer | None) -> None:
        """A client that gives up on a slow load will try again."""
        loading = asyncio.ensure_future(
            self._load_other(key, offer) if offer and key != MAIN else self._load_main()
        )
        try:
            await asyncio.shield(loading)
        except asyncio.CancelledError:
            await asyncio.gather(loading, return_exceptions=True)
            raise

    async def _load_main(self) -> None:
        requested = self._preferences.requested
        with contextlib.suppress(OutOfMemory):  # it has been loaded before, whatever the estimate
            await self._make_room(self.main, requested.draft, requested.settings.load)
        await self._loading.load_unattended(self.main, requested.draft, overcommit=True)

    async def _load_other(self, key: str, offer: Offer) -> None:
        model, layer = offer.model, self._layer(offer)
        draft = offer.draft or await self._library.usual_draft(model)
        settings: Settings = self._home.settings(model, layer)
        budget = await self._make_room(model, draft, settings.load)
        if settings.load.ctx_size is None:
            larger = budget.larger_context(self.naming.context, model, draft, settings.load)
            settings = self._home.settings(model, layers.apply(layer, {"load.ctx_size": larger}))

        def load(engine: Engine, cancel: CancelToken) -> None:
            try:
                engine.load(model, draft, settings, cancel)
                engine.probe(cancel)
            except BaseException:
                engine.unload()
                raise

        await self._tasks.result(self._engine_thread.submit(load, engine=key))
        self._usage[key] = _Usage(last_used=time.monotonic())

    async def _make_room(self, model: ModelInfo, draft: Draft, load: Load) -> MemoryBudget:
        """Unload models until this one fits. None is unloaded if that wouldn't be enough."""
        while True:
            memory, pairings = await background(read_memory), self._pairings()
            devices = self._engine_thread.hardware.devices
            budget = MemoryBudget.beside(pairings.values(), devices, memory)
            alone = MemoryBudget.after_unloading(*pairings.values(), devices=devices, memory=memory)
            plan, best = budget.plan(model, draft, load), alone.plan(model, draft, load)
            if not best.fits:
                raise OutOfMemory(f"{model.name} can't be loaded. {placement.ram_shortage(best)}")
            if not pairings or (plan.fits and not best.target.is_faster_than(plan.target)):
                return budget
            usage = self._usage
            await self._unload(min(pairings, key=lambda k: (usage[k].requests, usage[k].last_used)))

    async def _unload(self, key: str) -> None:
        usage = self._usage[key]
        usage.is_leaving = True
        try:
            while usage.requests:
                await usage.is_unused.wait()
            unload = self._engine_thread.submit(lambda engine, _: engine.unload(), engine=key)
            await self._tasks.result(unload)
        finally:
            usage.is_leaving = False
        if key != MAIN:
            del self._usage[key]
