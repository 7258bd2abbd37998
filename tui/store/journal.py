"""The text that a process holds and the chat database doesn't, saved for the next start.

Each process has its own journal file, and holds that file's lock. A file whose lock is free was
left by a process that has exited or crashed. A message that is open in the user's editor is a
Markdown file of the same name, beside the journal.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tui.base import files, text
from tui.base.errors import DeckError
from tui.message.parts import Parts, expand_labels
from tui.store import part_json
from tui.store.chat import Chat
from tui.store.message import Message, new_key
from tui.store.tree import Tree

_VERSION = 1
_MAX_BYTES = 1 << 30


class MessageRef(Struct, frozen=True):
    """A message in a chat, by their keys."""

    chat: str
    message: str


class Unsent(Struct, frozen=True):
    parts: Parts = ()
    edits: MessageRef | None = None
    key: str = field(default_factory=new_key)  # the key that the message will have
    written: float = field(default_factory=time.time)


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

    @property
    def changes(self) -> list[Message]:
        return [message for message in self.messages if message.key in self.changed]

    @property
    def chat(self) -> Chat:
        return Chat(self.title, self.system, Tree.of(self.messages), self.updated, key=self.key)


class JournalContents(Struct, frozen=True):
    version: int = _VERSION
    unsent: tuple[Unsent, ...] = ()  # pending: in the input box, queued or being edited
    set_aside: tuple[Unsent, ...] = ()  # never sent, and only in the box's history
    chats: tuple[UnsavedChat, ...] = ()  # that the database refused
    in_editor: InEditor | None = None
    in_dialog: str = ""


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{new_key()[:8]}.json"
        self.editor_path = _editor_path(self.path)
        self._written = JournalContents()
        self._locks: dict[Path, contextlib.ExitStack] = {}  # of this file and of others being read
        self._adopted: set[Path] = set()

    @contextlib.contextmanager
    def adopting(self) -> Iterator[tuple[list[JournalContents], list[str]]]:
        """Read the journals of exited processes, and list any errors.

        The block must see to it that the next `write` has their text. Only if it ends without an
        error does that `write` delete them.
        """
        found, problems, folder = {}, [], self.path.parent
        # An editor can outlive draftdeck, and save its file after the journal has been adopted.
        edited = (path.with_suffix(".json") for path in folder.glob("*.md"))
        for path in sorted({*folder.glob("*.json"), *edited}):
            try:
                self._lock(path)
            except DeckError:
                continue  # that process is still running
            try:
                found[path] = _with_edited_text(_read(path), _editor_path(path))
            except DeckError as error:
                problems.append(str(error))
                self._locks.pop(path).close()
        yield list(found.values()), problems
        self._adopted |= set(found)

    def write(self, contents: JournalContents) -> None:
        is_empty = contents == JournalContents()
        if contents != self._written and not is_empty:
            self._lock(self.path)
            files.write_atomic(self.path, msgspec.json.format(msgspec.json.encode(contents)))
        self._written = contents
        for path in list(self._locks):
            if path in self._adopted or (path == self.path and is_empty):
                with self._locks.pop(path), contextlib.suppress(OSError):
                    if path in self._adopted:
                        _editor_path(path).unlink(missing_ok=True)
                    path.unlink(missing_ok=True)
                    files.lock_file(path).unlink()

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


class _VersionOnly(Struct):
    version: int


def _editor_path(journal: Path) -> Path:
    return journal.with_suffix(".md")


def read_edited(path: Path) -> str:
    return text.decode(files.read_limited(path, _MAX_BYTES)).removesuffix("\n")


def _with_edited_text(contents: JournalContents, path: Path) -> JournalContents:
    """What the editor saved takes the box's place. The box's text is kept in the history."""
    if not files.exists(path):
        return contents
    box = contents.in_editor or InEditor(new_key(), None, ())
    edited = Unsent(expand_labels(read_edited(path), box.labels), box.edits)
    before = tuple(unsent for unsent in contents.unsent if unsent.key == box.key)
    if not edited.parts or any(unsent.parts == edited.parts for unsent in before):
        return contents
    others = (unsent for unsent in contents.unsent if unsent.key != box.key)
    return replace(contents, unsent=(*others, edited), set_aside=contents.set_aside + before)


def _read(path: Path) -> JournalContents:
    if not files.exists(path):  # another process has adopted it
        return JournalContents()
    data = files.read_limited(path, _MAX_BYTES)
    try:
        if msgspec.json.decode(data, type=_VersionOnly).version > _VERSION:
            raise DeckError(f"{path} is from a newer draftdeck, and is left untouched.")
        contents: JournalContents = part_json.decode_document(data, JournalContents)
        return contents
    except part_json.DECODE_ERRORS:
        raise DeckError(f"{path} may hold unsent text, but is damaged.") from None
