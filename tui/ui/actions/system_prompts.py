"""Commands that write the system prompt, and that keep a library of them."""

from tui.base import text
from tui.base.errors import DeckError
from tui.message.parts import Text
from tui.store.system_prompts import NameTaken
from tui.ui.actions.base import ActionHost, Actions
from tui.ui.screens.dialog import ChoiceDialog, InputDialog
from tui.ui.screens.picker import Choice, Picker

_KEYS = {"ctrl+e": "edit", "ctrl+r": "rename", "ctrl+d": "delete"}
_NONE, _UNSAVED, _NEW = range(3)  # the rows that aren't saved prompts
_SHOWN_LENGTH = 1500


class SystemPromptActions(Actions):
    def __init__(self, host: ActionHost) -> None:
        super().__init__(host)
        self._library = self.session.prompts

    async def do_system(self, words: str) -> None:
        explanation = "It applies from the next reply. Leave it empty for none. /prompts saves it."
        dialog = InputDialog("System prompt", explanation, self._library.text, lines=True)
        if (answer := words or await self.host.ask(dialog)) is not None:
            self._library.set_text(answer)
            self._announce(words)

    def _announce(self, typed: str = "") -> None:
        library = self._library
        if any(prompt.name.casefold() == typed.casefold() for prompt in library.saved):
            words = f'The system prompt is the text "{typed}". /prompts {typed} uses the saved one.'
            self.host.show_notice(words, "warning")
        elif library.in_use:
            self.host.show_notice(f"The system prompt is {library.in_use}, from the next reply.")
        elif library.text:
            self.host.show_notice("The system prompt is set. /prompts saves it under a name.")
        else:
            self.host.show_notice("No system prompt.")

    async def do_prompts(self, name: str) -> None:
        if name:
            await self._library.use(name)
        elif not await self._browse():
            return
        self._announce()
        self.main.go_to("chat")

    async def _browse(self) -> bool:
        """Whether a prompt was chosen."""
        library, start = self._library, None
        while True:
            await library.refresh()
            current = library.in_use or (_UNSAVED if library.text else _NONE)
            picker = Picker(
                "System prompts", self._choices(), "use", _KEYS, start or current, detail_rows=5
            )
            if (picked := await self.host.ask(picker)) is None:
                return False
            key, start = picked
            if key == "enter":
                return await self._choose(start)
            if isinstance(start, str) and key == "ctrl+r":
                start = await self._rename(start)
            elif isinstance(start, str):
                await (self._edit if key == "ctrl+e" else self._delete)(start)

    async def _choose(self, row: int | str) -> bool:
        if isinstance(row, str):
            await self._library.use(row)
        elif row == _NONE:
            self._library.set_text("")
        else:
            return await (self._write_new() if row == _NEW else self._save_as(self._library.text))
        return True

    def _choices(self) -> list[Choice]:
        library, folder = self._library, self.session.home.system_prompts.folder

        def row(value: int | str, name: str, content: str, in_use: bool) -> Choice:
            label, shown = f"{'●' if in_use else ' '} {name}", content[:_SHOWN_LENGTH]
            return Choice(value, label, "in use" * in_use, shown, "accent", " ".join(shown.split()))

        choices = [row(_NONE, "none", "", not library.text)]
        if library.text and not library.in_use:
            choices.append(row(_UNSAVED, "Save this one…", library.text, True))
        for prompt in library.saved:
            if prompt.problem:
                name = f"✗ {prompt.name}"
                choices.append(Choice(prompt.name, name, "unusable", prompt.problem, "error"))
            else:
                choices.append(
                    row(prompt.name, prompt.name, prompt.text, prompt.name == library.in_use)
                )
        about = (
            "A system prompt tells any model how to behave, for the whole chat. "
            f"Each is a .md or .txt file in {folder}"
        )
        return [*choices, Choice(_NEW, "+ Write a new one…", detail=about)]

    async def _write_new(self) -> bool:
        """It is used at once, so that it isn't lost if it gets no name."""
        dialog = InputDialog("A new system prompt", "How should the model behave?", lines=True)
        if content := (await self.host.ask(dialog) or "").strip():
            self._library.set_text(content)
            await self._save_as(content)
        return bool(content)

    async def _save_as(self, content: str) -> bool:
        name, problem = "", ""
        while name := await self._ask_name("Save the system prompt", name, problem):
            try:
                await self._library.save(name, content, replace=False)
                return True
            except NameTaken as error:
                question = ChoiceDialog("Save the system prompt", str(error), {"y": "Replace it"})
                if await self.host.ask(question):
                    await self._library.save(name, content, replace=True)
                    return True
            except DeckError as error:
                problem = str(error)
        return False

    async def _ask_name(self, title: str, name: str, problem: str = "") -> str:
        dialog = InputDialog(title, "Its name.", name, problem=problem)
        return (await self.host.ask(dialog) or "").strip()

    async def _edit(self, name: str) -> None:
        prompt = next(prompt for prompt in self._library.saved if prompt.name == name)
        if prompt.problem:
            raise DeckError(prompt.problem)
        dialog = InputDialog(name, "Earlier chats keep the old text.", prompt.text, lines=True)
        if (content := await self.host.ask(dialog)) is not None and content != prompt.text:
            try:
                await self._library.save(name, content, replace=True)
            except DeckError as error:
                if not content.strip():
                    raise
                self.session.outbox.set_aside((Text(content),))
                raise DeckError(f"{error} Your text is in the box's history: press Up.") from None

    async def _rename(self, name: str) -> str:
        if new_name := await self._ask_name("Rename a system prompt", name):
            await self._library.rename(name, new_name)
        return new_name or name

    async def _delete(self, name: str) -> None:
        question = f"Delete {text.one_line(name)}? Chats that use it keep its text."
        if await self.host.ask(ChoiceDialog("Delete a system prompt", question, {"y": "Delete"})):
            await self._library.delete(name)
