"""Storing, finding and loading chats."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tui.base import text
from tui.base.errors import DeckError
from tui.message.parts import Text
from tui.store import part_json
from tui.store.chat import UNTITLED, Chat
from tui.store.database import Database
from tui.store.message import Details, Message
from tui.store.tree import Tree

_COLUMNS = "role, content, parts, details, key, parent, shown"


@dataclass(frozen=True)
class Summary:
    id: int
    title: str
    updated: float
    messages: int  # in the chosen branch


class Chats:
    def __init__(self, path: Path, lock_timeout: float = 3.0) -> None:
        self._transaction = Database(path, lock_timeout).transaction

    def save(self, chat: Chat, changed: Collection[Message]) -> int:
        """Store the chat's changes, and return its id. Another process's additions are kept."""
        with self._transaction(write=True) as db:
            values = (
                chat.system and text.wellformed(chat.system),
                chat.updated,
                len(chat.messages),
            )
            chat_id = _id_of(db, chat.key)
            if chat_id is None:  # the chat is new, or was deleted or lost to damage while open
                changed = chat.tree.messages.values()
                insert = (
                    "INSERT INTO chats (system, updated, length, key, title) VALUES (?,?,?,?,?)"
                )
                inserted = db.execute(insert, (*values, chat.key, text.wellformed(chat.title)))
                chat_id = inserted.lastrowid or 0
            else:
                update = "UPDATE chats SET system = ?, updated = ?, length = ? WHERE id = ?"
                db.execute(update, (*values, chat_id))
                naming = "UPDATE chats SET title = ? WHERE id = ? AND title = ?"
                db.execute(naming, (text.wellformed(chat.title), chat_id, UNTITLED))
            # A reply only grows, so a shorter version is stale and must not overwrite a longer one.
            db.executemany(
                f"""INSERT INTO messages (chat, {_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
                ON CONFLICT (key) DO UPDATE SET content = excluded.content, parts = excluded.parts,
                details = excluded.details WHERE length(excluded.content) >= length(content)""",
                [(chat_id, *_as_row(message)) for message in changed],
            )
            stamps = [(message.shown, message.key) for message in changed]
            db.executemany("UPDATE messages SET shown = ? WHERE key = ?", stamps)
        return chat_id

    def load(self, chat_id: int) -> Chat:
        with self._transaction() as db:
            return _load(db, chat_id)

    def find(self, key: str) -> Chat | None:
        with self._transaction() as db:
            chat_id = _id_of(db, key)
            return None if chat_id is None else _load(db, chat_id)

    def message_lengths(self, key: str) -> dict[str, int]:
        """Of every version of the chat's messages, by their keys."""
        with self._transaction() as db:
            query = """SELECT key, length(content) FROM messages
                WHERE chat IN (SELECT id FROM chats WHERE key = ?)"""
            return dict(db.execute(query, (key,)))

    def holds(self, message_key: str) -> bool:
        with self._transaction() as db:
            return bool(
                db.execute("SELECT 1 FROM messages WHERE key = ?", (message_key,)).fetchone()
            )

    def summaries(self, search: str = "") -> list[Summary]:
        """Newest first. Every word of `search` must be in the title or in some version."""
        words = text.wellformed(search).casefold().split()[:16]
        wanted = """ AND (instr(fold(title), ?) OR EXISTS
            (SELECT 1 FROM messages WHERE chat = chats.id AND instr(fold(content), ?)))"""
        with self._transaction() as db:
            db.create_function("fold", 1, str.casefold, deterministic=True)
            rows = db.execute(
                f"""SELECT id, title, updated, length FROM chats WHERE 1 {wanted * len(words)}
                ORDER BY updated DESC, id DESC""",
                [word for word in words for _ in range(2)],
            )
            return [Summary(*row) for row in rows]

    def texts(self, ids: Collection[int]) -> dict[int, str]:
        """Each chat's text: every version of every message, joined by newlines."""
        with self._transaction() as db:
            query = f"""SELECT chat, group_concat(content, char(10)) FROM messages
                WHERE chat IN ({",".join("?" * len(ids))}) GROUP BY chat"""
            return dict(db.execute(query, list(ids)))

    def openings(self, ids: Collection[int], length: int) -> dict[int, list[Message]]:
        """Each chat's first two messages. One that is plain text or huge is cut to `length`."""
        with self._transaction() as db:
            query = """SELECT role, substr(content, 1, ?), CASE WHEN length(parts) < 50000
                THEN parts END
                FROM messages WHERE chat = ? ORDER BY id LIMIT 2"""
            return {
                chat: [
                    Message(role, part_json.decode(parts, start))
                    for role, start, parts in db.execute(query, (length, chat))
                ]
                for chat in ids
            }

    def recent_inputs(self, count: int) -> list[Message]:
        """What the user has sent lately, oldest first."""
        with self._transaction() as db:
            query = f"""SELECT {_COLUMNS} FROM messages
                WHERE role = 'user' AND length(coalesce(parts, content)) < 20000
                ORDER BY id DESC LIMIT ?"""
            return [_from_row(*row) for row in db.execute(query, (count,))][::-1]

    def recent_replies(self, outside: str, count: int, length: int) -> list[str]:
        """The start of the latest replies, newest first, except in the chat with key `outside`."""
        with self._transaction() as db:
            query = """SELECT substr(content, 1, ?) FROM messages WHERE role = 'assistant'
                AND chat NOT IN (SELECT id FROM chats WHERE key = ?) ORDER BY id DESC LIMIT ?"""
            return [row[0] for row in db.execute(query, (length, outside, count))]

    def rename(self, chat_id: int, title: str) -> None:
        if not title.strip():
            raise DeckError("A chat's title can't be empty.")
        with self._transaction(write=True) as db:
            _chat_row(db, chat_id)
            db.execute("UPDATE chats SET title = ? WHERE id = ?", (text.wellformed(title), chat_id))

    def remove_messages(self, chat_id: int, keys: Collection[str]) -> Chat:
        """Delete messages, and return the chat that is left."""
        with self._transaction(write=True) as db:
            chat = _load(db, chat_id)
            tree = chat.tree.without(keys)
            # This also deletes the hidden first parts of continued replies, which would reappear.
            stored = db.execute("SELECT key FROM messages WHERE chat = ?", (chat_id,)).fetchall()
            gone = [(key,) for (key,) in stored if key not in tree.messages]
            db.executemany("DELETE FROM messages WHERE key = ?", gone)
            parents = [(message.parent, key) for key, message in tree.messages.items()]
            db.executemany("UPDATE messages SET parent = ? WHERE key = ?", parents)
            db.execute("UPDATE chats SET length = ? WHERE id = ?", (len(tree.path), chat_id))
            return _load(db, chat_id)

    def delete(self, chat_id: int) -> str:
        """Delete a chat, and return its key."""
        with self._transaction(write=True) as db:
            *_, key = _chat_row(db, chat_id)
            db.execute("DELETE FROM chats WHERE id = ?", (chat_id,))
        return str(key)


def _id_of(db: sqlite3.Connection, key: str) -> int | None:
    row = db.execute("SELECT id FROM chats WHERE key = ?", (key,)).fetchone()
    return row[0] if row else None


def _chat_row(db: sqlite3.Connection, chat_id: int) -> sqlite3.Row:
    row: sqlite3.Row | None = None
    if 0 <= chat_id < 1 << 63:
        query = "SELECT title, system, updated, key FROM chats WHERE id = ?"
        row = db.execute(query, (chat_id,)).fetchone()
    if row is None:
        raise DeckError(f"There is no chat {chat_id}. `draftdeck chats` lists them.")
    return row


def _load(db: sqlite3.Connection, chat_id: int) -> Chat:
    title, system, updated, key = _chat_row(db, chat_id)
    rows = db.execute(f"SELECT {_COLUMNS} FROM messages WHERE chat = ? ORDER BY id", (chat_id,))
    return Chat(title, system, Tree.of(_from_row(*row) for row in rows), updated, chat_id, key)


def _as_row(message: Message) -> tuple[object, ...]:
    content = message.content
    parts = None if message.parts == (Text(content),) else part_json.encode(message.parts)
    stored = (text.wellformed(content), parts, msgspec.json.encode(message.details).decode())
    return message.role, *stored, message.key, message.parent, message.shown


def _from_row(
    role: Any, content: str, parts: str | None, details: str, key: str, parent: str, shown: float
) -> Message:
    return Message(role, part_json.decode(parts, content), _details(details), key, parent, shown)


def _details(stored: str) -> Details:
    """Damaged details are dropped, so that the message's text still loads."""
    try:
        return msgspec.json.decode(stored, type=Details)
    except part_json.DECODE_ERRORS:
        return Details()
