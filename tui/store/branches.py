"""A stored chat's chosen branch, found without reading its messages' text."""

import sqlite3

from tui.store.message import Message
from tui.store.tree import Tree


def chosen(db: sqlite3.Connection, chat_id: int) -> tuple[str, ...]:
    """The keys of its messages."""
    rows = db.execute(
        "SELECT key, parent, shown FROM messages WHERE chat = ? ORDER BY id", (chat_id,)
    )
    return Tree.of(Message("user", (), key=k, parent=p, shown=s) for k, p, s in rows).path


def store_length(db: sqlite3.Connection, chat_id: int) -> None:
    """From the database, since the copy that a process saves may lack another's messages."""
    db.execute("UPDATE chats SET length = ? WHERE id = ?", (len(chosen(db, chat_id)), chat_id))
