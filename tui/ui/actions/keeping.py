"""Stored chats, and getting text out of the app."""

import time

from tui import files, parts, text
from tui.errors import DeckError
from tui.session.work import background
from tui.store.chat import Chat, as_json, as_markdown
from tui.ui import terminal
from tui.ui.actions.base import Actions
from tui.ui.screens.dialog import Prompt, Question
from tui.ui.screens.picker import Choice, Picker
from tui.ui.widgets.markdown import code_blocks

_KEYS = {"ctrl+r": "rename", "ctrl+e": "export", "ctrl+d": "delete"}


class Keeping(Actions):
    async def _search(self, words: str) -> list[Choice]:
        def when(seconds: float) -> str:
            return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))

        return [
            Choice(
                c.id,
                c.title,
                when(c.updated),
                f"Chat {c.id}, {text.counted(c.messages, 'message')}",
            )
            for c in await self.session.archive.search(words)
        ]

    async def do_chats(self, words: str) -> None:
        verbs = {"ctrl+r": self._rename, "ctrl+e": self._export, "ctrl+d": self._delete}
        while picked := await self.host.ask(
            Picker("Chats", self._search, "open", _KEYS, words=words, empty="No chats found.")
        ):
            key, chat = picked[0], await self.session.archive.load(picked[1])
            if key == "enter":
                await self.session.conversation.open(chat)
                self.main.go_to("chat")
                return
            await verbs[key](chat)

    async def _rename(self, chat: Chat, title: str = "") -> None:
        asked = Prompt("Rename the chat", "Its title.", chat.title)
        if title := (title or await self.host.ask(asked) or "").strip():
            await self.session.archive.rename(chat, title)

    async def _export(self, chat: Chat, name: str = "") -> None:
        asked = Prompt(
            "Export the chat", "A new file, ending in .md or .json.", f"chat-{chat.id}.md"
        )
        if name := name or await self.host.ask(asked) or "":
            await self._write(name, (as_json if name.endswith(".json") else as_markdown)(chat))

    async def _delete(self, chat: Chat) -> None:
        if await self.host.ask(
            Question("Delete a chat", f'Delete "{chat.title}"?', {"y": "Delete"})
        ):
            await self.session.archive.delete(chat)

    async def do_title(self, title: str) -> None:
        await self._rename(await self.session.archive.open_chat(), title)

    async def do_export(self, name: str) -> None:
        await self._export(await self.session.archive.open_chat(), name)

    async def _write(self, name: str, content: str) -> None:
        path = files.expand(name).absolute()
        await background(lambda: files.write_new(path, content))
        self.host.tell(f"Saved {path}")

    def _reply(self, block: str = "") -> str:
        """The last reply without its reasoning, or one of its code blocks, counted from 1."""
        replies = [m for m in self.session.snapshot.chat.messages if m.role == "assistant"]
        if not replies:
            raise DeckError("There is no reply yet.")
        answer = parts.answer(replies[-1].parts)
        blocks = {str(n): code for n, (_, code) in enumerate(code_blocks(answer), 1)}
        if block and block not in blocks:
            raise DeckError(f"There is no code block {block}. The last reply has {len(blocks)}.")
        return blocks.get(block, answer)

    async def do_copy(self, block: str) -> None:
        content = text.printable(self._reply(block))  # it may be pasted into a shell
        self.host.copy_to_clipboard(content)
        await background(lambda: terminal.copy_through_tmux(content))
        self.host.tell(f"Copied {f'code block {block}' if block else 'the reply'}.")

    async def do_code(self, _: str) -> None:
        choices = [
            Choice(str(n), f"{n}  {code.strip()[:200].partition(chr(10))[0]}", language, code)
            for n, (language, code) in enumerate(code_blocks(self._reply()), 1)
        ]
        if len(choices) < 2:
            await self.do_copy("1")
        elif picked := await self.host.ask(Picker("Code blocks", choices, "copy")):
            await self.do_copy(picked[1])

    async def do_write(self, argument: str) -> None:
        block, _, name = argument.partition(" ")
        if not block.isdigit():
            block, name = "", argument
        content = self._reply(block)
        if name := name.strip() or await self.host.ask(Prompt("Save", "A new file's name.")) or "":
            await self._write(name, content)
