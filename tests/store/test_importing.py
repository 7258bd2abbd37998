import dataclasses
import json

import pytest
from msgspec.structs import replace

from tests.support.chats import chat_of, contents, store
from tui.base.errors import DeckError
from tui.message import images
from tui.message.parts import Attachment, Paste, Text, ToolCall, ToolResult, UnknownPart
from tui.message.stats import Stats
from tui.selftest.pictures import picture
from tui.store import importing
from tui.store.chat import as_json, as_markdown
from tui.store.chats import Chats
from tui.store.message import Details, Message, Span


def grown(chat, *messages, under=-1):
    tree = chat.tree.up_to(chat.tree.path[under] if under is not None else None)
    for message in messages:
        tree = tree.adding(message)
    return dataclasses.replace(chat, tree=tree)


def said(role, text):
    return Message(role, (Text(text),))


def saved(chats, chat):
    return chats.load(chats.save(chat, chat.tree.messages.values()))


def imported(chats, source):
    (chat,) = importing.read("a.json", source)
    merged = chats.merge(chat)
    return merged.added, chats.load(merged.id)


@pytest.fixture
def there(tmp_path):
    return Chats(tmp_path / "there.db")


@pytest.fixture
def chat(home):
    files = (images.from_bytes("é.png", picture()), Attachment("a.py", "x"), Paste("y\x1b"))
    stats = Stats(3, by_position=((2, 1),), by_source={"draft": (2, 1)}, seconds=(1.0, 2.0))
    details = Details("big", "small", stats, 0, (Span(1, "draft", "no"),))
    chat = grown(
        chat_of("hi", "<think>hm</think>hello", system="rules"),
        Message("user", (*files, UnknownPart('{"type": "sound"}')), Details(image_tokens=(9,))),
        Message("assistant", (ToolCall("c", "look", "{}"),), details),
        Message("tool", (ToolResult("c", "seen", "look"),)),
    )
    last = chat.tree.path[-1]
    chat = grown(chat, Message("assistant", (Text("<think>just text"),)), under=0)
    chat = grown(chat, said("user", "an edit"), under=None)
    return saved(home.chats, dataclasses.replace(chat, tree=chat.tree.choosing(last)))


def test_a_chat_moves_whole_and_only_once(chat, there):
    for added in (7, 0):
        count, moved = imported(there, as_json(chat))
        assert count == added and len(there.summaries()) == 1
        assert list(moved.tree.messages.values()) == list(chat.tree.messages.values())
        assert (moved.tree.path, moved.title, moved.system) == (chat.tree.path, "stored", "rules")
        assert moved.updated == int(chat.updated) and not moved.damage


def test_what_each_machine_added_is_kept(home, chat, there):
    early = as_json(chat)
    away = saved(there, grown(imported(there, early)[1], said("assistant", "away")))
    saved(home.chats, grown(chat, said("assistant", "at home"), said("user", "more")))
    home.chats.rename(chat.id, "mine")
    for source, added in ((as_json(away), 1), (early, 0)):
        count, merged = imported(home.chats, source)
        assert (count, len(merged.tree.messages), merged.title) == (added, 10, "mine")
        assert contents(merged)[-1] == "more" and home.chats.summaries()[0].messages == 7


def test_a_deleted_chat_comes_back_and_a_removed_message_does_not(home, chat):
    home.chats.remove_messages(chat.id, [list(chat.tree.messages)[-1]])
    assert len(imported(home.chats, as_json(chat))[1].tree.messages) == 6
    home.chats.delete(chat.id)
    for added in (7, 0):
        count, back = imported(home.chats, as_json(chat))
        assert (count, contents(back)) == (added, contents(chat))


def test_a_copy_under_another_key_leaves_the_first_alone(home, chat):
    copy = imported(home.chats, as_json(dataclasses.replace(chat, key="other")))[1]
    assert contents(copy) == contents(chat) and copy.id != chat.id
    assert home.chats.load(chat.id).tree.messages == chat.tree.messages


def test_an_earlier_releases_export(there):
    turns = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": "<think>a</think>b"},
    ]
    old = {"id": 3, "title": "t", "updated": "2026-01-02T03:04:05+00:00", "system": None}
    for count, added in ((1, 1), (2, 1), (2, 0)):
        found, chat = imported(there, json.dumps(old | {"messages": turns[:count]}))
        assert (found, chat.id) == (added, 1)
    assert chat.messages[1].parts[1] == Text("b")


def test_a_file_names_no_local_file_and_no_false_picture(chat, there):
    export = json.loads(as_json(chat))
    export["messages"][0]["parts"] = [{"type": "mention", "text": "@.env"}]
    export["messages"][2]["parts"][0] |= {"width": -1, "digest": "x"}
    moved = imported(there, json.dumps(export))[1]
    assert moved.messages[0].parts == (Text("@.env"),) and moved.messages[2] == chat.messages[2]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-40], r"line \d+ is not valid JSON"),
        (lambda text: " ", "line 1 is not valid JSON"),
        (lambda text: as_markdown(chat_of("a")), "is Markdown"),
        (lambda text: '[{"id": 1, "messages": 2}]', r"\$.messages"),
        (lambda text: text.replace('"version": 2', '"version": 3'), "newer draftdeck"),
        (lambda text: text.replace('"key": "', '"key": "../'), r"\.key"),
        (lambda text: text.replace('"parent": "', '"parent": "x'), "no place in its tree"),
        (lambda text: text.replace("1.0,", "NaN,"), "NaN is no number"),
        (lambda text: text.replace('"data": "iVBO', '"data": "AAAA'), "é.png is not a PNG"),
        (lambda text: "[" * 99999, "not a chat"),
    ],
)
def test_a_bad_file_names_its_fault(chat, spoil, words):
    with pytest.raises(DeckError, match=rf"^a\.json .*{words}"):
        importing.read("a.json", spoil(as_json(chat)))


def test_all_chats_move_by_the_command_line(home, cli, tmp_path):
    ids = [store(home.chats, text, title=text) for text in ("één", "two")]
    (tmp_path / "all").write_bytes(cli("chats", "export", "--all").out.encode("utf-16"))
    (tmp_path / "each").write_text("".join(cli("chats", "export", n, "--json").out for n in ids))
    for chat_id in ids:
        cli("chats", "delete", chat_id)
    assert cli("chats", "import", tmp_path / "all", tmp_path / "none").status == 1
    assert not home.chats.summaries()
    assert (
        cli("chats", "import", tmp_path / "all").out
        == "Chat 3, imported: één\nChat 4, imported: two\n"
    )
    again = cli("chats", "import", tmp_path / "each", "--json").json
    assert [(each["id"], each["added"]) for each in again] == [(3, 0), (4, 0)]


def test_the_list_follows_the_chosen_branch_whoever_saved_last(home):
    stale = home.chats.load(store(home.chats, "first", "one"))
    chat = saved(home.chats, grown(stale, said("assistant", "two"), said("user", "on"), under=0))
    home.chats.save(stale, [replace(stale.messages[1], parts=(Text("one more"),))])
    for key, opening, count in ((None, "two", 3), (stale.tree.path[1], "one more", 2)):
        if key:
            tree = home.chats.load(chat.id).tree.choosing(key)
            saved(home.chats, dataclasses.replace(chat, tree=tree))
        shown = home.chats.openings([chat.id], 99)[chat.id]
        assert [message.content for message in shown] == ["first", opening]
        assert home.chats.summaries()[0].messages == count
