import contextlib
import dataclasses
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.chats import chat_of, contents, store
from tui.base.errors import DeckError
from tui.message.parts import Attachment, Paste, Text
from tui.message.stats import Stats
from tui.store import database
from tui.store.chats import Chats
from tui.store.message import Details, Message, Span
from tui.store.tree import Tree


def save(chats, title, *texts):
    return store(chats, *texts, title=title, system="rules")


def adding(chat, role, *parts, **details):
    return dataclasses.replace(
        chat, tree=chat.tree.adding(Message(role, parts, Details(**details)))
    )


def test_a_chat_comes_back_whole_and_only_its_owner_can_read_it(home):
    chat = chat_of("a\0b\x1b", "<think>'; DROP TABLE chats", system="rules")
    chat = adding(chat, "user", Attachment("a.py", "x"), Text(" and "), Paste("y"))
    stats = Stats(3, by_position=((2, 1),), by_source={"draft": (2, 1)})
    chat = adding(chat, "assistant", Text("z"), seed=0, stats=stats, spans=(Span(1, "draft", ""),))
    loaded = home.chats.load(home.chats.save(chat, chat.messages))
    assert (loaded.system, loaded.messages) == ("rules", chat.messages)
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


def test_two_copies_that_add_to_one_chat_make_versions(home):
    opened = home.chats.load(save(home.chats, "a", "q", "r"))
    for text in ("mine", "yours"):
        chat = adding(opened, "user", Text(text))
        home.chats.save(chat, chat.messages[-1:])
    tree = home.chats.load(1).tree
    assert [tree.messages[key].content for key in tree.versions(tree.branch[2])] == [
        "mine",
        "yours",
    ]


def test_a_stale_copy_does_not_shorten_a_reply(home):
    stale = home.chats.load(save(home.chats, "a", "q", "short"))
    home.chats.save(stale, [replace(stale.messages[1], parts=(Text("short no more"),))])
    home.chats.save(stale, stale.messages)
    assert contents(home.chats.load(1)) == ["q", "short no more"]


@given(st.lists(st.integers(0, 20), max_size=20))
def test_stepping_reaches_every_message(parents):
    tree = Tree()
    for parent in parents:
        keys = [None, *tree.messages]
        tree = tree.up_to(keys[parent % len(keys)]).adding(Message("user", ()))
    seen = set(tree.path)
    for step in [1, -1] * len(parents):
        while key := tree.neighbour(step):
            tree = tree.choosing(key)
            seen.update(tree.path)
        assert Tree.of(tree.messages.values()).path == tree.path
    assert seen == tree.messages.keys()


def test_a_newer_schema_is_left_untouched(home):
    save(home.chats, "a", "x")
    with contextlib.closing(sqlite3.connect(home.paths.chats)) as db:
        db.execute(f"PRAGMA user_version = {database.VERSION + 1}")
    before = home.paths.chats.read_bytes()
    with pytest.raises(DeckError, match="newer"):
        save(home.chats, "b", "y")
    assert home.paths.chats.read_bytes() == before


@pytest.mark.parametrize(
    ("word", "place"), [(b"rules", "the system prompt"), (b"pay 100", "1 message")]
)
def test_text_that_changed_on_disk_is_pointed_out(home, models, cli, word, place):
    save(home.chats, "a", "pay 100", "done")
    assert cli("chats", "export", 1).err == ""
    home.paths.chats.write_bytes(home.paths.chats.read_bytes().replace(word, word.upper()))
    for command in (("chats", "export", 1), ("ask", "-m", "big", "-n", 1, "--continue", "so?")):
        assert f"damaged on disk: {place}" in cli(*command).err
