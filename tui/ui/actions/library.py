"""Looking through the library."""

from pathlib import Path

from tui.base import text
from tui.base.errors import DeckError
from tui.library.info import ModelInfo
from tui.session.tasks import background
from tui.ui.actions.base import Actions
from tui.ui.screens.dialog import ChoiceDialog, InputDialog, PageDialog
from tui.ui.screens.pages import model_page
from tui.ui.screens.picker import Choice, Picker


class LibraryActions(Actions):
    def do_rescan(self, _: str) -> None:
        self.session.library.rescan()

    async def do_folder(self, name: str) -> None:
        choices = await background(self._folders)
        if not name and len(choices) > 1:
            keys = {"ctrl+d": "forget"}
            picked = await self.host.ask(Picker("Folders of models", choices, "add", keys))
            if picked is None:
                return
            if picked[0] in keys and picked[1]:
                await self.session.library.forget_folder(Path(picked[1]))
                self.host.tell(f"{picked[1]} is no longer searched. Its files are untouched.")
                return
        asked = InputDialog(
            "Add a folder", "It is searched for GGUF files, subfolders included.", ""
        )
        if name := (name or await self.host.ask(asked) or "").strip():
            self.main.go_to("library")
            count = await self.session.library.add_folder(name)
            self.host.tell(f"Added {name}, with {text.counted(count, 'model')}.")

    def _folders(self) -> list[Choice]:
        home = self.session.home
        return [
            Choice("", "Add a folder…"),
            *(
                Choice(name, name, "from the config" if name in home.config.model_dirs else "")
                for name in map(str, home.model_folders())
            ),
        ]

    async def do_filter(self, words: str) -> None:
        library = self.main.library
        asked = "Words in a model's name, family, quantization, source or kind. None shows all."
        answer = words or await self.host.ask(InputDialog("Filter", asked, library.words))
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
        await self.host.ask(
            PageDialog(model.name, lambda width: model_page(model, plan, width, palette))
        )

    async def do_delete(self, _: str) -> None:
        model, now = self._highlighted(), self.session.snapshot
        if not self.session.home.owned.has(model.path):
            raise DeckError(f"draftdeck didn't fetch {model.path}, so it won't delete it.")
        if now.target and model in (now.target, now.pairing.draft.model):
            raise DeckError(f"{model.name} is in use. Choose another first, or /unload.")
        question = (
            f"Delete {model.name} ({text.size(model.size_bytes)}) and what was fetched for it?"
        )
        if await self.host.ask(ChoiceDialog("Delete a model", question, {"y": "Delete"})):
            await self.session.library.delete(model)
