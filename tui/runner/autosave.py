"""Writing chats to the database as they change, away from the engine and the screen."""

import contextlib
import threading
from collections.abc import Callable, Iterable

from tui.errors import DeckError
from tui.store.chat import Chat, Message
from tui.store.chats import Chats, SetAside

_INTERVAL = 0.4  # so that a killed process loses well under a second of text
_RETRY = 3.0


class Autosave:
    """A change that can't be written stays in memory and is tried again."""

    def __init__(self, chats: Chats, complain: Callable[[str], None]) -> None:
        self.problem: str | None = None
        self._chats = chats
        self._complain = complain
        self._changes: dict[Chat, dict[Message, bool]] = {}  # false for a removed message
        self._noting = threading.RLock()
        self._writing = threading.RLock()
        self._dirty = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="autosave", daemon=True)
        self._thread.start()

    def note(
        self, chat: Chat, changed: Iterable[Message] = (), removed: Iterable[Message] = ()
    ) -> None:
        with self._noting:
            changes = self._changes.setdefault(chat, {})
            changes |= dict.fromkeys(changed, True) | dict.fromkeys(removed, False)
        self._dirty.set()

    def forget(self, chat: Chat) -> None:
        with self._writing, self._noting:
            self._changes.pop(chat, None)

    def flush(self) -> None:
        with self._writing:
            with self._noting:
                taken, self._changes = self._changes, {}
            for chat, changes in taken.items():
                try:
                    self._write(chat, changes)
                    self.problem = None
                except DeckError as error:
                    with self._noting:
                        self._changes[chat] = changes | self._changes.get(chat, {})
                    self._dirty.set()
                    if self.problem != str(error):
                        self._complain(f"{error} The chat is kept here until it can be saved.")
                    self.problem = str(error)

    def _write(self, chat: Chat, changes: dict[Message, bool]) -> None:
        if not chat.messages:
            if chat.id is not None:
                with contextlib.suppress(DeckError):
                    self._chats.delete(chat.id)
                chat.id = None
            return
        changed = [message for message, kept in changes.items() if kept]
        removed = [message.key for message, kept in changes.items() if not kept]
        try:
            self._chats.save(chat, changed, removed)
        except SetAside as notice:
            self._complain(str(notice))
            self._chats.save(chat, changed, removed)

    def _run(self) -> None:
        while self._dirty.wait() and not self._closing.is_set():
            self._dirty.clear()
            self.flush()
            if self._closing.wait(_RETRY if self.problem else _INTERVAL):
                return

    def close(self) -> None:
        self._closing.set()
        self._dirty.set()
        self._thread.join()
        self.flush()
