"""The text that a process holds and the chat database doesn't, saved for the next start.

Each process has its own journal file, and holds that file's lock. A file whose lock is free was
left by a process that has exited or crashed. A message that is open in the user's editor is a
Markdown file of the same name, beside the journal.
"""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from tui.base import files, text
from tui.base.errors import DeckError
from tui.message import parts, typed
from tui.message.parts import Parts, Text
from tui.store.chat import Chat
from tui.store.journal_file import MAX_BYTES, JournalFile
from tui.store.message import Message, new_key
from tui.store.tree import Tree

_SUFFIXES = (".json", ".md", ".values")


class MessageRef(Struct, frozen=True):
    """A message in a chat, by their keys."""

    chat: str
    message: str


class Unsent(Struct, frozen=True):
    parts: Parts = ()
    edits: MessageRef | None = None
    key: str = field(default_factory=new_key)  # the key that the message will have
    written: float = field(default_factory=time.time)

    def is_copy_of(self, message: Message) -> bool:
        """Whether it was sent as that message, or is an edit of it with no change so far."""
        is_edit = self.edits is not None and self.edits.message == message.key
        return self.key == message.key or (is_edit and self.parts == editable(message))


def editable(message: Message) -> Parts:
    """A message as the input box holds it for an edit. Of a reply, that is the answer."""
    is_users = message.role == "user"
    return typed.for_box(message.parts if is_users else (Text(parts.answer(message.parts)),))


class InEditor(Struct, frozen=True):
    """The input box, while the user's editor has it as a file."""

    key: str  # of the box's `Unsent`
    edits: MessageRef | None
    labels: tuple[tuple[str, Parts], ...]  # each label in the file, and what it stands for


class UnsavedChat(Struct, frozen=True):
    key: str
    title: str
    system: str | None
    updated: float
    messages: tuple[Message, ...]
    changed: tuple[str, ...]  # keys

    @classmethod
    def of(cls, chat: Chat, changed: Collection[str]) -> "UnsavedChat":
        messages = tuple(chat.tree.messages.values())
        return cls(chat.key, chat.title, chat.system, chat.updated, messages, tuple(changed))

    @property
    def changes(self) -> list[Message]:
        return [message for message in self.messages if message.key in self.changed]

    @property
    def chat(self) -> Chat:
        return Chat(self.title, self.system, Tree.of(self.messages), self.updated, key=self.key)


class JournalContents(Struct, frozen=True, forbid_unknown_fields=True):
    unsent: tuple[Unsent, ...] = ()  # pending: in the input box, queued or being edited
    set_aside: tuple[Unsent, ...] = ()  # displaced from the box, and only in its history
    chats: tuple[UnsavedChat, ...] = ()  # that the database refused
    in_editor: InEditor | None = None
    in_dialog: str = ""

    def surviving(self, of_chat: Callable[[Chat], Chat]) -> "JournalContents":
        """`of_chat` gives what is left of a chat after the user's deletions."""
        left = (UnsavedChat.of(of_chat(unsaved.chat), unsaved.changed) for unsaved in self.chats)
        return replace(self, chats=tuple(unsaved for unsaved in left if unsaved.messages))

    def without_copies(self, messages: Collection[Message]) -> "JournalContents":
        def kept(entries: tuple[Unsent, ...]) -> tuple[Unsent, ...]:
            return tuple(entry for entry in entries if not any(map(entry.is_copy_of, messages)))

        return replace(self, unsent=kept(self.unsent), set_aside=kept(self.set_aside))


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{new_key()[:8]}.json"
        self.editor_path = _editor_path(self.path)
        self._file = JournalFile(self.path)
        self._written = JournalContents()
        self._locks: dict[Path, contextlib.ExitStack] = {}  # of this file and of others being read
        self._adopted: set[Path] = set()

    @contextlib.contextmanager
    def adopting(self) -> Iterator[tuple[list[JournalContents], list[str]]]:
        """Read the journals of exited processes, and list any errors.

        The block must see to it that the next `write` has their text. Only if it ends without an
        error does that `write` delete them.
        """
        found, problems = self._left_behind()
        yield list(found.values()), problems
        self._adopted |= set(found)

    def rewrite_others(self, change: Callable[[JournalContents], JournalContents]) -> None:
        """Change the journals of exited processes in place."""
        with contextlib.closing(self):
            for path, contents in self._left_behind()[0].items():
                if (changed := change(contents)) != contents:
                    JournalFile(path).write(replace(changed, in_editor=None))
                    _delete_editor_files(path)

    def _left_behind(self) -> tuple[dict[Path, JournalContents], list[str]]:
        found, problems, folder = {}, [], self.path.parent
        half_written = list(folder.glob(".*.part"))
        # An editor can outlive draftdeck, and save its file after the journal has been adopted.
        paths = {p.with_suffix(".json") for p in folder.glob("*") if p.suffix in _SUFFIXES}
        paths |= {folder / lock.stem[1:] for lock in folder.glob(".*.json.lock")}
        for path in sorted(paths):
            try:
                self._lock(path)
            except DeckError:  # that process is still running, and may be writing
                half_written.clear()
                continue
            try:
                found[path] = _with_edited_text(_read(path), _editor_path(path))
            except DeckError as error:
                problems.append(str(error))
                self._locks.pop(path).close()
        for path in half_written:
            with contextlib.suppress(OSError):
                path.unlink()
        return found, problems

    def write(self, contents: JournalContents) -> None:
        is_empty = contents == JournalContents()
        if contents != self._written and not is_empty:
            self._lock(self.path)
            self._file.write(contents)
        self._written = contents
        for path in list(self._locks):
            if path in self._adopted or (path == self.path and is_empty):
                with self._locks.pop(path), contextlib.suppress(OSError):
                    if path in self._adopted:
                        _editor_path(path).unlink(missing_ok=True)
                    (self._file if path == self.path else JournalFile(path)).delete()
                    files.lock_file(path).unlink()

    def finish_edit(self) -> None:
        _delete_editor_files(self.path)

    def _lock(self, path: Path) -> None:
        if path not in self._locks:
            lock = contextlib.ExitStack()
            lock.enter_context(files.locked(path, seconds=0))
            self._locks[path] = lock

    def close(self) -> None:
        while self._locks:
            path, lock = self._locks.popitem()
            with lock, contextlib.suppress(OSError):
                if not files.exists(path):
                    files.lock_file(path).unlink()


def _editor_path(journal: Path) -> Path:
    return journal.with_suffix(".md")


def _delete_editor_files(journal: Path) -> None:
    """An editor may have left a backup or an undo file beside the one that it was given."""
    for path in journal.parent.glob(f"*{_editor_path(journal).name}*"):
        path.unlink(missing_ok=True)


def read_edited(path: Path) -> str:
    return text.decode(files.read_limited(path, MAX_BYTES)).removesuffix("\n")


def _with_edited_text(contents: JournalContents, path: Path) -> JournalContents:
    """What the editor saved takes the box's place. The box's text is kept in the history."""
    if not files.exists(path):
        return contents
    box = contents.in_editor or InEditor(new_key(), None, ())
    before = tuple(unsent for unsent in contents.unsent if unsent.key == box.key)
    message = typed.from_editor(read_edited(path), box.labels, before[0].parts if before else ())
    edited = Unsent(message, box.edits)
    if not message or any(unsent.parts == message for unsent in before):
        return contents
    others = (unsent for unsent in contents.unsent if unsent.key != box.key)
    return replace(contents, unsent=(*others, edited), set_aside=contents.set_aside + before)


def _read(path: Path) -> JournalContents:
    if not files.exists(path):  # another process has adopted it
        return JournalContents()
    contents: JournalContents = JournalFile(path).read(JournalContents)
    return contents
