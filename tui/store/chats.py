"""Storing, finding and loading chats."""

import dataclasses
import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from tui.base import text
from tui.base.errors import DeckError
from tui.message.parts import Text
from tui.store import branches, part_json
from tui.store.chat import Chat
from tui.store.database import Database, checksum
from tui.store.message import Details, Message, derived_key
from tui.store.title import UNTITLED, title_of
from tui.store.tree import Tree

_COLUMNS = "role, content, parts, details, key, parent, shown"
_ROLES = ("user", "assistant", "tool")


@dataclass(frozen=True)
class Summary:
    id: int
    title: str
    updated: float
    messages: int  # in the chosen branch


@dataclass(frozen=True)
class Merged:
    id: int
    title: str
    added: int  # messages, in any branch
    is_new: bool

    def __str__(self) -> str:
        added = text.counted(self.added, "message")
        what = "imported" if self.is_new else f"{added} added" if self.added else "already here"
        return f"Chat {self.id}, {what}: {text.one_line(self.title)}"


class Chats:
    """What was deleted stays deleted, whatever copy of a chat is saved later."""

    def __init__(self, path: Path, lock_timeout: float = 3.0) -> None:
        database = Database(path, lock_timeout)
        self._transaction = database.transaction
        self.erase_remains = database.erase_remains

    def save(self, chat: Chat, changed: Collection[Message]) -> int | None:
        """Store the chat's changes, and return its id, or None if all of it has been deleted.

        Another process's additions are kept.
        """
        with self._transaction(write=True) as db:
            return _save(db, chat, changed)

    def merge(self, chat: Chat) -> Merged:
        """Store an imported chat, or add to the stored one what that lacks.

        A chat that was deleted here comes back under new keys, which no stale copy has.
        Messages that were removed from a stored chat stay removed.
        """
        with self._transaction(write=True) as db:
            while _is_taken(db, chat):
                chat = _with_new_keys(chat)
            if (chat_id := _id_of(db, chat.key)) is None:
                chat_id = _save(db, chat, ()) or 0
                return Merged(chat_id, chat.title, len(chat.tree.messages), is_new=True)
            stored = {message.key: message for message in _messages(db, chat_id)[0]}
            ours, theirs = _load(db, chat_id), _surviving(db, chat).tree.messages
            changed = [
                message
                for key, message in theirs.items()
                if key not in stored or len(message.content) > len(stored[key].content)
            ]
            if changed:
                _save(db, chat if chat.updated > ours.updated else ours, changed)
            return Merged(chat_id, ours.title, len(changed), is_new=False)

    def load(self, chat_id: int) -> Chat:
        with self._transaction() as db:
            return _load(db, chat_id)

    def key_of(self, chat_id: int | None) -> str | None:
        """With no id, the last chat's."""
        with self._transaction() as db:
            if chat_id is not None:
                return str(_chat_row(db, chat_id)[-1])
            row = db.execute("SELECT key FROM chats ORDER BY updated DESC, id DESC").fetchone()
            return row[0] if row else None

    def find(self, key: str) -> Chat | None:
        with self._transaction() as db:
            chat_id = _id_of(db, key)
            return None if chat_id is None else _load(db, chat_id)

    def surviving(self, chat: Chat) -> Chat:
        """A copy of a chat, less what has been deleted since. If nothing has, the same object.

        Of a deleted chat only the messages that were sent later are left, as a new chat.
        """
        with self._transaction() as db:
            return _surviving(db, chat)

    def message_lengths(self, key: str) -> dict[str, int]:
        """Of every version of the chat's messages, by their keys."""
        with self._transaction() as db:
            query = """SELECT key, length(content) FROM messages
                WHERE chat IN (SELECT id FROM chats WHERE key = ?)"""
            return dict(db.execute(query, (key,)))

    def has_stored(self, message_key: str) -> bool:
        """Whether the message is in a chat, or was until it was deleted."""
        with self._transaction() as db:
            query = """SELECT 1 FROM messages WHERE key = :key
                UNION ALL SELECT 1 FROM deleted WHERE key = :key"""
            return bool(db.execute(query, {"key": message_key}).fetchone())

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
        """The first two messages of each chosen branch. A plain or huge one is cut to `length`."""
        with self._transaction() as db:
            query = """SELECT role, substr(content, 1, ?), CASE WHEN length(parts) < 50000
                THEN parts END FROM messages WHERE key = ?"""
            return {
                chat: [
                    Message(role, part_json.decode(parts, start))
                    for key in branches.chosen(db, chat)[:2]
                    for role, start, parts in db.execute(query, (length, key))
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

    def remove_messages(self, chat_id: int, keys: Collection[str]) -> list[Message]:
        """Delete messages with their answers, and return all that went."""
        with self._transaction(write=True) as db:
            chat = _load(db, chat_id)
            shown = chat.tree.messages
            stored = {message.key: message for message in _messages(db, chat_id)[0]}
            # A continued reply is hidden by its continuation, and they have the same text.
            asked = set(keys)
            for message in stored.values():
                if message.details.continues in asked and message.details.continues not in shown:
                    asked.add(message.key)
            gone = chat.tree.with_answers(asked & stored.keys())
            for key, message in reversed(stored.items()):
                start = message.details.continues
                if key in gone and start in stored and start not in shown:
                    gone.add(start)
            _note_deleted(db, chat.key, gone)
            db.executemany("DELETE FROM messages WHERE key = ?", [(key,) for key in gone])
            left = chat.without(gone)
            parents = [(message.parent, key) for key, message in left.tree.messages.items()]
            db.executemany("UPDATE messages SET parent = ? WHERE key = ?", parents)
            db.execute("UPDATE chats SET title = ? WHERE id = ?", (left.title, chat_id))
            branches.store_length(db, chat_id)
        return [stored[key] for key in gone]

    def delete(self, chat_id: int) -> Chat:
        """Delete a chat, and return it."""
        with self._transaction(write=True) as db:
            chat = _load(db, chat_id)
            keys = db.execute("SELECT key FROM messages WHERE chat = ?", (chat_id,))
            _note_deleted(db, chat.key, [chat.key, *(key for (key,) in keys)])
            db.execute("DELETE FROM chats WHERE id = ?", (chat_id,))
        return chat


def _save(db: sqlite3.Connection, chat: Chat, changed: Collection[Message]) -> int | None:
    if (left := _surviving(db, chat)) is not chat:
        chat, kept = left, left.tree.messages
        changed = [kept[message.key] for message in changed if message.key in kept]
        if not kept:
            return None
    system = chat.system and text.wellformed(chat.system)
    values = (system, checksum(system), chat.updated)
    chat_id = _id_of(db, chat.key)
    if chat_id is None:  # the chat is new, or was lost to damage while open
        changed = chat.tree.messages.values()
        insert = """INSERT INTO chats (system, checksum, updated, key, title)
            VALUES (?, ?, ?, ?, ?)"""
        inserted = db.execute(insert, (*values, chat.key, text.wellformed(chat.title)))
        chat_id = inserted.lastrowid or 0
    else:
        update = "UPDATE chats SET system = ?, checksum = ?, updated = ? WHERE id = ?"
        db.execute(update, (*values, chat_id))
        naming = "UPDATE chats SET title = ? WHERE id = ? AND title = ?"
        db.execute(naming, (text.wellformed(chat.title), chat_id, UNTITLED))
    # A reply only grows, so a shorter version is stale and must not overwrite a longer one.
    db.executemany(
        f"""INSERT INTO messages (chat, {_COLUMNS}, checksum) VALUES (?,?,?,?,?,?,?,?,?)
        ON CONFLICT (key) DO UPDATE SET content = excluded.content, parts = excluded.parts,
        details = excluded.details, checksum = excluded.checksum
        WHERE length(excluded.content) >= length(content)""",
        [(chat_id, *_as_row(message)) for message in changed],
    )
    stamps = [(message.shown, message.key) for message in changed]
    db.executemany("UPDATE messages SET shown = ? WHERE key = ?", stamps)
    branches.store_length(db, chat_id)
    return chat_id


def _is_taken(db: sqlite3.Connection, chat: Chat) -> bool:
    """Whether its key is a deleted chat's, or one of its messages' keys is in another chat."""
    deleted = "SELECT 1 FROM deleted WHERE chat = :key AND key = :key"
    elsewhere = """SELECT 1 FROM messages JOIN chats ON chat = chats.id
        WHERE messages.key = ? AND chats.key != ?"""
    return bool(db.execute(deleted, {"key": chat.key}).fetchone()) or any(
        db.execute(elsewhere, (key, chat.key)).fetchone() for key in chat.tree.messages
    )


def _with_new_keys(chat: Chat) -> Chat:
    """They are the same each time, so that a second import finds the first."""

    def new(key: str | None) -> str | None:
        return key and derived_key(chat.key, key)

    messages = (
        replace(
            m,
            key=new(m.key),
            parent=new(m.parent),
            details=replace(m.details, continues=new(m.details.continues)),
        )
        for m in chat.tree.messages.values()
    )
    return dataclasses.replace(chat, key=derived_key(chat.key), tree=Tree.of(messages))


def _note_deleted(db: sqlite3.Connection, chat_key: str, keys: Collection[str]) -> None:
    rows = [(chat_key, key, time.time()) for key in keys]
    db.executemany("INSERT OR IGNORE INTO deleted (chat, key, at) VALUES (?, ?, ?)", rows)


def _surviving(db: sqlite3.Connection, chat: Chat) -> Chat:
    deleted = dict(db.execute("SELECT key, at FROM deleted WHERE chat = ?", (chat.key,)))
    if not deleted:
        return chat

    def is_gone(message: Message) -> bool:
        if message.key in deleted or message.shown <= deleted.get(chat.key, -1):
            return True
        is_stored = "SELECT 1 FROM messages WHERE key = ?"
        repeats_deleted_text = message.details.continues in deleted
        return repeats_deleted_text and not db.execute(is_stored, (message.key,)).fetchone()

    gone = chat.tree.with_answers(m.key for m in chat.tree.messages.values() if is_gone(m))
    if chat.key not in deleted:
        return chat.without(gone) if gone else chat
    tree = chat.tree.without(gone)
    if not tree.path:
        return Chat()
    key = f"from-{next(iter(tree.messages))}"  # every copy arrives at the same key
    return _surviving(db, Chat(title_of(tree.branch), None, tree, chat.updated, key=key))


def _id_of(db: sqlite3.Connection, key: str) -> int | None:
    row = db.execute("SELECT id FROM chats WHERE key = ?", (key,)).fetchone()
    return row[0] if row else None


def _chat_row(db: sqlite3.Connection, chat_id: int) -> sqlite3.Row:
    row: sqlite3.Row | None = None
    if 0 <= chat_id < 1 << 63:
        query = "SELECT title, system, checksum, updated, key FROM chats WHERE id = ?"
        row = db.execute(query, (chat_id,)).fetchone()
    if row is None:
        raise DeckError(f"There is no chat {chat_id}. `draftdeck chats` lists them.")
    return row


def _load(db: sqlite3.Connection, chat_id: int) -> Chat:
    title, system, expected, updated, key = _chat_row(db, chat_id)
    messages, damaged = _messages(db, chat_id)
    places = ["the system prompt"] * (checksum(system) != expected)
    places += [text.counted(damaged, "message")] * bool(damaged)
    damage = f"Chat {chat_id} is damaged on disk: {' and '.join(places)} may not be as written."
    return Chat(title, system, Tree.of(messages), updated, chat_id, key, damage if places else None)


def _messages(db: sqlite3.Connection, chat_id: int) -> tuple[list[Message], int]:
    """Every stored message of a chat, and how many of them are damaged."""
    messages, keys, damaged = [], {None}, 0
    query = f"SELECT {_COLUMNS}, checksum FROM messages WHERE chat = ? ORDER BY id"
    for *row, expected in db.execute(query, (chat_id,)):
        role, content, parts, details, key, parent, _ = row
        is_whole = role in _ROLES and parent in keys
        damaged += not is_whole or checksum(content, parts, details) != expected
        messages.append(_from_row(*row))
        keys.add(key)
    return messages, damaged


def _as_row(message: Message) -> tuple[object, ...]:
    content = message.content
    parts = None if message.parts == (Text(content),) else part_json.encode(message.parts)
    stored = (text.wellformed(content), parts, msgspec.json.encode(message.details).decode())
    return message.role, *stored, message.key, message.parent, message.shown, checksum(*stored)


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
