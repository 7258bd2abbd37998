"""Commands for stored chats: search, open, rename, export, import and delete."""

import contextlib
import time

from tui.base import files, text
from tui.session.tasks import background
from tui.store.chat import Chat, as_json, as_markdown
from tui.store.search import Hit
from tui.ui.actions.base import Actions
from tui.ui.screens.dialog import ChoiceDialog, InputDialog
from tui.ui.screens.picker import Choice, Picker
from tui.ui.widgets.editor import one_line_summary

_KEYS = {"ctrl+r": "rename", "ctrl+e": "export", "ctrl+d": "delete"}


def _time_label(seconds: float) -> str:
    then, now = time.localtime(seconds), time.localtime()
    return time.strftime("%H:%M" if then[:3] == now[:3] else "%Y-%m-%d", then)


def _choice(hit: Hit) -> Choice:
    chat = hit.chat
    lines = [f"Chat {chat.id} · {text.counted(chat.messages, 'message')}"]
    if hit.snippet:
        lines.append(f"match: {hit.snippet[:140]}")
    for message in hit.opening:
        who, length = ("you", 140) if message.role == "user" else ("reply", 600)
        lines.append(f"{who}: {one_line_summary(message.parts, length)}")
    return Choice(
        chat.id, chat.title, _time_label(chat.updated), "\n".join(lines), snippet=hit.snippet
    )


class ChatHistoryActions(Actions):
    async def _pick_chat(self, words: str) -> tuple[str, int, str] | None:
        """The key that was pressed, the chat's id, and the words that were searched for."""
        search = self.session.archive.search()

        async def find(typed: str) -> list[Choice]:
            nonlocal words
            words = typed
            hits, more = await background(lambda: search.find(typed))
            rest = [Choice(None, "… and older ones. Type to narrow the list.")] if more else []
            return [*map(_choice, hits), *rest]

        empty = "No chats found."
        picker = Picker("Chats", find, "open", _KEYS, words=words, empty=empty, detail_rows=7)
        with contextlib.closing(search):
            picked = await self.host.ask(picker)
        return picked and (picked[0], picked[1], words)

    async def do_chats(self, words: str) -> None:
        handlers = {"ctrl+r": self._rename, "ctrl+e": self._export, "ctrl+d": self._delete}
        while picked := await self._pick_chat(words):
            key, chat = picked[0], await self.session.archive.load(picked[1])
            if key == "enter":
                await self.session.conversation.open(chat)
                await self.session.follower.catch_up()
                if match := self.session.snapshot.chat.tree.hidden_match(picked[2].split()):
                    self.session.conversation.choose_version(match)
                self.main.go_to("chat")
                return
            await handlers[key](chat)

    async def _rename(self, chat: Chat, title: str = "") -> None:
        dialog = InputDialog("Rename the chat", "Its title.", chat.title)
        if title := (title or await self.host.ask(dialog) or "").strip():
            await self.session.archive.rename(chat, title)

    async def _export(self, chat: Chat, name: str = "") -> None:
        dialog = InputDialog(
            "Export the chat", "A new file, ending in .md or .json.", f"chat-{chat.id}.md"
        )
        if name := name or await self.host.ask(dialog) or "":
            await self._write(name, (as_json if name.endswith(".json") else as_markdown)(chat))
            if chat.damage:
                self.host.show_notice(chat.damage, "error")

    async def _delete(self, chat: Chat) -> None:
        dialog = ChoiceDialog("Delete a chat", f'Delete "{chat.title}"?', {"y": "Delete"})
        if await self.host.ask(dialog) and (warning := await self.session.archive.delete(chat)):
            self.host.show_notice(warning, "warning")

    async def do_title(self, title: str) -> None:
        await self._rename(await self.session.archive.open_chat(), title)

    async def do_export(self, name: str) -> None:
        await self._export(await self.session.archive.open_chat(), name)

    async def do_import(self, name: str) -> None:
        dialog = InputDialog("Import chats", "A .json file that draftdeck exported.")
        if name := (name or await self.host.ask(dialog) or "").strip():
            merged = await self.session.archive.import_file(files.expand(name.strip('"')))
            changed = sum(bool(each.added) for each in merged)
            many = f"{changed} of {text.counted(len(merged), 'chat')} had something new"
            words = str(merged[0]) if len(merged) == 1 else many
            self.host.show_notice(f"{words} · {self.main.keys.hint('chats')} lists the chats")

    async def _write(self, name: str, content: str) -> None:
        path = files.expand(name).absolute()
        await background(lambda: files.write_new(path, content))
        self.host.show_notice(f"Saved {path}")
