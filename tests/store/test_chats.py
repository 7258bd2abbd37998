import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from tui.errors import DeckError
from tui.store.chat import Chat, Message
from tui.store.chats import Chats


def save(chats, title, *texts):
    chat = Chat(title, "rules", [Message("user", text, {"seed": 1}) for text in texts])
    chats.save(chat, chat.messages)
    return chat


def test_a_chat_comes_back_whole_and_only_its_owner_can_read_it(home):
    loaded = home.chats.load(save(home.chats, "t", "a\0b\x1b", "'; DROP TABLE chats").id)
    assert [m.content for m in loaded.messages] == ["a\0b\x1b", "'; DROP TABLE chats"]
    assert (loaded.system, loaded.messages[0].details) == ("rules", {"seed": 1})
    assert home.paths.chats.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("words", "titles"), [("", "ba"), ("ÉTÉ", "a"), ("100% b", "b"), ("_", "")]
)
def test_search(home, words, titles):
    save(home.chats, "a", "un été")
    save(home.chats, "b", "100%")
    assert "".join(chat.title for chat in home.chats.summaries(words)) == titles


def test_two_copies_write_at_once(home):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: save(Chats(home.paths.chats, 30), str(n), "x"), range(40)))
    assert len(home.chats.summaries()) == 40


def test_a_newer_schema_is_left_untouched(home):
    save(home.chats, "a", "x")
    with contextlib.closing(sqlite3.connect(home.paths.chats)) as db:
        db.execute("PRAGMA user_version = 2")
    before = home.paths.chats.read_bytes()
    with pytest.raises(DeckError, match="newer"):
        save(home.chats, "b", "y")
    assert home.paths.chats.read_bytes() == before
