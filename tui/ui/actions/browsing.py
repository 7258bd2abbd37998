"""Looking through the library."""

from tui import text
from tui.errors import DeckError
from tui.library.info import ModelInfo
from tui.ui.actions.base import Actions, background
from tui.ui.panes.library import ORDERS
from tui.ui.screens.dialog import Page, Prompt, Question
from tui.ui.screens.pages import model_page


class Browsing(Actions):
    _scans = 0

    async def do_rescan(self, _: str) -> None:
        workspace = self.workspace
        self._scans += 1
        scan, found = self._scans, list[ModelInfo]()
        workspace.scanning = True
        if not workspace.models:
            workspace.models = found  # rows appear as they are read

        def read() -> None:
            for model in self.home.catalog.scan():
                found.append(model)

        self.app.sync()
        try:
            await background(read)
        finally:
            if scan == self._scans:
                workspace.models, workspace.scanning = found, False
        await self.app.drafting.judge()

    async def do_filter(self, words: str) -> None:
        library = self.app.main.library
        asked = "Words in a model's name, family, quantization, source or kind. None shows all."
        answer = words or await self.app.ask(Prompt("Filter", asked, library.words))
        library.words = library.words if answer is None else answer.strip()
        self.app.main.go_to("library")

    def do_sort(self, _: str) -> None:
        library, orders = self.app.main.library, list(ORDERS)
        library.order = orders[(orders.index(library.order) + 1) % len(orders)]

    def _highlighted(self) -> ModelInfo:
        model: ModelInfo | None = self.app.main.library.rows.current
        if model is None:
            raise DeckError("The library is empty.")
        return model

    async def do_info(self, _: str) -> None:
        model, palette = self._highlighted(), self.app.palette
        plan = self.app.main.library.plan(model) if model.usable else None
        await self.app.ask(Page(model.name, lambda width: model_page(model, plan, width, palette)))

    async def do_delete(self, _: str) -> None:
        model, pairing = self._highlighted(), self.runner.pairing
        if not self.home.owned.has(model.path):
            raise DeckError(f"draftdeck didn't fetch {model.path}, so it won't delete it.")
        if model in (self.workspace.target, pairing.wanted):
            raise DeckError(f"{model.name} is in use. Choose another first, or /unload.")
        question = (
            f"Delete {model.name} ({text.size(model.size_bytes)}) and what was fetched for it?"
        )
        if await self.app.ask(Question("Delete a model", question, {"y": "Delete"})):
            await background(lambda: self.home.owned.delete(model.path))
            await self.do_rescan("")
