"""Showing what another process, such as `ask --continue`, adds to the open chat or deletes."""

import asyncio
import contextlib

from tui.base.errors import DeckError
from tui.engine.events import Notice
from tui.session.chat.conversation import Conversation
from tui.session.setup.home import Home
from tui.session.tasks import SessionTasks, background
from tui.store.chat import Chat
from tui.store.database import DatabaseDamaged

_INTERVAL = 1.0


class ChatFollower:
    def __init__(self, tasks: SessionTasks, home: Home, conversation: Conversation) -> None:
        self._tasks = tasks
        self._home = home
        self._conversation = conversation
        self._seen: object = None
        self._timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_INTERVAL, self._poll)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _poll(self) -> None:
        self.start()
        if self._conversation.writing or not self._conversation.chat.messages:
            return
        with contextlib.suppress(OSError):
            now = (self._conversation.chat.key, self._home.paths.chats.stat().st_mtime_ns)
            if now != self._seen:
                self._seen = now
                self._tasks.spawn(self.catch_up())

    async def catch_up(self) -> None:
        chat, chats = self._conversation.chat, self._home.chats

        def load_if_ahead() -> Chat | None:
            known = {key: len(message.content) for key, message in chat.tree.messages.items()}
            lengths = chats.message_lengths(chat.key).items()
            is_ahead = any(length > known.get(key, -1) for key, length in lengths)
            return chats.find(chat.key) if is_ahead else None

        try:
            left, stored = await background(lambda: (chats.surviving(chat), load_if_ahead()))
        except DeckError as error:  # saving reports a database that is locked
            if isinstance(error, DatabaseDamaged):
                self._tasks.emit(Notice(str(error), "error"))
            self._seen = None
            return
        if self._conversation.writing or self._conversation.chat.tree is not chat.tree:
            self._seen = None  # what was loaded may hold messages that have been deleted since
            return
        if left is not chat:
            self._conversation.follow_deletions()
        if stored:
            self._add_from(stored)

    def _add_from(self, stored: Chat) -> None:
        """The branch on screen stays there, and grows if the additions follow it."""
        tree = self._conversation.chat.tree
        if stored.key != self._conversation.chat.key or not tree.path:
            return
        own = tree.messages
        newer = [
            message
            for key, message in stored.tree.messages.items()
            if key not in own or len(message.content) > len(own[key].content)
        ]
        merged = tree.merging(newer)
        if tree.path[-1] in merged.messages:
            merged = merged.choosing(tree.path[-1])
        self._conversation.show_additions(merged)
        added = [m.key for m in merged.messages.values() if m.key not in own and m.role == "user"]
        if added and set(added) <= set(merged.path):
            self._tasks.tell("Another draftdeck has added to this chat.")
        elif added:
            self._tasks.tell("Another draftdeck has added a version to this chat. ‹ › marks it.")
