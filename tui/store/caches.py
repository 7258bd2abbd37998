"""Each chat's KV cache on disk, so that a reopened chat needs no prefill.

A long prefix that clients repeat is kept in the same way, under a key of its own.

An entry is a llama.cpp state file and a record, which is written after it. The record starts with
its own checksum. The state's is in the record and in its file's name, so that another process's
save can't come between checking a state and reading it.
"""

import contextlib
import os
import shutil
import threading
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import msgspec

from tui.base import files
from tui.base.errors import DeckError

_DISK_MARGIN = 1 << 30
_CHECKSUM_BYTES = 4


class Record(msgspec.Struct, frozen=True):
    conditions: str  # everything but the tokens that the KV cache depends on
    tokens: list[int]
    inexact_from: int | None = None
    checkpoints: list[tuple[int, bytearray]] = []
    checksum: int = 0


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb", buffering=0) as handle:
        while block := handle.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _encode(record: Record) -> bytes:
    data = msgspec.msgpack.encode(record)
    return zlib.crc32(data).to_bytes(_CHECKSUM_BYTES) + data


def _decode(stored: bytes) -> Record | None:
    data = memoryview(stored)[_CHECKSUM_BYTES:]
    if zlib.crc32(data).to_bytes(_CHECKSUM_BYTES) == stored[:_CHECKSUM_BYTES]:
        with contextlib.suppress(msgspec.MsgspecError):
            return msgspec.msgpack.decode(data, type=Record)
    return None


class ChatCaches:
    """A KV cache can be rebuilt, so no failure here is an error. Any thread may call it."""

    def __init__(self, folder: Path, limit: Callable[[], int]) -> None:
        self.folder = folder
        self._limit = limit
        self._deleted: set[str] = set()
        self._changing = threading.RLock()

    @property
    def is_enabled(self) -> bool:
        return self._limit() > 0

    def _path(self, chat: str, suffix: str) -> Path:
        return self.folder / f"{chat.encode().hex()[:128]}.{suffix}"

    def record(self, chat: str, conditions: str) -> Record | None:
        """The chat's record. An entry that is damaged, or for other conditions, is deleted."""
        try:
            record = _decode(self._path(chat, "record").read_bytes())
        except OSError:
            return None
        if record is None or record.conditions != conditions or not self._limit():
            self.drop(chat)
            return None
        return record

    def load(self, chat: str, record: Record, read: Callable[[Path], bool]) -> bool:
        """`read` is called with the state file only if its checksum matches."""
        path = self._path(chat, f"{record.checksum}.state")
        with contextlib.suppress(OSError):
            if _checksum(path) == record.checksum and read(path):
                path.touch()
                return True
        self.drop(chat)
        return False

    def save(
        self, chat: str, record: Record, size: int, write: Callable[[Path], bool]
    ) -> Callable[[], None] | None:
        """Write the state file. Returns the remaining work, which doesn't need the model."""
        scratch = self._path(chat, f"{os.getpid()}-{len(record.tokens)}.part")
        try:
            with self._changing:
                if chat in self._deleted or not self._make_room(chat, size):
                    return None
                scratch.touch(0o600)
                if write(scratch):
                    return lambda: self._finish(chat, record, scratch)
        except OSError:
            pass
        self.drop(chat)
        return None

    def _finish(self, chat: str, record: Record, scratch: Path) -> None:
        with contextlib.suppress(OSError, DeckError):
            record = msgspec.structs.replace(record, checksum=_checksum(scratch))
            with self._changing:
                # This fails if the chat has been deleted.
                scratch.replace(self._path(chat, f"{record.checksum}.state"))
                files.write_atomic(self._path(chat, "record"), _encode(record))

    def _make_room(self, chat: str, size: int) -> bool:
        """Evict the least recently used chats. True if `size` bytes then fit."""
        fits = size <= self._limit()
        if fits:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self.drop(chat)
        sizes, used = Counter[str](), dict[str, float]()
        for path in self.folder.glob("*.*"):
            stem, status = path.name.partition(".")[0], path.stat()
            sizes[stem] += status.st_size
            used[stem] = max(used.get(stem, 0), status.st_mtime)
        remaining = self._limit() - (size if fits else 0)
        for stem in sorted(used, key=used.__getitem__, reverse=True):
            remaining -= sizes[stem]
            if remaining < 0:
                self._remove(stem)
        return self.has_room_for(size)

    def has_room_for(self, size: int) -> bool:
        with contextlib.suppress(OSError):
            return (
                size <= self._limit() and shutil.disk_usage(self.folder).free > size + _DISK_MARGIN
            )
        return False

    def _remove(self, stem: str) -> None:
        for path in self.folder.glob(f"{stem}.*") if stem else ():
            with contextlib.suppress(OSError):
                path.unlink()

    def drop(self, chat: str) -> None:
        with self._changing:
            self._remove(self._path(chat, "state").stem)

    def forget(self, chat: str) -> None:
        """Drop a deleted chat's entry, and stop any save in progress from restoring it."""
        self._deleted.add(chat)
        self.drop(chat)
