"""Which of the registry's models answers a client, and making room for one that isn't loaded."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import structs

from tui.base.errors import OutOfMemory
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import LoadSettings
from tui.engine.draft import Draft
from tui.engine.engine import Engine, NoModel
from tui.engine.events import Notice, Pairing
from tui.engine.memory_budget import MemoryBudget
from tui.engine.registry import MAIN, Registry
from tui.library import placement, projectors
from tui.library.info import ModelInfo
from tui.monitor.memory import read_memory
from tui.session.machine import holders
from tui.session.models.library import Library
from tui.session.models.offers import Offer, Offers
from tui.session.preferences import Preferences
from tui.session.setup.home import Home
from tui.session.setup.launch import OF_ONE_MODEL
from tui.session.tasks import SessionTasks, background


@dataclass(frozen=True)
class Naming:
    """How a server treats the name in a request."""

    aliases: tuple[str, ...] = ()  # of the main model, which replies under the first
    by_name: bool = False  # a request may ask for another model
    flags: Layer = field(default_factory=dict)  # the command line's, which apply to those too
    context: int = 0  # that they get where it fits, unless one is set


@dataclass(frozen=True)
class Served:
    """What answers one request."""

    engine: Engine
    name: str | None  # None for the main model, which may be replaced until the request starts
    layer: Layer


class ModelPool:
    """A model stays loaded until another needs its memory. The least recently used goes first."""

    def __init__(
        self,
        tasks: SessionTasks,
        home: Home,
        registry: Registry,
        preferences: Preferences,
        library: Library,
        target: Callable[[], ModelInfo | None],
    ) -> None:
        self.naming = Naming()
        self.offers = Offers(home)
        self.lent: list[Engine] = []  # to commands, which would fail if it went to sleep
        self._tasks = tasks
        self._home = home
        self._registry = registry
        self._preferences = preferences
        self._library = library
        self._target = target
        self._load_lock = asyncio.Lock()
        self._asked_at: dict[Engine, float] = {}
        self._before_sleep: dict[Engine, Pairing] = {}

    @property
    def is_asleep(self) -> bool:
        main = self._registry.main
        is_user_loading = self._target() is not None and main.pairing.target is None
        return main in self._before_sleep and not (main.is_ready or is_user_loading)

    @property
    def pairing(self) -> Pairing:
        """The main model's, or the one that it will wake with."""
        main = self._registry.main
        return self._before_sleep[main] if self.is_asleep else main.pairing

    @property
    def _loads_on_demand(self) -> bool:
        return self.naming.by_name or self.is_asleep

    @property
    def main(self) -> ModelInfo:
        """The model that answers a request with no name. It may be loading, or have made room."""
        if model := self._preferences.requested.target if self._loads_on_demand else self._target():
            return model
        raise NoModel

    def main_name(self, model: ModelInfo | None = None) -> str:
        return next(iter(self.naming.aliases), (model or self.main).name)

    async def name_for(self, asked: str | None) -> str:
        offer = await self._offer(asked)
        return offer.name if offer else self.main_name()

    async def can_see(self, asked: str | None) -> bool:
        """It loads no model."""
        offer = await self._offer(asked)
        model = offer.model if offer else self.main
        layer = self._layer(offer) if offer else self._preferences.layer
        return bool(projectors.in_use(model, self._home.settings(model, layer).load))

    async def _offer(self, asked: str | None) -> Offer | None:
        """None for the main model under its own name."""
        if not (self.naming.by_name and asked):
            return None
        is_main = asked.casefold() in map(str.casefold, (self.main_name(), *self.naming.aliases))
        return None if is_main else await self.offers.chat_model(asked)

    def loaded_context(self, offer: Offer) -> int | None:
        engine = self._registry.engines.get(self._key_for(offer))
        return engine.pairing.target.n_ctx if engine and engine.pairing.target else None

    def _layer(self, offer: Offer) -> Layer:
        if offer.model.path == self.main.path and not offer.layer:
            return self._preferences.layer
        flags = layers.apply(self.naming.flags, dict.fromkeys(OF_ONE_MODEL))
        return layers.merge(offer.layer, flags)

    def _key_for(self, offer: Offer) -> str:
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

    async def served(self, asked: str | None, is_use: bool = True) -> Served:
        """Wait until the model for this name is loaded. It stays so until the next await."""
        offer = await self._offer(asked)
        engine = self._registry.engine(self._key_for(offer) if offer else MAIN)
        if self._loads_on_demand and not engine.is_ready:  # or else it waits behind the load
            async with self._load_lock:
                if not engine.is_ready:
                    # A client that gives up on a slow load will try again.
                    loading = asyncio.ensure_future(self._load(engine, offer))
                    try:
                        await asyncio.shield(loading)
                    finally:
                        await asyncio.gather(loading, return_exceptions=True)
        if is_use:
            self._asked_at[engine] = time.monotonic()
        layer = self._layer(offer) if offer else self._preferences.layer
        return Served(engine, offer.name if offer else None, layer)

    async def _load(self, engine: Engine, offer: Offer | None) -> None:
        if offer and engine is not self._registry.main:
            model, layer = offer.model, self._layer(offer)
            draft = offer.draft or await self._library.usual_draft(model)
        else:
            model, layer = self.main, self._preferences.layer
            draft = self._preferences.requested.draft
        settings, before = self._home.settings(model, layer), self._before_sleep.get(engine)
        if before and engine is not self._registry.main:  # whose context the preferences keep
            settings = structs.replace(settings, load=before.load)
        load = settings.load
        budget = await self._make_room(model, draft, load, engine is self._registry.main)
        if load.ctx_size is None and not before:
            wanted, given = self.naming.context, layers.merge(self._home.config_layer, layer)
            chosen = await background(
                lambda: budget.session_context(wanted, model, draft, load, given)
            )
            settings = self._home.settings(model, layers.apply(layer, chosen.settings))
            if chosen.cost:
                size = f"{model.name} has a context of {chosen.plan.target.n_ctx} tokens."
                self._tasks.emit(Notice(f"{size} {chosen.cost}", "information"))
        try:
            await self._tasks.result(engine.load(model, draft, settings))
        except Exception:
            await self._tasks.result(engine.unload())
            raise
        if not self._registry.thread.is_busy:
            await self._tasks.result(engine.probe())
        self._before_sleep.pop(engine, None)
        self._asked_at[engine] = time.monotonic()

    def unused_since(self, moment: float) -> list[Engine]:
        engines = () if self._load_lock.locked() else self._registry.engines.values()
        idle = (e for e in engines if e.is_ready and not (e.is_busy or e in self.lent))
        return [e for e in idle if max(e.last_used, self._asked_at.get(e, 0)) < moment]

    def sleep(self, moment: float) -> list[ModelInfo]:
        """Unload the models that have been unused since then, each until its next request."""
        unloaded = []
        if not self._load_lock.locked():  # the user may have loaded a model meanwhile
            self._before_sleep = {e: p for e, p in self._before_sleep.items() if not e.is_ready}
        for engine in self.unused_since(moment):
            pairing = self._before_sleep[engine] = engine.pairing
            unloaded += [pairing.target.model] if pairing.target else []
            self._tasks.report_failure_of(engine.unload())
        for holder in (self._registry.embeddings, self._registry.rerankers):
            if model := holder.unused_since(moment):
                unloaded.append(model)
                self._tasks.report_failure_of(holder.unload())
        return unloaded

    async def _make_room(
        self, model: ModelInfo, draft: Draft, load: LoadSettings, has_fitted: bool
    ) -> MemoryBudget:
        """Unload models until this one fits. None is unloaded if that wouldn't be enough."""
        while True:
            memory, devices = await background(read_memory), self._registry.hardware.devices
            loaded = [engine for engine in self._registry.engines.values() if engine.pairing.target]
            pairings = [engine.pairing for engine in loaded]
            budget = MemoryBudget.beside(pairings, devices, memory)
            alone = MemoryBudget.after_unloading(*pairings, devices=devices, memory=memory)
            plan, best = budget.plan(model, draft, load), alone.plan(model, draft, load)
            if not (best.fits or has_fitted):
                shortage = placement.ram_shortage(best) + await holders.describe(self._home)
                raise OutOfMemory(f"{model.name} can't be loaded. {shortage}")
            if not loaded or (plan.fits and not best.target.is_faster_than(plan.target)):
                return budget
            least_needed = min(loaded, key=lambda engine: engine.last_used)
            await self._tasks.result(least_needed.unload())
