"""Storing chats and unsent text as they change, away from the engine and the event loop."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from tui.base.errors import DeckError, explain
from tui.message import parts
from tui.store.chat import Chat
from tui.store.chats import Chats
from tui.store.database import SetAside
from tui.store.journal import Journal, Kept, UnsavedChat, Unsent
from tui.store.message import Message
from tui.store.paths import Paths

_INTERVAL = 0.4  # so that a killed process loses well under a second of text
_LOCK_WAIT = 0.2  # for the database. A longer wait would hold up the journal.
_PATIENCE = 3.0  # a lock that is held for less than this is no news

_Changes = dict[str, tuple[Chat, dict[str, Message]]]  # by the chat's key, then the message's


class Autosave:
    """Its methods may be called from any thread.

    What the database refuses goes to the journal and is tried again, here or at the next start.
    """

    def __init__(self, paths: Paths, complain: Callable[[str], None]) -> None:
        self.problem: str | None = None  # why the database lacks something
        self._journal_problem: str | None = None
        self._paths = paths
        self._journal = Journal(paths.journals)
        self._complain = complain
        self._complained: set[str] = set()
        self._started, self._failing_since = time.time(), 0.0
        self._kept = Kept()  # what the journal should hold
        self._changes: _Changes = {}
        self._ids: dict[str, int] = {}
        self._unsent: Sequence[Unsent] = ()
        self._set_aside: Sequence[Unsent] = ()
        self._sent: set[str] = set()  # keys of unsent messages that have since reached a chat
        self._noting = threading.RLock()
        self._writing = threading.RLock()
        self._dirty = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="autosave", daemon=True)
        self._thread.start()

    def recover(self) -> tuple[Kept, list[str]]:
        """Take over what ended copies have left. Also gives the problems with that."""
        with self._writing:
            found, problems = self._journal.adopt()
            kept = Kept(
                unsent=tuple(u for left in found for u in left.unsent if not self._is_stored(u)),
                set_aside=tuple(entry for left in found for entry in left.set_aside),
                chats=tuple(chat for left in found for chat in left.chats),
            )
            for unsaved in kept.chats:
                self.note(unsaved.chat, unsaved.changes)
            self.note_unsent(kept.unsent, kept.set_aside)
        return kept, problems

    def _is_stored(self, unsent: Unsent) -> bool:
        """A copy may be killed between writing a message and taking it off its journal."""
        try:
            return Chats(self._paths.chats, _LOCK_WAIT).holds(unsent.key)
        except SetAside as notice:
            self._complain(str(notice))
        except DeckError:
            pass  # at worst the message is there twice
        return False

    def note(self, chat: Chat, changed: Iterable[Message] = ()) -> None:
        with self._noting:
            _, messages = self._changes.get(chat.key, (chat, {}))
            self._changes[chat.key] = chat, messages | {m.key: m for m in changed}
            self._sent |= {u.key for u in self._unsent if u.key in chat.tree.messages}
        self._dirty.set()

    def note_unsent(self, unsent: Sequence[Unsent], set_aside: Sequence[Unsent]) -> None:
        with self._noting:
            self._unsent, self._set_aside = unsent, set_aside
            self._sent &= {entry.key for entry in unsent}
        self._dirty.set()

    def current(self, chat: Chat) -> Chat:
        """A stored chat, with its id and any changes that are yet to be stored."""
        with self._writing, self._noting:
            chat = dataclasses.replace(chat, id=self._ids.get(chat.key, chat.id))
            _, changed = self._changes.get(chat.key, (chat, {}))
        return (
            dataclasses.replace(chat, tree=chat.tree.merging(changed.values())) if changed else chat
        )

    def forget(self, chat: Chat) -> None:
        with self._writing, self._noting:
            self._changes.pop(chat.key, None)

    def flush(self, patience: float = _LOCK_WAIT) -> None:
        with self._writing:
            # Taken in one look, each message is either among the changes or still unsent.
            with self._noting:
                changes, set_aside = dict(self._changes), tuple(self._set_aside)
                unsent = tuple(entry for entry in self._unsent if entry.key not in self._sent)
            refused = self._write_chats(changes, Chats(self._paths.chats, patience))
            self._kept = Kept(unsent=unsent, set_aside=set_aside, chats=refused)
            self._write_journal()

    def _write_chats(self, changes: _Changes, chats: Chats) -> tuple[UnsavedChat, ...]:
        """Gives those that the database refused."""
        refused, problem = [], None
        for key, (chat, changed) in changes.items():
            try:
                self._ids[key] = self._save(chats, chat, list(changed.values()))
                self._tick_off(chat, changed)
            except Exception as error:
                problem, messages = _explained(error), tuple(chat.tree.messages.values())
                refused.append(
                    UnsavedChat(
                        key, chat.title, chat.system, chat.updated, messages, tuple(changed)
                    )
                )
        if problem and not self.problem:
            self._failing_since = time.monotonic()
        self.problem = problem
        if problem and time.monotonic() > self._failing_since + _PATIENCE:
            self._complain_once(f"{problem} The chat is kept until it can be saved.")
        return tuple(refused)

    def _tick_off(self, written: Chat, messages: dict[str, Message]) -> None:
        """What has been noted since stays to be written."""
        with self._noting:
            chat, noted = self._changes.pop(written.key)
            newer = {key: m for key, m in noted.items() if messages.get(key) is not m}
            if newer or chat is not written:
                self._changes[chat.key] = chat, newer

    def _save(self, chats: Chats, chat: Chat, changed: list[Message]) -> int:
        try:
            return chats.save(chat, changed)
        except SetAside as notice:
            self._complain(str(notice))
            return chats.save(chat, changed)

    def _write_journal(self) -> None:
        try:
            self._journal.write(self._kept)
            self._journal_problem = None
        except Exception as error:
            self._journal_problem = _explained(error)
            self._complain_once(f"{self._journal_problem} Unsent text would not outlast a crash.")
        if not self.problem and not self._journal_problem:
            self._complained.clear()

    def _complain_once(self, problem: str) -> None:
        if problem not in self._complained:
            self._complained.add(problem)
            self._complain(problem)

    def _run(self) -> None:
        while self._dirty.wait() and not self._closing.is_set():
            self._dirty.clear()
            self.flush()
            if self.problem or self._journal_problem:
                self._dirty.set()
            if self._closing.wait(_INTERVAL):
                return

    def shortfall(self) -> str | None:
        """For the exit: what isn't stored as it should be, and where it is instead."""
        kept = self._kept
        ours = [entry for entry in kept.set_aside if entry.written > self._started]
        texts = [message.content for chat in kept.chats for message in chat.changes]
        texts += (parts.content(unsent.parts) for unsent in (*ours, *kept.unsent))
        if self._journal_problem and texts:
            reason = self.problem or self._journal_problem
            return "\n\n".join([f"{reason} This text could not be saved:", *texts])
        if self.problem:
            return (
                f"The chat could not be saved. {self.problem} It is in {self._journal.path}, "
                "and the next start puts it back."
            )
        return None

    def close(self) -> None:
        self._closing.set()
        self._dirty.set()
        self._thread.join()
        self.flush()  # the journal first, in case the wait below is cut short
        if self.problem:
            self.flush(_PATIENCE)
        self._journal.close()


def _explained(error: Exception) -> str:
    """No failure may end the autosave's thread."""
    if not isinstance(error, DeckError):
        logging.getLogger("draftdeck.session").error("saving failed", exc_info=error)
    return explain(error)
