"""Finding, fetching and loading a pairing."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from tui import files, layers
from tui.errors import Cancelled, DeckError, explain
from tui.layers import Layer
from tui.library import placement
from tui.library.info import ModelInfo
from tui.runner.events import Draft, draft_setting
from tui.runner.fetch import find_draft, find_model
from tui.settings import LOOKUP, OFF
from tui.ui.actions.base import Actions, background
from tui.ui.screens.dialog import Question

if TYPE_CHECKING:
    from tui.ui.app import DeckApp


class Loading(Actions):
    def __init__(self, app: "DeckApp") -> None:
        super().__init__(app)
        self._latest: object = None  # the newest request, to which all others give way
        self._lock = asyncio.Lock()
        self._last_drafts = self.home.state.read().drafts
        self._asked_with: Layer = {}

    @contextlib.asynccontextmanager
    async def preparing(self) -> AsyncIterator[None]:
        """One pairing is prepared at a time. Messages wait for it."""
        if self._lock.locked():
            self.stop()
        self._latest = request = object()
        async with self._lock:
            self.workspace.preparing, self.workspace.problem = True, None
            self._asked_with = self.workspace.layer
            self.app.sync()
            try:
                if self._latest is not request:
                    raise Cancelled
                yield
            except DeckError as error:
                self.workspace.problem = explain(error)
                raise
            finally:
                loaded = self.runner.pairing.target
                self.workspace.target = loaded.model if loaded else None
                self.workspace.preparing = self._latest not in (request, None)
                self.app.start(self.app.drafting.judge())
                self.app.chatting.resume()

    def stop(self) -> None:
        self._latest = None
        self.runner.stop()
        self.app.fetching.cancel(needed=True)

    async def open(
        self, layer: Layer, profile: str | None, saved: Layer | None, cautious: bool = False
    ) -> None:
        """Take up a pairing. `saved` is its profile as stored. `cautious`: nobody asked for it."""
        chosen = layers.build(self.home.config_layer, layer)
        name, home, fetch = chosen.target or "", self.home, self.app.fetching.run
        async with self.preparing():
            model = await fetch(name, lambda job: find_model(home, name, True, job), needed=True)
            state = home.state.read()
            if cautious and model.path in state.suspects:
                raise DeckError(
                    f"draftdeck stopped unexpectedly with {model.label} last time, so it was not "
                    f"loaded. Choose it in the library to try again. The log is {home.paths.log}"
                )
            small = chosen.draft or (LOOKUP if profile else state.drafts.get(model.path, LOOKUP))
            try:
                draft = await fetch(small, lambda job: find_draft(home, small, True, job), True)
            except DeckError as error:
                self.app.tell(f"The draft is not used. {error}", "error")
                draft = LOOKUP
            await self.load(model, draft, layer, profile, saved)

    async def choose(self, model: ModelInfo) -> None:
        """Load a model with the draft that it had last."""
        if not model.usable:
            raise DeckError(model.clause())
        self.app.main.go_to("chat")
        if self.workspace.target == model:
            return
        async with self.preparing():
            await self.load(
                model, self._last_draft(model), self.workspace.layer, self.workspace.profile
            )

    async def reload(self) -> None:
        """Put changed load settings into effect."""
        model, workspace = self.target(), self.workspace
        async with self.preparing():
            await self.load(model, self.runner.pairing.wanted, workspace.layer, workspace.profile)

    def _last_draft(self, model: ModelInfo) -> Draft:
        name = self._last_drafts.get(model.path, LOOKUP)
        if name in (OFF, LOOKUP):
            return name
        known = (*self.workspace.models, *self.workspace.outsiders)
        return next((m for m in known if m.path == name and m.usable), LOOKUP)

    def plan(self, model: ModelInfo) -> placement.Plan | None:
        try:
            return self.runner.plan(model, self._last_draft(model), self.workspace.settings.load)
        except DeckError:
            return None

    async def load(
        self,
        model: ModelInfo,
        draft: Draft,
        layer: Layer,
        profile: str | None,
        saved: Layer | None = None,
    ) -> None:
        """Call it while `preparing`."""
        if not model.usable:
            raise DeckError(model.clause())
        workspace, runner, request = self.workspace, self.runner, self._latest
        layer = await self._fitted(model, draft, layer)
        if request is None or self._latest is not request:
            raise Cancelled
        before, loaded = workspace.settings.load, runner.pairing.target
        meanwhile = layers.changes(self._asked_with, workspace.layer)
        workspace.layer = layers.nest(layers.flatten(layer) | meanwhile)
        workspace.change({"target": model.path, "draft": draft_setting(draft)})
        workspace.note_draft(draft)
        workspace.profile, workspace.target = profile, model
        workspace.saved = saved or workspace.saved
        chosen = workspace.settings
        self.app.start(self.app.drafting.judge())
        if loaded and loaded.model == model and before == runner.load_settings == chosen.load:
            await asyncio.wrap_future(runner.set_draft(draft, chosen.speculation))
        else:
            runner.stop()
            await asyncio.wrap_future(runner.load(model, draft, chosen.load, chosen.speculation))
        await self.remember()

    async def _fitted(self, model: ModelInfo, draft: Draft, layer: Layer) -> Layer:
        """The settings to load with, after asking the user if memory is short."""
        runner, load = self.runner, layers.build(self.home.config_layer, layer).load
        if runner.pairing.target is None:  # a worker answers one client at a time
            await asyncio.wrap_future(runner.submit(lambda: runner.hardware.survey(load.rpc)))
        elif load.rpc != runner.load_settings.rpc:
            return layer
        plan = runner.plan(model, draft, load)
        if plan.fits:
            return layer
        small = None if isinstance(draft, str) else draft
        smaller = placement.smaller_context(model, small, *runner.free_for(), load)
        answers = {"s": f"Use a smaller context of {smaller} tokens"} if smaller else {}
        question = Question(
            f"{model.label} may not fit",
            placement.shortfall(plan),
            answers | {"y": "Load anyway"},
            sudden=True,
        )
        answer = await self.app.ask(question)
        if answer is None:
            raise Cancelled
        return layers.merge(layer, {"load": {"ctx_size": smaller}}) if answer == "s" else layer

    async def remember(self) -> None:
        target, profile = self.workspace.target, self.workspace.profile
        draft = draft_setting(self.runner.pairing.wanted)

        def write() -> dict[str, str]:
            with self.home.state.remember() as state:
                if target:
                    state.target, state.profile = target.path, profile
                    state.drafts[target.path] = draft
            return state.drafts

        self._last_drafts = await background(write)

    async def do_model(self, name: str) -> None:
        if not name:
            self.app.main.go_to("library")
            return
        name = str(files.expand(name)) if name.startswith("~") else name
        await self.choose(
            await self.app.fetching.run(name, lambda job: find_model(self.home, name, False, job))
        )

    async def do_unload(self, _: str) -> None:
        async with self.preparing():
            self.runner.stop()
            await asyncio.wrap_future(self.runner.unload())
