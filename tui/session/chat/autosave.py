"""Saves chats and unsent text as they change, on a thread of its own."""

import contextlib
import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from tui.base import files
from tui.base.errors import DeckError, explain
from tui.message import parts
from tui.message.parts import Text
from tui.store.chat import Chat
from tui.store.chats import Chats
from tui.store.database import DatabaseDamaged
from tui.store.journal import InEditor, Journal, JournalContents, UnsavedChat, Unsent
from tui.store.message import Message
from tui.store.paths import Paths

_INTERVAL = 0.4  # so that a killed process loses well under a second of text
_LOCK_TIMEOUT = 0.2  # for the database. A longer wait would hold up the journal.
_LONG_LOCK_TIMEOUT = 3.0  # a database lock held for less than this is not reported

_FROM_A_DIALOG = "What you had typed in a dialog is in the box's history. Up brings it back."

_Answer = TypeVar("_Answer")
_Changes = dict[str, tuple[Chat, dict[str, Message]]]  # by the chat's key, then the message's


class Autosave:
    """Any thread may call these methods.

    Changes that the database refuses go to the journal, and are retried now or at the next start.
    """

    def __init__(self, paths: Paths, report_error: Callable[[str], None]) -> None:
        self.problem: str | None = None  # why the last write to the database failed
        self._journal_problem: str | None = None
        self._paths = paths
        self._journal = Journal(paths.journals)
        self._report_error = report_error
        self._reported: set[str] = set()
        self._started, self._failing_since = time.time(), 0.0
        self._journal_contents = JournalContents()  # what the journal should hold
        self._changes: _Changes = {}
        self._ids: dict[str, int | None] = {}
        self._unsent: Sequence[Unsent] = ()
        self._set_aside: Sequence[Unsent] = ()
        self._in_editor: InEditor | None = None
        self._in_dialog = ""
        self._sent: set[str] = set()  # keys of unsent messages that have since reached a chat
        self._pending_lock = threading.RLock()
        self._writing = threading.RLock()
        self._dirty = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="autosave", daemon=True)
        self._thread.start()

    def recover(self) -> tuple[JournalContents, list[str]]:
        """Adopt the journals of processes that have exited. Also returns notices for the user."""
        with self._writing, self._journal.adopting() as (found, problems):
            found = [journal.surviving(self.surviving) for journal in found]
            from_dialogs = [Unsent((Text(j.in_dialog),)) for j in found if j.in_dialog]
            contents = JournalContents(
                unsent=tuple(
                    u for journal in found for u in journal.unsent if not self._is_stored(u)
                ),
                set_aside=(*(entry for j in found for entry in j.set_aside), *from_dialogs),
                chats=tuple(chat for journal in found for chat in journal.chats),
            )
            for unsaved in contents.chats:
                self.note(unsaved.chat, unsaved.changes)
            self.note_unsent(contents.unsent, contents.set_aside)
        return contents, [*problems, *([_FROM_A_DIALOG] if from_dialogs else [])]

    def _is_stored(self, unsent: Unsent) -> bool:
        """A process may be killed after it stores a message but before it updates its journal."""
        return self._ask(lambda chats: chats.has_stored(unsent.key), False)  # else, a duplicate

    def surviving(self, chat: Chat) -> Chat:
        """`Chats.surviving`, which is applied again when the chat is saved."""
        return self._ask(lambda chats: chats.surviving(chat), chat)

    def _ask(self, query: Callable[[Chats], _Answer], if_unusable: _Answer) -> _Answer:
        try:
            return query(Chats(self._paths.chats, _LOCK_TIMEOUT))
        except DatabaseDamaged as notice:
            self._report_error(str(notice))
        except DeckError:
            pass  # saving reports it
        return if_unusable

    def note(self, chat: Chat, changed: Iterable[Message] = ()) -> None:
        with self._pending_lock:
            _, messages = self._changes.get(chat.key, (chat, {}))
            self._changes[chat.key] = chat, messages | {m.key: m for m in changed}
            self._sent |= {u.key for u in self._unsent if u.key in chat.tree.messages}
        self._dirty.set()

    def note_unsent(self, unsent: Sequence[Unsent], set_aside: Sequence[Unsent]) -> None:
        with self._pending_lock:
            self._unsent, self._set_aside = unsent, set_aside
            self._sent &= {entry.key for entry in unsent}
        self._dirty.set()

    def note_dialog(self, typed: str) -> None:
        """What a dialog's input field holds, or nothing once the dialog has closed."""
        self._in_dialog = typed
        self._dirty.set()

    @contextlib.contextmanager
    def editor_file(self, box: InEditor, shown: str) -> Iterator[Path]:
        """A file for the user's editor. The block must put what it holds back in the box.

        If the block fails, or the process is killed in it, the next start does that.
        """
        path = self._journal.editor_path
        if files.exists(path):
            raise DeckError(f"{path} holds text from an earlier edit. Move or delete it first.")
        self._in_editor = box
        self.flush()
        files.write_atomic(path, (shown and f"{shown}\n").encode())
        yield path
        self._in_editor = None
        self.flush()
        self._journal.finish_edit()

    def current(self, chat: Chat) -> Chat:
        """A stored chat, with its id and any changes that are yet to be stored."""
        with self._writing, self._pending_lock:
            chat = dataclasses.replace(chat, id=self._ids.get(chat.key, chat.id))
            _, changed = self._changes.get(chat.key, (chat, {}))
        return (
            dataclasses.replace(chat, tree=chat.tree.merging(changed.values())) if changed else chat
        )

    def flush(self, lock_timeout: float = _LOCK_TIMEOUT) -> None:
        with self._writing:
            # Read both under one lock, so each message is either in the changes or still unsent.
            with self._pending_lock:
                changes, set_aside = dict(self._changes), tuple(self._set_aside)
                unsent = tuple(entry for entry in self._unsent if entry.key not in self._sent)
            refused = self._write_chats(changes, Chats(self._paths.chats, lock_timeout))
            self._journal_contents = JournalContents(
                unsent=unsent,
                set_aside=set_aside,
                chats=refused,
                in_editor=self._in_editor,
                in_dialog=self._in_dialog,
            )
            self._write_journal()

    def _write_chats(self, changes: _Changes, chats: Chats) -> tuple[UnsavedChat, ...]:
        """Returns the chats that the database refused."""
        refused, problem = [], None
        for key, (chat, changed) in changes.items():
            try:
                self._ids[key] = self._save(chats, chat, list(changed.values()))
                self._mark_written(chat, changed)
            except Exception as error:
                problem = _log_and_explain(error)
                refused.append(UnsavedChat.of(chat, changed))
        if problem and not self.problem:
            self._failing_since = time.monotonic()
        self.problem = problem
        if problem and time.monotonic() > self._failing_since + _LONG_LOCK_TIMEOUT:
            self._report_once(f"{problem} The chat is kept until it can be saved.")
        return tuple(refused)

    def _mark_written(self, written: Chat, messages: dict[str, Message]) -> None:
        """Drop the pending changes that were written. Newer changes stay pending."""
        with self._pending_lock:
            chat, noted = self._changes.pop(written.key)
            newer = {key: m for key, m in noted.items() if messages.get(key) is not m}
            if newer or chat is not written:
                self._changes[chat.key] = chat, newer

    def _save(self, chats: Chats, chat: Chat, changed: list[Message]) -> int | None:
        try:
            return chats.save(chat, changed)
        except DatabaseDamaged as notice:
            self._report_error(str(notice))
            return chats.save(chat, changed)

    def _write_journal(self) -> None:
        try:
            self._journal.write(self._journal_contents)
            self._journal_problem = None
        except Exception as error:
            self._journal_problem = _log_and_explain(error)
            self._report_once(f"{self._journal_problem} Unsent text would not outlast a crash.")
        if not self.problem and not self._journal_problem:
            self._reported.clear()

    def _report_once(self, problem: str) -> None:
        if problem not in self._reported:
            self._reported.add(problem)
            self._report_error(problem)

    def _run(self) -> None:
        while self._dirty.wait() and not self._closing.is_set():
            self._dirty.clear()
            self.flush()
            if self.problem or self._journal_problem:
                self._dirty.set()
            if self._closing.wait(_INTERVAL):
                return

    @property
    def holds_only_copy(self) -> bool:
        """Of text that neither the database nor the journal took."""
        return bool(self._journal_problem and self.unsaved_warning())

    def unsaved_warning(self) -> str | None:
        """A warning to print at exit if anything is unsaved, with the text or its location."""
        contents = self._journal_contents
        from_this_run = [entry for entry in contents.set_aside if entry.written > self._started]
        texts = [message.content for chat in contents.chats for message in chat.changes]
        texts += (parts.content(unsent.parts) for unsent in (*from_this_run, *contents.unsent))
        texts += filter(None, [contents.in_dialog])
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
            self.flush(_LONG_LOCK_TIMEOUT)
        self._journal.close()


def _log_and_explain(error: Exception) -> str:
    """Turn any error into a message, since no failure may end the autosave thread."""
    if not isinstance(error, DeckError):
        logging.getLogger("draftdeck.session").error("saving failed", exc_info=error)
    return explain(error)
