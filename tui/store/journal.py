"""The text that a process holds and the chat database doesn't, saved for the next start.

Each process has its own journal file, and holds that file's lock. A file whose lock is free was
left by a process that has exited or crashed.
"""

import contextlib
import time
from pathlib import Path

import msgspec
from msgspec import Struct, field

from tui.base import files
from tui.base.errors import DeckError
from tui.message.parts import Parts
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


class Journal:
    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{new_key()[:8]}.json"
        self._written = JournalContents()
        self._locks: dict[Path, contextlib.ExitStack] = {}  # of this file and of adopted files

    def adopt(self) -> tuple[list[JournalContents], list[str]]:
        """Read the journals of exited processes, and list any errors. `write` deletes the files."""
        found, problems = [], []
        for path in sorted(self.path.parent.glob("*.json")):
            try:
                self._lock(path)
            except DeckError:
                continue  # that process is still running
            try:
                if files.exists(path):  # unless another process has just adopted it
                    found.append(_read(path))
            except DeckError as error:
                problems.append(str(error))
                self._locks.pop(path).close()
        return found, problems

    def write(self, contents: JournalContents) -> None:
        if contents != self._written and contents != JournalContents():
            self._lock(self.path)
            files.write_atomic(self.path, msgspec.json.format(msgspec.json.encode(contents)))
        self._written = contents
        for path in list(self._locks):
            if path != self.path or contents == JournalContents():
                with self._locks.pop(path), contextlib.suppress(OSError):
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


def _read(path: Path) -> JournalContents:
    data = files.read_limited(path, _MAX_BYTES)
    try:
        if msgspec.json.decode(data, type=_VersionOnly).version > _VERSION:
            raise DeckError(f"{path} is from a newer draftdeck, and is left untouched.")
        contents: JournalContents = part_json.decode_document(data, JournalContents)
        return contents
    except part_json.DECODE_ERRORS:
        raise DeckError(f"{path} may hold unsent text, but is damaged.") from None
