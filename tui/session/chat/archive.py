"""Stored chats, including the changes that autosave has yet to write."""

from collections.abc import Collection
from pathlib import Path

from tui.base.errors import DeckError
from tui.session.chat.autosave import Autosave
from tui.session.chat.conversation import Conversation
from tui.session.chat.outbox import Outbox
from tui.session.setup.home import Home
from tui.session.tasks import background
from tui.store.chat import Chat
from tui.store.chats import Merged
from tui.store.search import ChatSearch


class Archive:
    def __init__(
        self, home: Home, autosave: Autosave, conversation: Conversation, outbox: Outbox
    ) -> None:
        self._home, self._chats = home, home.chats
        self._autosave = autosave
        self._conversation = conversation
        self._outbox = outbox

    def search(self) -> ChatSearch:
        """The caller must close the search."""
        search = ChatSearch(self._chats, self._autosave.flush)
        # `find` reports any error.
        background(search.prepare).add_done_callback(lambda done: done.exception())
        return search

    async def load(self, chat_id: int) -> Chat:
        return await background(lambda: self._autosave.current(self._chats.load(chat_id)))

    async def open_chat(self) -> Chat:
        """The open chat, with its id."""
        if not self._conversation.chat.messages:
            raise DeckError("This chat is still empty.")
        await background(self._autosave.flush)
        chat = self._conversation.chat
        return await background(lambda: self._autosave.current(chat))

    async def import_file(self, path: Path) -> list[Merged]:
        def merge() -> list[Merged]:
            from tui.store import importing

            self._autosave.flush()
            return [self._chats.merge(chat) for chat in importing.read_file(path)]

        return await background(merge)

    async def rename(self, chat: Chat, title: str) -> None:
        chat_id = self._id_of(chat)
        await background(lambda: self._chats.rename(chat_id, title))
        self._conversation.retitle(chat, title)

    async def delete(self, chat: Chat) -> str | None:
        """Returns a warning if some file still holds the text."""
        chat_id = self._id_of(chat)
        self._outbox.forget(chat.tree.messages.values())
        if chat.key == self._conversation.chat.key:
            await self._conversation.open(Chat())
        await background(self._autosave.flush)
        return await background(lambda: self._home.delete_chat(chat_id))

    async def remove_messages(self, keys: Collection[str]) -> str | None:
        """Like `delete`, for messages of the open chat. If none is left, the chat itself goes."""
        chat = await self.open_chat()
        self._conversation.require_idle()
        if self._autosave.problem:
            raise DeckError(self._autosave.problem)
        if set(keys) >= set(chat.tree.messages):
            return await self.delete(chat)
        # On this thread, so that no reply can begin from the old tree meanwhile.
        removed = self._chats.remove_messages(self._id_of(chat), keys)
        self._conversation.show_remainder(self._conversation.chat.without({m.key for m in removed}))
        await background(self._autosave.flush)
        return await background(lambda: self._home.erase_copies(chat.key, removed))

    def _id_of(self, chat: Chat) -> int:
        if chat.id is None:
            raise DeckError(self._autosave.problem or "This chat isn't stored yet.")
        return chat.id
