"""Looking through the library."""

from tui import text
from tui.errors import DeckError
from tui.library.info import ModelInfo
from tui.ui.actions.base import Actions
from tui.ui.screens.dialog import Page, Prompt, Question
from tui.ui.screens.pages import model_page


class Browsing(Actions):
    def do_rescan(self, _: str) -> None:
        self.session.library.rescan()

    async def do_filter(self, words: str) -> None:
        library = self.main.library
        asked = "Words in a model's name, family, quantization, source or kind. None shows all."
        answer = words or await self.host.ask(Prompt("Filter", asked, library.words))
        if answer is not None:
            library.filter(answer.strip())
        self.main.go_to("library")

    def do_sort(self, _: str) -> None:
        self.main.library.next_order()

    def _highlighted(self) -> ModelInfo:
        model = self.main.library.rows.current
        if model is None:
            raise DeckError("The library is empty.")
        return model

    async def do_info(self, _: str) -> None:
        model, palette = self._highlighted(), self.host.palette
        plan = self.main.library.plan(model) if model.usable else None
        await self.host.ask(Page(model.name, lambda width: model_page(model, plan, width, palette)))

    async def do_delete(self, _: str) -> None:
        model, now = self._highlighted(), self.session.snapshot
        if not self.session.home.owned.has(model.path):
            raise DeckError(f"draftdeck didn't fetch {model.path}, so it won't delete it.")
        if now.target and model in (now.target, now.pairing.draft.model):
            raise DeckError(f"{model.name} is in use. Choose another first, or /unload.")
        question = (
            f"Delete {model.name} ({text.size(model.size_bytes)}) and what was fetched for it?"
        )
        if await self.host.ask(Question("Delete a model", question, {"y": "Delete"})):
            await self.session.library.delete(model)
