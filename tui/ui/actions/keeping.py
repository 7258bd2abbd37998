"""Stored chats, and getting text out of the app."""

import time

from tui import files, text
from tui.errors import DeckError
from tui.prompt import reasoning
from tui.store.chat import Chat, as_json, as_markdown
from tui.ui import terminal
from tui.ui.actions.base import Actions, background
from tui.ui.screens.dialog import Prompt, Question
from tui.ui.screens.picker import Choice, Picker
from tui.ui.widgets.markdown import code_blocks

_KEYS = {"ctrl+r": "rename", "ctrl+e": "export", "ctrl+d": "delete"}


class Keeping(Actions):
    async def _search(self, words: str) -> list[Choice]:
        def when(seconds: float) -> str:
            return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))

        await background(self.conversation.autosave.flush)
        return [
            Choice(
                chat.id, chat.title, when(chat.updated), f"Chat {chat.id}, {chat.messages} messages"
            )
            for chat in await background(lambda: self.home.chats.summaries(words))
        ]

    async def do_chats(self, words: str) -> None:
        while picked := await self.app.ask(
            Picker("Chats", self._search, "open", _KEYS, words=words, empty="No chats found.")
        ):
            key, chat = picked[0], await self._chat(picked[1])
            if key == "enter":
                await self.app.chatting.open(chat)
                return
            await {"ctrl+r": self._rename, "ctrl+e": self._export, "ctrl+d": self._delete}[key](
                chat
            )

    async def _chat(self, chat_id: int) -> Chat:
        if chat_id == self.conversation.chat.id:
            return self.conversation.chat
        return await background(lambda: self.home.chats.load(chat_id))

    def _open_chat(self) -> Chat:
        if not self.conversation.chat.messages:
            raise DeckError("This chat is still empty.")
        return self.conversation.chat

    async def _rename(self, chat: Chat, title: str = "") -> None:
        title = (
            title or await self.app.ask(Prompt("Rename the chat", "Its title.", chat.title)) or ""
        )
        if title.strip():
            await background(self.conversation.autosave.flush)
            await background(lambda: self.home.chats.rename(chat.id or 0, title.strip()))
            chat.title = title.strip()

    async def _export(self, chat: Chat, name: str = "") -> None:
        asked = Prompt(
            "Export the chat", "A new file, ending in .md or .json.", f"chat-{chat.id}.md"
        )
        if name := name or await self.app.ask(asked) or "":
            await self._write(name, (as_json if name.endswith(".json") else as_markdown)(chat))

    async def _delete(self, chat: Chat) -> None:
        if await self.app.ask(
            Question("Delete a chat", f'Delete "{chat.title}"?', {"y": "Delete"})
        ):
            if chat is self.conversation.chat:
                await self.app.chatting.open(Chat())
            await background(lambda: self.conversation.autosave.forget(chat))
            await background(lambda: self.home.chats.delete(chat.id or 0))

    async def do_title(self, title: str) -> None:
        await self._rename(self._open_chat(), title)

    async def do_export(self, name: str) -> None:
        await self._export(self._open_chat(), name)

    async def _write(self, name: str, content: str) -> None:
        path = files.expand(name).absolute()
        await background(lambda: files.write_new(path, content))
        self.app.tell(f"Saved {path}")

    def _reply(self, block: str = "") -> str:
        """The last reply without its reasoning, or one of its code blocks, counted from 1."""
        replies = [m for m in self.conversation.chat.messages if m.role == "assistant"]
        if not replies:
            raise DeckError("There is no reply yet.")
        answer = reasoning.split(replies[-1].content)[1]
        blocks = {str(n): code for n, (_, code) in enumerate(code_blocks(answer), 1)}
        if block and block not in blocks:
            raise DeckError(f"There is no code block {block}. The last reply has {len(blocks)}.")
        return blocks.get(block, answer)

    async def do_copy(self, block: str) -> None:
        content = text.printable(self._reply(block))  # it may be pasted into a shell
        self.app.copy_to_clipboard(content)
        await background(lambda: terminal.copy_through_tmux(content))
        self.app.tell(f"Copied {f'code block {block}' if block else 'the reply'}.")

    async def do_code(self, _: str) -> None:
        choices = [
            Choice(str(n), f"{n}  {code.strip()[:200].partition(chr(10))[0]}", language, code)
            for n, (language, code) in enumerate(code_blocks(self._reply()), 1)
        ]
        if len(choices) < 2:
            await self.do_copy("1")
        elif picked := await self.app.ask(Picker("Code blocks", choices, "copy")):
            await self.do_copy(picked[1])

    async def do_write(self, argument: str) -> None:
        block, _, name = argument.partition(" ")
        if not block.isdigit():
            block, name = "", argument
        content = self._reply(block)
        if name := name.strip() or await self.app.ask(Prompt("Save", "A new file's name.")) or "":
            await self._write(name, content)
