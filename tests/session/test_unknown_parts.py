"""A newer release may store kinds of part that this one doesn't know."""

import contextlib
import json
import sqlite3

import pytest

from tests.support.chats import store
from tests.support.sessions import driving
from tui.message.parts import Text, UnknownPart
from tui.store.database import checksum

IMAGE = {"type": "image", "name": "a.png", "parts": [{"type": "tile", "x": 10**30}]}
CALL = {"type": "tool_call", "arguments": {"type": "text"}}
NEWER_FILE = {"type": "file", "name": "a", "blob": "x"}
QUESTION, REPLY = (
    [IMAGE, {"type": "text", "text": "q"}],
    [{"type": "text", "text": "r"}, CALL, NEWER_FILE],
)


def run_sql(home, query, *values):
    with contextlib.closing(sqlite3.connect(home.paths.chats)) as db, db:
        return db.execute(query, values).fetchall()


def stored_parts(home):
    rows = run_sql(home, "SELECT parts FROM messages ORDER BY id")
    return [json.loads(parts or "null") for (parts,) in rows]


@pytest.fixture(autouse=True)
def newer_chat(home):
    store(home.chats, "q", "r")
    for role, items in (("user", QUESTION), ("assistant", REPLY)):
        ((content, details),) = run_sql(
            home, "SELECT content, details FROM messages WHERE role = ?", role
        )
        values = (parts := json.dumps(items), checksum(content, parts, details), role)
        run_sql(home, "UPDATE messages SET parts = ?, checksum = ? WHERE role = ?", *values)


async def test_they_outlast_continuing_editing_and_choosing_versions(home, models):
    async with driving(target="big", resume=True) as user:
        user.conversation.continue_reply()
        await user.rest()
        assert "file and image and tool_call parts" in user.told[0]
        user.conversation.edit(user.now.chat.messages[0])
        user.outbox.type((*user.outbox.box.parts, Text("!")))
    async with driving(resume=True) as user:  # the edit comes back from the journal
        user.conversation.send(user.outbox.box.parts)
        await user.rest()
        user.conversation.step_version(-1)
    question, reply, continued, edited, _ = stored_parts(home)
    assert (question, reply, continued[:3]) == (QUESTION, REPLY, REPLY)
    assert len(continued[3]["text"]) >= 24 and edited == [IMAGE, {"type": "text", "text": "q!"}]


def test_exports_show_them(cli):
    assert [m["parts"] for m in cli("chats", "export", 1, "--json").json["messages"]] == [
        QUESTION,
        REPLY,
    ]
    assert "[image]q" in cli("chats", "export", 1).out


@pytest.mark.parametrize(
    ("stored", "kept"),
    [
        (json.dumps([{"type": "text"}, IMAGE]), 2),
        ("[" * 100_000, 0),
        ("7", 0),
        ("[1]", 0),
        ("{}", 0),
    ],
)
def test_damaged_parts_cost_neither_the_text_nor_an_unknown_part(home, stored, kept):
    run_sql(home, "UPDATE messages SET parts = ?", stored)
    text, *rest = home.chats.load(1).messages[0].parts
    assert (text, rest) == (
        Text("q"),
        [UnknownPart(json.dumps(p)) for p in ({"type": "text"}, IMAGE)[:kept]],
    )


async def test_a_journal_that_holds_one_comes_back_whole(home):
    home.paths.journals.mkdir()
    left = {"version": 1, "unsent": [{"parts": QUESTION}]}
    (home.paths.journals / "left.json").write_text(json.dumps(left))
    async with driving() as user:
        assert user.outbox.box.parts == (UnknownPart(json.dumps(IMAGE)), Text("q"))
