"""Commands of the library pane: folders, filter, sort order, model details and deletion."""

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
        choices = await background(self._folder_choices)
        if not name and len(choices) > 1:
            keys = {"ctrl+d": "forget"}
            picked = await self.host.ask(Picker("Folders of models", choices, "add", keys))
            if picked is None:
                return
            if picked[0] in keys and picked[1]:
                await self.session.library.forget_folder(Path(picked[1]))
                self.host.show_notice(
                    f"{picked[1]} is no longer searched. Its files are untouched."
                )
                return
        dialog = InputDialog(
            "Add a folder", "It is searched for GGUF files, subfolders included.", ""
        )
        if name := (name or await self.host.ask(dialog) or "").strip():
            count = await self.session.library.add_folder(name)
            self.host.show_notice(f"Added {name}, with {text.counted(count, 'model')}.")

    def _folder_choices(self) -> list[Choice]:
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
        explanation = (
            "Words in a model's name, family, quantization, source or kind. Empty shows all."
        )
        answer = words or await self.host.ask(
            InputDialog("Filter", explanation, library.filter_text)
        )
        if answer is not None:
            library.filter(answer.strip())
        self.main.go_to("library")

    def do_sort(self, _: str) -> None:
        self.main.library.next_order()

    def _highlighted_model(self) -> ModelInfo:
        model = self.main.library.rows.current
        if model is None:
            raise DeckError("The library is empty.")
        return model

    async def do_info(self, _: str) -> None:
        model, palette = self._highlighted_model(), self.host.palette
        plan = self.main.library.plan(model) if model.usable else None
        await self.host.ask(
            PageDialog(model.name, lambda width: model_page(model, plan, width, palette))
        )

    async def do_delete(self, _: str) -> None:
        if self.main.focused_pane != "library":
            raise DeckError(
                "/remove deletes a message, and /chats a chat. To delete a model, press "
                f"{self.main.keys.hint('delete')} on it in the library."
            )
        model, snapshot = self._highlighted_model(), self.session.snapshot
        if not self.session.home.owned.has(model.path):
            raise DeckError(f"draftdeck didn't download {model.path}, so it won't delete it.")
        if snapshot.target and model in (snapshot.target, snapshot.pairing.draft.model):
            raise DeckError(f"{model.name} is in use. Choose another first, or /unload.")
        question = (
            f"Delete {model.name} ({text.size(model.size_bytes)}) and the files that came with it?"
        )
        if await self.host.ask(ChoiceDialog("Delete a model", question, {"y": "Delete"})):
            await self.session.library.delete(model)
