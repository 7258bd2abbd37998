"""Finding, fetching and loading a pairing."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Literal

from tui.base.errors import Cancelled, DeckError, OutOfMemory
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import OFF, LoadSettings
from tui.engine.draft import LOOKUP, Draft, DraftModel
from tui.engine.events import Notice
from tui.engine.memory_budget import MemoryBudget
from tui.engine.registry import Registry
from tui.hub.starters import Source, Starter
from tui.library import placement
from tui.library.info import ModelInfo
from tui.library.session_context import SessionContext
from tui.monitor.memory import read_memory
from tui.session.events import ShortOfMemory
from tui.session.machine import holders
from tui.session.models.draft_switcher import DraftSwitcher
from tui.session.models.library import Library
from tui.session.preferences import Preferences, Profile
from tui.session.setup.home import Home
from tui.session.tasks import LatestTask, SessionTasks, background

Answer = Literal["smaller", "anyway", "cancel"]


class TargetSwitcher:
    """One pairing is prepared at a time, and a new request takes over from the last."""

    def __init__(
        self,
        tasks: SessionTasks,
        home: Home,
        registry: Registry,
        preferences: Preferences,
        library: Library,
        draft_switcher: DraftSwitcher,
        free_engine: Callable[[], None],
        prepared: Callable[[], None],
    ) -> None:
        """`free_engine` stops whatever uses the models, before they are replaced."""
        self.problem: str | None = None  # why the last load failed
        self._tasks = tasks
        self._home = home
        self._registry = registry
        self._preferences = preferences
        self._library = library
        self._draft_switcher = draft_switcher
        self._free_engine = free_engine
        self._preparing = LatestTask(tasks, prepared)
        self._incoming: tuple[ModelInfo, LoadSettings] | None = None
        self._layer_at_request: Layer = {}
        self._stopped = False  # by the user, and not by a newer request
        self._answer: asyncio.Future[Answer] | None = None

    @property
    def preparing(self) -> bool:
        return self._preparing.busy

    @property
    def awaits_answer(self) -> bool:
        """To `ShortOfMemory`."""
        return bool(self._answer and not self._answer.done())

    @property
    def target(self) -> ModelInfo | None:
        """The model that is loaded, or being loaded."""
        present = self._incoming or self._loaded()
        return present[0] if present else None

    def _loaded(self) -> tuple[ModelInfo, LoadSettings] | None:
        pairing = self._registry.main.pairing
        return (pairing.target.model, pairing.load) if pairing.target else None

    async def memory_budget(self, load: LoadSettings | None = None) -> MemoryBudget:
        """With no model loaded, `load`'s devices are listed first. A worker has one client."""
        engine, hardware = self._registry.main, self._registry.hardware
        if load and engine.pairing.target is None:
            await self._tasks.result(engine.run(lambda _: hardware.survey(load.rpc)))
        memory = await background(read_memory)
        return MemoryBudget.after_unloading(engine.pairing, devices=hardware.devices, memory=memory)

    def _prepare(self, steps: Callable[[], Coroutine[Any, Any, None]]) -> asyncio.Task[None]:
        async def prepare() -> None:
            try:
                await steps()
            except OutOfMemory as error:
                self.problem = f"{error}{await holders.describe(self._home)}"
                raise OutOfMemory(self.problem) from error
            except DeckError as error:
                self.problem = str(error)
                raise
            finally:
                self._incoming = None
                self._library.update_verdicts(self.target)

        self.problem, self._layer_at_request = None, self._preferences.layer
        self._stopped = False
        return self._preparing.run(prepare)

    def stop(self) -> None:
        self._stopped = True
        self._preparing.cancel()

    def open(self, skip_if_crashed: bool) -> asyncio.Task[None]:
        """Load the pairing that the settings name.

        With `skip_if_crashed`, refuse a model that was in use when the process last crashed.
        """
        layer, profile = self._preferences.layer, self._preferences.profile
        return self._prepare(lambda: self._open(layer, profile, skip_if_crashed))

    def open_profile(self, name: str) -> asyncio.Task[None]:
        layer = self._home.profiles.load(name)
        return self._prepare(lambda: self._open(layer, Profile(name, layer), switching=True))

    async def _open(
        self,
        layer: Layer,
        profile: Profile | None,
        skip_if_crashed: bool = False,
        switching: bool = False,
    ) -> None:
        named = layers.build(self._home.config_layer, layer)
        model = await self._library.find(named.target or "", stored=True)
        state = await background(self._home.state.read)
        if skip_if_crashed and model.path in state.suspects:
            raise DeckError(
                f"draftdeck stopped unexpectedly with {model.label} last time, so it was not "
                f"loaded. Choose it in the library to try again. The log is {self._home.paths.log}"
            )
        default = await self._library.default_draft(model)
        name = named.draft or (None if profile else state.last_draft(model.path))
        draft = (
            await self._draft_or_none(self._library.find_draft(name, stored=True))
            if name
            else default
        )
        if profile:
            profile = Profile(
                profile.name, profile.saved, await self._resolved_paths(profile.saved, default)
            )
        await self._load(model, draft, layer, profile, switching)

    async def _resolved_paths(self, saved: Layer, default: Draft) -> dict[str, str]:
        named = layers.build(self._home.config_layer, saved)
        target = await self._library.on_disk(named.target or "", as_draft=False)
        draft = await self._library.on_disk(named.draft or default.setting)
        found = {"target": target.model.setting} if target and target.model else {}
        return found | ({"draft": draft.setting} if draft else {})

    async def _draft_or_none(self, finding: Coroutine[Any, Any, Draft]) -> Draft | None:
        try:
            return await finding
        except DeckError as error:
            self._draft_switcher.failed(None, error)
            return None

    def choose(self, model: ModelInfo, draft: Draft | None = None) -> asyncio.Task[None]:
        """Load a target. With no `draft` given, it gets the draft that it had last."""
        model.require_usable()
        return self._prepare(lambda: self._choose(model, draft))

    def load_unattended(self, model: ModelInfo, draft: Draft | None = None) -> asyncio.Task[None]:
        """`choose`, for a program. The choice isn't saved, and short memory gets only a warning."""
        model.require_usable()
        return self._prepare(lambda: self._choose(model, draft, attended=False, saved=False))

    def try_out(self, model: ModelInfo) -> asyncio.Task[None]:
        """`choose`, but the choice isn't saved."""
        return self._prepare(lambda: self._choose(model, None, saved=False))

    def way_back(self) -> Callable[[], asyncio.Task[None]] | None:
        """What loads the present pairing again, with its present settings."""
        model, preferences = self.target, self._preferences
        present = preferences.requested.draft, preferences.layer, preferences.profile
        return (lambda: self._prepare(lambda: self._load(model, *present))) if model else None

    async def choose_named(self, name: str) -> None:
        """Load a model by name. During a download the current model answers, or messages queue."""

        async def find_and_choose() -> None:
            await self._choose(await self._library.find(name), None)

        if self.target or self.preparing:
            self.choose(await self._library.find(name))
        else:
            self._prepare(find_and_choose)

    async def _choose(
        self, model: ModelInfo, draft: Draft | None, attended: bool = True, saved: bool = True
    ) -> None:
        draft = draft or await self._library.usual_draft(model)
        layer, before = self._layer_at_request, self._preferences.requested.target
        if before and before.path != model.path and layers.build(layer).load.mmproj != OFF:
            layer = layers.apply(layer, {"load.mmproj": None})  # that was the other model's
        await self._load(
            model, draft, layer, self._preferences.profile, attended=attended, saved=saved
        )

    def start_with(self, pair: Starter) -> asyncio.Task[None]:
        async def fetch_draft(source: Source) -> Draft:
            return DraftModel(await self._library.fetch(source.sources))

        async def fetch_and_load() -> None:
            target = await self._library.fetch(pair.target.sources)
            draft = await self._draft_or_none(fetch_draft(pair.draft)) if pair.draft else None
            draft = draft or await self._library.default_draft(target)
            await self._load(target, draft, self._layer_at_request, None)

        return self._prepare(fetch_and_load)

    def apply(self) -> None:
        """Reload the target, if the requested load settings differ from those in effect."""
        # A request that hasn't started loading yet will read the new settings itself.
        present = self._incoming if self.preparing else self._loaded()
        if present and present[1] != self._preferences.requested.settings.load:
            self._prepare(lambda: self._reload(present[0], self._preferences.layer))

    def wake(self, model: ModelInfo) -> None:
        """Load the requested pairing again, which an idle server has unloaded."""

        async def wake() -> None:
            await self._tasks.result(self._registry.main.run(lambda _: None))  # after the unloading
            await self._put_into_effect(model, None)

        if not self.preparing:
            self._prepare(wake)

    async def _reload(self, model: ModelInfo, layer: Layer) -> None:
        draft = self._preferences.requested.draft
        await self._put_into_effect(model, await self._smaller_context(model, draft, layer))

    def unload(self) -> asyncio.Task[None]:
        async def unload() -> None:
            async with self._draft_switcher.paused():
                self._free_engine()
                await self._tasks.result(self._registry.main.unload())

        return self._prepare(unload)

    async def _load(
        self,
        model: ModelInfo,
        draft: Draft | None,
        layer: Layer,
        profile: Profile | None,
        switching: bool = False,
        attended: bool = True,
        saved: bool = True,
    ) -> None:
        """When `switching` to a profile, its system prompt replaces the open chat's."""
        model.require_usable()
        smaller = await self._smaller_context(model, draft or LOOKUP, layer, attended)
        has_head = await self._library.default_draft(model) != LOOKUP
        meanwhile = layers.changes(self._layer_at_request, self._preferences.layer)
        meanwhile.pop("draft", None)  # that draft was chosen for the previous target
        layer = layers.apply(layer, meanwhile)
        undo = self._preferences.switch_pairing(layer, profile, model, draft, has_head, saved)
        if switching:
            self._preferences.override_chat_system()
        before = self._registry.main.pairing.target
        try:
            await self._put_into_effect(model, smaller)
        except asyncio.CancelledError:
            if self._stopped and before and self._registry.main.pairing.target is before:
                undo()  # the previous target is still loaded
            raise

    async def _put_into_effect(self, model: ModelInfo, smaller_context: int | None) -> None:
        if smaller_context:
            self._preferences.change({"load.ctx_size": smaller_context})
        requested = self._preferences.requested

        @contextlib.contextmanager
        def as_crash_suspect() -> Iterator[None]:
            self._home.set_crash_suspect(model.path, True)
            try:
                yield
            finally:
                self._home.set_crash_suspect(model.path, False)

        self._incoming = model, requested.settings.load
        self._library.update_verdicts(model, requested.draft)
        if self._incoming == self._loaded():
            self._draft_switcher.apply()
        else:
            async with self._draft_switcher.paused():
                self._free_engine()
                load, settings = self._registry.main.load, requested.settings
                await self._tasks.result(load(model, requested.draft, settings, as_crash_suspect()))
        self._preferences.remember_pairing()

    async def session_context(
        self, wanted: int, model: ModelInfo, draft: Draft
    ) -> SessionContext | None:
        """The settings for a larger context, and their cost. None if a context is set."""
        layer = layers.merge(self._home.config_layer, self._preferences.layer)
        load = self._home.settings(model, layer).load
        if load.ctx_size is not None:
            return None
        budget = await self.memory_budget(load)
        return await background(lambda: budget.session_context(wanted, model, draft, load, layer))

    async def _smaller_context(
        self, model: ModelInfo, draft: Draft, layer: Layer, attended: bool = True
    ) -> int | None:
        """If memory is short, ask the user. Returns the smaller context, if they chose one."""
        pairing, load = self._registry.main.pairing, self._home.settings(model, layer).load
        if pairing.target and load.rpc != pairing.load.rpc:
            return None
        budget = await self.memory_budget(load)
        plan = budget.plan(model, draft, load)
        if plan.fits:
            is_displaced = bool(budget.devices and not plan.target.is_all_on_gpu)
            if is_displaced and (held := await holders.describe(self._home, only_vram=True)):
                self._tasks.emit(Notice(f"{model.label} gets {plan.target}.{held}"))
            return None
        shortage = placement.ram_shortage(plan) + await holders.describe(self._home)
        if not attended:
            self._tasks.emit(Notice(f"{shortage} A smaller context (-c) needs less."))
            return None
        smaller = budget.smaller_context(model, draft, load)
        self._answer = asyncio.get_running_loop().create_future()
        self._tasks.emit(ShortOfMemory(model, shortage, smaller))
        answer = await self._answer
        if answer == "cancel":
            raise Cancelled
        return smaller if answer == "smaller" else None

    def answer(self, answer: Answer) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)
