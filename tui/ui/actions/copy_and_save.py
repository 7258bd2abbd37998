"""Commands that copy a message or a code block to the clipboard, or save it to a file."""

from pathlib import Path, PurePath
from typing import NamedTuple

from tui.base import files, text
from tui.base.errors import DeckError
from tui.config.settings import MAX_MESSAGE_BYTES
from tui.message import parts
from tui.message.parts import Attachment
from tui.session.tasks import background
from tui.store.message import Message
from tui.ui.actions.base import Actions
from tui.ui.markdown.code import file_patterns
from tui.ui.markdown.document import code_blocks
from tui.ui.panes.message import REASONING, RESULT, WHOLE_MESSAGE
from tui.ui.screens.dialog import ChoiceDialog, DiffDialog, InputDialog
from tui.ui.screens.picker import Choice, Picker


class _Excerpt(NamedTuple):
    name: str
    text: str
    language: str = ""
    file: str = ""


class CopyAndSaveActions(Actions):
    def _message(self) -> Message:
        """The selected message, or else the last reply."""
        if selected := self.main.chat.transcript.selected:
            return selected.message
        replies = [m for m in self.session.snapshot.chat.messages if m.role == "assistant"]
        if not replies:
            raise DeckError("There is no reply yet.")
        return replies[-1]

    def _message_text(self) -> str:
        return parts.answer(self._message().parts)

    def _excerpt(self, number: str) -> _Excerpt:
        """The code block with this number, or else the selected item, or else the last reply."""
        if number:
            blocks = {str(n): block for n, block in enumerate(code_blocks(self._message_text()), 1)}
            if number not in blocks:
                raise DeckError(f"There is no code block {number}. The reply has {len(blocks)}.")
            return _Excerpt(f"code block {number}", blocks[number].code, blocks[number].language)
        if (selected := self.main.chat.transcript.selected) is None:
            return _Excerpt("the reply", self._message_text())
        item = selected.item
        names = {WHOLE_MESSAGE: "the message", REASONING: "the reasoning", RESULT: "the result"}
        name = item.file or names.get(
            item.name, f"block {item.name}" if item.name.isdigit() else item.name
        )
        return _Excerpt(name, item.text(), item.language, item.file)

    def _is_cut_short(self, excerpt: _Excerpt) -> bool:
        """Whether the excerpt runs to the end of a reply that was stopped before it was done."""
        message, last_line = self._message(), excerpt.text.rstrip().rpartition("\n")[2].strip()
        stats, written = message.details.stats, parts.answer(message.parts).rstrip(" \n")
        return bool(stats and stats.is_cut_short and written.endswith(last_line))

    async def do_copy(self, number: str) -> None:
        excerpt = self._excerpt(number)
        content = text.printable(excerpt.text)  # no control characters: it may go into a shell
        self.host.copy_to_clipboard(content)
        if self._is_cut_short(excerpt):
            self.host.show_notice(f"Copied {excerpt.name}, which is unfinished.", "warning")
        else:
            self.host.show_notice(f"Copied {excerpt.name}.")

    async def do_code(self, _: str) -> None:
        choices = [
            Choice(str(n), f"{n}  {code.strip()[:200].partition(chr(10))[0]}", language, code)
            for n, (language, code, _) in enumerate(code_blocks(self._message_text()), 1)
        ]
        if len(choices) < 2:
            await self.do_copy("1")
        elif picked := await self.host.ask(Picker("Code blocks", choices, "copy")):
            await self.do_copy(picked[1])

    def _likely_file(self, excerpt: _Excerpt) -> str:
        """Suggest a file to save the excerpt to.

        An excerpt from an attachment suggests its own file. Otherwise this is the attached file in
        the same language that shares the most lines with the excerpt.
        """
        messages, patterns = self.session.snapshot.chat.messages, file_patterns(excerpt.language)
        attached = (p for m in reversed(messages) for p in m.parts if isinstance(p, Attachment))
        same_language = [file for file in attached if any(map(PurePath(file.name).match, patterns))]
        lines = set(excerpt.text.splitlines()) - {""}
        best = max(
            same_language, key=lambda file: len(lines & set(file.text.splitlines())), default=None
        )
        return excerpt.file or (best.name if best else "")

    async def do_write(self, argument: str) -> None:
        number, _, name = argument.partition(" ")
        if not number.isdigit():
            number, name = "", argument
        excerpt = self._excerpt(number)
        if self._is_cut_short(excerpt):
            question = f"The reply was cut, so {excerpt.name} is unfinished. /continue goes on."
            answers = {"y": "Write it as it is"}
            if not await self.host.ask(ChoiceDialog("Unfinished", question, answers)):
                return
        if not name.strip():
            words = "A file's name. If the file exists, you see the changes first."
            dialog = InputDialog(f"Write {excerpt.name}", words, self._likely_file(excerpt))
            name = await self.host.ask(dialog) or ""
        if name := name.strip().strip("\"'"):
            await self._write(name, files.expand(name).absolute(), excerpt.text)

    async def _write(self, name: str, path: Path, content: str) -> None:
        if not files.exists(path):
            await background(lambda: files.write_new(path, content))
            self.host.show_notice(f"Saved {name}.")
            return
        old = await background(lambda: files.read_limited(path, MAX_MESSAGE_BYTES))
        if "\0" in (before := text.decode(old)):
            raise DeckError(f"{name} is not a text file, and is left as it is.")
        if before == content:
            self.host.show_notice(f"{name} already has that content.")
            return
        new = files.encoded_like(path, old, content)
        if await self.host.ask(DiffDialog(name, before, content)):
            await background(lambda: files.overwrite(path, old, new))
            self.host.show_notice(f"Saved {name}.")
