"""The chat database.

It uses SQLite's rollback journal, since the write-ahead log needs shared memory and so is unsafe
on a network file system. Every operation is one short transaction on a connection of its own.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tui import files, text
from tui.errors import DeckError, os_reason
from tui.store.chat import Chat, Message

VERSION = 1
_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS chats (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE,
        title TEXT NOT NULL, system TEXT, updated REAL NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS messages (
        id INTEGER PRIMARY KEY AUTOINCREMENT, key TEXT NOT NULL UNIQUE,
        chat INTEGER NOT NULL REFERENCES chats (id) ON DELETE CASCADE,
        role TEXT NOT NULL, content TEXT NOT NULL, details TEXT NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS messages_by_chat ON messages (chat, id)",
    f"PRAGMA user_version = {VERSION}",
)
_REASONS = {
    sqlite3.SQLITE_BUSY: "it is locked by another program",
    sqlite3.SQLITE_LOCKED: "it is locked by another program",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_READONLY: "it is read-only",
    sqlite3.SQLITE_CANTOPEN: "it can't be opened; is its folder read-only?",
}


class SetAside(DeckError):
    """The database was damaged, and the next operation starts a new one."""


@dataclass(frozen=True)
class Summary:
    id: int
    title: str
    updated: float
    messages: int


class Chats:
    def __init__(self, path: Path, patience: float = 3.0) -> None:
        self._path = path
        self._patience = patience

    @contextlib.contextmanager
    def _open(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        inode = None
        try:
            fresh = not self._path.exists() or not self._path.stat().st_size
            if write and fresh:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
                self._path.chmod(0o600)
            place = ":memory:" if fresh and not write else self._path
            inode = self._path.stat().st_ino if place == self._path else None
            with contextlib.closing(
                sqlite3.connect(place, self._patience, isolation_level=None)
            ) as db:
                db.text_factory = lambda data: data.decode(errors="replace")
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("PRAGMA secure_delete = ON")
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                (version,) = db.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise DeckError(
                        f"{self._path} is from a newer draftdeck, and is left untouched."
                    )
                for statement in _SCHEMA if version < VERSION else ():
                    db.execute(statement)
                yield db
                db.execute("COMMIT")
        except OSError as error:
            raise DeckError(f"Can't use the chats in {self._path}: {os_reason(error)}.") from error
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._set_aside(inode) from error
            reason = _REASONS.get(code, str(error))
            raise DeckError(f"Can't use the chats in {self._path}: {reason}.") from error

    def _set_aside(self, inode: int | None) -> DeckError:
        aside = self._path.with_name(f"{self._path.name}.damaged-{time.time_ns()}")
        try:
            with files.locked(self._path):
                if self._path.stat().st_ino == inode:  # or another copy got there first
                    self._path.rename(aside)
                    with contextlib.suppress(FileNotFoundError):
                        Path(f"{self._path}-journal").rename(f"{aside}-journal")
        except OSError as error:
            return DeckError(f"{self._path} is damaged and can't be moved: {os_reason(error)}.")
        return SetAside(f"The chat database was damaged. It is set aside as {aside}.")

    def save(self, chat: Chat, changed: Iterable[Message], removed: Iterable[str] = ()) -> None:
        """Store the chat's changes. Messages that another copy has added to it stay."""
        with self._open(write=True) as db:
            system = chat.system and text.wellformed(chat.system)
            known = db.execute("SELECT id FROM chats WHERE key = ?", (chat.key,)).fetchone()
            if known:
                chat_id = known[0]
                update = "UPDATE chats SET system = ?, updated = ? WHERE id = ?"
                db.execute(update, (system, chat.updated, chat_id))
            else:  # it is new, or it was deleted or set aside while it was open here
                changed = list(chat.messages)
                chat_id = db.execute(
                    "INSERT INTO chats (key, title, system, updated) VALUES (?, ?, ?, ?)",
                    (chat.key, text.wellformed(chat.title), system, chat.updated),
                ).lastrowid
            db.executemany("DELETE FROM messages WHERE key = ?", [(key,) for key in removed])
            db.executemany(
                """INSERT INTO messages (key, chat, role, content, details) VALUES (?, ?, ?, ?, ?)
                ON CONFLICT (key)
                DO UPDATE SET content = excluded.content, details = excluded.details""",
                [
                    (m.key, chat_id, m.role, text.wellformed(m.content), json.dumps(m.details))
                    for m in changed
                ],
            )
        chat.id = chat_id

    def load(self, chat_id: int) -> Chat:
        with self._open() as db:
            head = "SELECT title, system, updated, key FROM chats WHERE id = ?"
            title, system, updated, key = self._one(db, head, chat_id)
            body = "SELECT role, content, details, key FROM messages WHERE chat = ? ORDER BY id"
            rows = db.execute(body, (chat_id,)).fetchall()
        messages = [Message(role, content, _details(raw), key) for role, content, raw, key in rows]
        return Chat(title, system, messages, updated, chat_id, key)

    def summaries(self, search: str = "") -> list[Summary]:
        """Newest first. Every word of `search` must be in the title or in some message."""
        words = text.wellformed(search).casefold().split()[:16]
        wanted = """ AND (instr(fold(title), ?) OR EXISTS
            (SELECT 1 FROM messages WHERE chat = chats.id AND instr(fold(content), ?)))"""
        with self._open() as db:
            db.create_function("fold", 1, str.casefold, deterministic=True)
            rows = db.execute(
                f"""SELECT id, title, updated, (SELECT count(*) FROM messages WHERE chat = chats.id)
                FROM chats WHERE 1 {wanted * len(words)} ORDER BY updated DESC, id DESC""",
                [word for word in words for _ in range(2)],
            )
            return [Summary(*row) for row in rows]

    def recent_inputs(self, count: int) -> list[str]:
        """What the user has sent lately, oldest first."""
        with self._open() as db:
            query = """SELECT content FROM messages WHERE role = 'user' AND length(content) < 20000
                ORDER BY id DESC LIMIT ?"""
            return [row[0] for row in db.execute(query, (count,))][::-1]

    def rename(self, chat_id: int, title: str) -> None:
        if not title.strip():
            raise DeckError("A chat's title can't be empty.")
        with self._open(write=True) as db:
            self._one(db, "SELECT 1 FROM chats WHERE id = ?", chat_id)
            db.execute("UPDATE chats SET title = ? WHERE id = ?", (text.wellformed(title), chat_id))

    def delete(self, chat_id: int) -> None:
        with self._open(write=True) as db:
            self._one(db, "SELECT 1 FROM chats WHERE id = ?", chat_id)
            db.execute("DELETE FROM chats WHERE id = ?", (chat_id,))

    @staticmethod
    def _one(db: sqlite3.Connection, query: str, chat_id: int) -> sqlite3.Row:
        row: sqlite3.Row | None = None
        if 0 <= chat_id < 1 << 63:
            row = db.execute(query, (chat_id,)).fetchone()
        if row is None:
            raise DeckError(f"There is no chat {chat_id}. `draftdeck chats` lists them.")
        return row


def _details(stored: str) -> dict[str, object]:
    try:
        details = json.loads(stored)
    except ValueError:
        return {}
    return details if isinstance(details, dict) else {}
