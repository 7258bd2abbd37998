"""The chat database's file: its schema, its transactions and its upgrades.

It uses SQLite's rollback journal, since the write-ahead log needs shared memory and so is unsafe
on a network file system. Every operation is one short transaction on a connection of its own.
"""

import contextlib
import json
import mmap
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tui.base import files
from tui.base.errors import DeckError, os_reason
from tui.message import parts
from tui.store import branches, part_json

VERSION = 4

_REASONS = {
    sqlite3.SQLITE_BUSY: "it is locked by another program",
    sqlite3.SQLITE_LOCKED: "it is locked by another program",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_READONLY: "it is read-only",
    sqlite3.SQLITE_CANTOPEN: "it can't be opened; is its folder read-only?",
}


class DatabaseDamaged(DeckError):
    """The database was damaged and has been renamed. The next operation starts a new one."""


def checksum(*columns: object) -> int:
    """SQLite notices damage to its own structures, but not to the values in a row."""
    total = 0
    for column in columns:
        total = zlib.crc32(str(column or "").encode(), total)
    return total


def _to_version_1(db: sqlite3.Connection) -> None:
    db.execute("""CREATE TABLE IF NOT EXISTS chats (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE,
        title TEXT NOT NULL, system TEXT, updated REAL NOT NULL)""")
    db.execute("""CREATE TABLE IF NOT EXISTS messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE,
        chat INTEGER NOT NULL REFERENCES chats (id) ON DELETE CASCADE,
        role TEXT NOT NULL, content TEXT NOT NULL, details TEXT NOT NULL)""")
    db.execute("CREATE INDEX IF NOT EXISTS messages_by_chat ON messages (chat, id)")


def _to_version_2(db: sqlite3.Connection) -> None:
    """Each chat becomes a tree with one branch."""
    db.execute("ALTER TABLE chats ADD COLUMN length INTEGER NOT NULL DEFAULT 0")  # of that branch
    db.execute("ALTER TABLE messages ADD COLUMN parent TEXT")
    db.execute("ALTER TABLE messages ADD COLUMN shown REAL NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE messages ADD COLUMN parts TEXT")  # NULL where it is all one text
    db.execute("UPDATE chats SET length = (SELECT count(*) FROM messages WHERE chat = chats.id)")
    db.execute("""UPDATE messages SET parent = (
        SELECT key FROM messages AS earlier
        WHERE earlier.chat = messages.chat AND earlier.id < messages.id
        ORDER BY earlier.id DESC LIMIT 1)""")
    reasoned = "SELECT id, content FROM messages WHERE role = 'assistant' AND instr(content, ?)"
    for row, content in db.execute(reasoned, (parts.THINK_START,)).fetchall():
        encoded = part_json.encode(parts.parse_think_tags(content))
        db.execute("UPDATE messages SET parts = ? WHERE id = ?", (encoded, row))


def _to_version_3(db: sqlite3.Connection) -> None:
    """A message is its parts, which may be of any kind. Its `content` is only for searching.

    Version 2 parsed `content` again, with the help of a count in each reasoning part's notation.
    It also replaced parts of an unknown kind by text, so it must not open this file.
    """
    query = "SELECT id, parts FROM messages WHERE instr(parts, '\"spelt\"')"
    for row, stored in db.execute(query).fetchall():
        with contextlib.suppress(AttributeError, TypeError, *part_json.DECODE_ERRORS):  # damaged
            items = json.loads(stored)
            for item in items:
                item.get("notation", {}).pop("spelt", None)
            encoded = msgspec.json.encode(items).decode()
            db.execute("UPDATE messages SET parts = ? WHERE id = ?", (encoded, row))


def _to_version_4(db: sqlite3.Connection) -> None:
    """Text gets a checksum, and `deleted` keeps the key of each deleted chat and message.

    Version 3 would store them again from a journal or from another process's memory.
    """
    db.execute("""CREATE TABLE deleted (chat TEXT NOT NULL, key TEXT NOT NULL, at REAL NOT NULL,
        PRIMARY KEY (chat, key)) WITHOUT ROWID""")
    # Version 3 could store a message under a deleted one, and then showed it as a first message.
    db.execute("UPDATE messages SET parent = NULL WHERE parent NOT IN (SELECT key FROM messages)")
    for table, columns in (("chats", ["system"]), ("messages", ["content", "parts", "details"])):
        db.execute(f"ALTER TABLE {table} ADD COLUMN checksum INTEGER")
        rows = db.execute(f"SELECT id, {', '.join(columns)} FROM {table}")
        checksums = [(checksum(*values), row) for row, *values in rows]
        db.executemany(f"UPDATE {table} SET checksum = ? WHERE id = ?", checksums)
    for (chat_id,) in db.execute("SELECT id FROM chats").fetchall():  # it could be stale
        branches.store_length(db, chat_id)


_UPGRADES = (_to_version_1, _to_version_2, _to_version_3, _to_version_4)


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(db: sqlite3.Connection) -> None:
    for upgrade in _UPGRADES[_version(db) :]:
        upgrade(db)
    db.execute(f"PRAGMA user_version = {VERSION}")


def _connect(place: Path | str, lock_timeout: float) -> contextlib.closing[sqlite3.Connection]:
    db = sqlite3.connect(place, lock_timeout, isolation_level=None)
    db.text_factory = lambda data: data.decode(errors="replace")
    db.execute("PRAGMA foreign_keys = ON")
    db.execute("PRAGMA secure_delete = ON")
    return contextlib.closing(db)


def _holds(path: Path, key: str) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.find(key.encode()) >= 0
    except (OSError, ValueError):  # it is gone, or empty
        return False


class Database:
    def __init__(self, path: Path, lock_timeout: float) -> None:
        """`lock_timeout` is the seconds to wait for another program's lock."""
        self._path = path
        self._lock_timeout = lock_timeout

    @contextlib.contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        inode = None
        try:
            fresh = not self._path.exists() or not self._path.stat().st_size
            if write and fresh:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
                self._path.chmod(0o600)
            on_disk = write or not fresh
            inode = self._path.stat().st_ino if on_disk else None
            with self._up_to_date(on_disk, write) as db:
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
                db.execute("COMMIT")
        except OSError as error:
            raise DeckError(f"Can't use the chats in {self._path}: {os_reason(error)}.") from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._move_damaged_file(inode) from error
            reason = _REASONS.get(code, str(error))
            raise DeckError(f"Can't use the chats in {self._path}: {reason}.") from error

    @contextlib.contextmanager
    def _up_to_date(self, on_disk: bool, write: bool) -> Iterator[sqlite3.Connection]:
        """Connect and migrate. An old file that can't be written is upgraded in memory."""
        with _connect(self._path if on_disk else ":memory:", self._lock_timeout) as db:
            if _version(db) > VERSION:
                raise DeckError(f"{self._path} is from a newer draftdeck, and is left untouched.")
            try:
                if _version(db) < VERSION:
                    self._migrate(db)
            except (sqlite3.OperationalError, DeckError):
                if write:
                    raise
            if _version(db) == VERSION:
                yield db
                return
            with _connect(":memory:", 0) as copy:
                db.backup(copy)
                _upgrade(copy)
                yield copy

    def _migrate(self, db: sqlite3.Connection) -> None:
        """Back up and upgrade in one transaction, whose lock keeps out writers meanwhile."""
        backup_path = None
        try:
            with db:
                db.execute("BEGIN IMMEDIATE")
                if 0 < _version(db) < VERSION:  # unless another process did it first
                    backup_path = self._back_up(_version(db))
                _upgrade(db)
        except sqlite3.Error:
            if backup_path:  # the upgrade was rolled back
                backup_path.unlink()
            raise

    def _back_up(self, version: int) -> Path:
        backup_path = self._path.with_name(f"{self._path.name}.v{version}")
        if files.exists(backup_path):
            backup_path = backup_path.with_name(f"{backup_path.name}-{time.time_ns()}")
        with (
            files.replacing(backup_path) as scratch,
            _connect(self._path, self._lock_timeout) as source,
            _connect(scratch, 0) as copy,
        ):
            source.backup(copy)
        return backup_path

    def erase_remains(self, chat_key: str) -> list[Path]:
        """Call it after a deletion from this chat. Returns the files that may still hold the text.

        `secure_delete` misses the copies that moving a row leaves in a page's unused space, so the
        file is rebuilt. An upgrade's backup loses the whole chat. A damaged file that was set aside
        is never changed, since it may yet be recovered.
        """
        folder, name, failed = self._path.parent, self._path.name, []
        for path in (self._path, *folder.glob(f"{name}.v*")):
            try:
                with _connect(path, self._lock_timeout) as db:
                    delete = "DELETE FROM chats WHERE key = ?"
                    if path == self._path or db.execute(delete, (chat_key,)).rowcount:
                        db.execute("VACUUM")
            except sqlite3.Error:
                failed.append(path)
        return [p for p in (*failed, *folder.glob(f"{name}.damaged-*")) if _holds(p, chat_key)]

    def _move_damaged_file(self, inode: int | None) -> DeckError:
        aside = self._path.with_name(f"{self._path.name}.damaged-{time.time_ns()}")
        try:
            with files.locked(self._path):
                if self._path.stat().st_ino == inode:  # unless another process did it first
                    self._path.rename(aside)
                    with contextlib.suppress(FileNotFoundError):
                        Path(f"{self._path}-journal").rename(f"{aside}-journal")
        except OSError as error:
            return DeckError(f"{self._path} is damaged and can't be moved: {os_reason(error)}.")
        return DatabaseDamaged(f"The chat database was damaged. It is set aside as {aside}.")
