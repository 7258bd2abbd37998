"""What the user deletes stays deleted, and is in no file."""

import base64
import contextlib
import dataclasses
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.support.chats import contents, files_holding, store
from tests.support.sessions import ENDLESS, driving
from tui.base.errors import DeckError
from tui.message.parts import Attachment, Paste, Text
from tui.selftest import pictures
from tui.store.journal import InEditor, Journal, JournalContents, UnsavedChat
from tui.store.message import Details, Message

pytestmark = pytest.mark.usefixtures("models")
SECRET = "hunter2"
THREE_TURNS = ("one", "r1", "two", "r2", SECRET, "r3")


async def remove(user, index, only_turn=False):
    tree = user.now.chat.tree
    keys = (tree.turn_of if only_turn else tree.descendants)(tree.path[index])
    await user.session.archive.remove_messages(keys)


def adding(chat, role, text, **details):
    message = Message(role, (Text(text),), Details(**details))
    return dataclasses.replace(chat, tree=chat.tree.adding(message))


def leave_journal(home, chat):
    with contextlib.closing(Journal(home.paths.journals)) as journal:
        journal.write(JournalContents(chats=(UnsavedChat.of(chat, chat.tree.path[-1:]),)))


def cached(home):
    return list(home.caches.folder.glob("*"))


async def test_a_message_sent_after_another_app_removed_the_last_turn_follows_the_rest(home):
    store(home.chats, *THREE_TURNS)
    async with driving(resume=True) as first, driving(target="big", resume=True) as second:
        second.session.follower.close()
        await remove(first, 4)
        await second.say("new")
        assert second.messages[::2] == ["one", "two", "new"] and "has deleted" in second.told[0]
        assert contents(await second.stored()) == second.messages
        await first.until(lambda: first.messages == second.messages)
    assert not files_holding(home, SECRET)


async def test_an_idle_app_shows_a_removal_and_forgets_its_copies(home):
    store(home.chats, *THREE_TURNS)
    async with driving(resume=True) as first, driving(target="big", resume=True) as second:
        second.conversation.edit(gone := second.now.chat.messages[4])
        await remove(first, 4)
        await second.until(lambda: len(second.messages) == 4)
        assert not second.box and [e.parts[0].text for e in second.outbox.history] == ["one", "two"]
        with pytest.raises(DeckError, match="deleted"):
            second.conversation.regenerate(gone)
    assert not files_holding(home, SECRET)


@pytest.mark.parametrize(
    ("index", "added", "left"),
    [
        (5, ("user", "new"), ["one", "r1", "two", "r2", "new"]),
        (4, ("assistant", "another r3"), ["one", "r1", "two", "r2"]),
        (3, ("user", "an edit"), ["one", "r1", "two", "r2", "an edit"]),
    ],
)
def test_a_stale_copy_is_saved_without_what_was_removed(home, index, added, left):
    stale = home.chats.load(store(home.chats, *THREE_TURNS))
    home.chats.remove_messages(1, stale.tree.path[4:])
    stale = adding(
        dataclasses.replace(stale, tree=stale.tree.up_to(stale.tree.path[index])), *added
    )
    home.chats.save(stale, stale.tree.messages.values())
    stored = home.chats.load(1)
    assert [message.content for message in stored.tree.messages.values()] == left
    assert contents(stored) == left and home.chats.summaries()[0].messages == len(left)


@pytest.mark.parametrize("is_saved_first", [True, False])
@pytest.mark.parametrize("removed", [0, 1], ids=["the start", "the continuation"])
def test_a_removed_reply_goes_with_its_continuation(home, is_saved_first, removed):
    chat = home.chats.load(store(home.chats, "q", SECRET))
    question, start = chat.tree.path
    chat = dataclasses.replace(chat, tree=chat.tree.up_to(question))
    chat = adding(chat, "assistant", f"{SECRET} and more", continues=start)
    if is_saved_first or removed:
        home.chats.save(chat, chat.messages)
    home.chats.remove_messages(1, [(start, chat.tree.path[-1])[removed]])
    home.chats.save(chat, chat.messages)
    assert contents(home.chats.load(1)) == ["q"] and not files_holding(home, SECRET)


async def test_a_chat_deleted_while_open_stays_deleted_and_later_text_starts_another(home, cli):
    store(home.chats, *THREE_TURNS, system=SECRET)
    async with driving(target="big", resume=True) as user:
        user.session.follower.close()
        assert cli("chats", "delete", 1).status == 0
        await user.say("later")
        assert user.messages[::2] == ["later"] and "has deleted this chat" in user.told[0]
    assert [(chat.id, chat.title) for chat in home.chats.summaries()] == [(2, "later")]
    assert not files_holding(home, SECRET)


async def test_a_chat_deleted_in_mid_reply_stays_deleted(home):
    async with driving(target="big", **ENDLESS) as user:
        user.enter(SECRET)
        await user.streaming()
        home.delete_chat((await user.stored()).id)
        user.session.stop()
        await user.rest()
    assert not home.chats.summaries() and not files_holding(home, SECRET) and not cached(home)


def test_of_a_stale_copy_only_what_was_sent_after_the_deletion_is_saved(home):
    stale = adding(home.chats.load(store(home.chats, *THREE_TURNS)), "user", f"early {SECRET}")
    home.delete_chat(1)
    assert home.chats.save(stale, stale.messages) is None
    stale = adding(stale, "user", "later")
    assert home.chats.save(stale, stale.messages) == 2
    stale = adding(stale, "assistant", "reply")
    assert contents(home.chats.load(home.chats.save(stale, stale.messages))) == ["later", "reply"]
    home.delete_chat(2)
    assert home.chats.save(stale, stale.messages) is None and not files_holding(home, SECRET)


@pytest.mark.parametrize("is_erased", [True, False])
async def test_a_journal_does_not_bring_a_deleted_chat_back(home, is_erased):
    leave_journal(home, adding(home.chats.load(store(home.chats, SECRET, "r")), "user", SECRET))
    (home.delete_chat if is_erased else home.chats.delete)(1)
    assert bool(files_holding(home, SECRET)) is not is_erased
    async with driving(resume=True) as user:
        assert not user.messages and not user.told
    assert not home.chats.summaries() and not files_holding(home, SECRET)


@pytest.mark.parametrize(("typed", "left"), [("", ""), (" changed", "one changed")])
async def test_an_unsent_edit_outlasts_its_chat_only_if_it_has_changes(home, typed, left):
    store(home.chats, "one", "r")
    async with driving(resume=True) as user:
        user.conversation.edit(user.now.chat.messages[0])
        user.type(typed)
    home.delete_chat(1)
    async with driving(resume=True) as user:
        assert (user.box, user.messages, user.now.box.edits) == (left, [], None)


@pytest.mark.parametrize(("given", "title"), [(None, "two"), ("Mine", "Mine")])
async def test_the_title_goes_with_the_message_that_it_came_from(home, given, title):
    async with driving(target="big") as user:
        await user.say(f"{SECRET} " * 20)
        await user.say("two")
        stale = await user.stored()
        if given:
            await user.session.archive.rename(stale, given)
        await remove(user, 0, only_turn=True)
        assert user.now.chat.title == title
        home.chats.save(stale, ())
    assert [chat.title for chat in home.chats.summaries()] == [title]
    assert not files_holding(home, SECRET)


@pytest.mark.parametrize("how", ["remove", "delete", "command"])
async def test_deleted_text_is_in_no_file(home, cli, how):
    pictures.write_seeing(home.paths.models)
    image = pictures.image(1)
    secrets = (SECRET, base64.b64encode(image.data).decode()[40:120])
    store(home.chats, "another chat", "stays")
    async with driving(target="seer", load={"ctx_size": 16384}) as user:
        await user.say("first")
        if how != "remove":
            user.session.set("system", SECRET)
        user.outbox.type((Attachment("a", f"{SECRET}\n" * 600), image, Paste(SECRET)))
        await user.say(SECRET)
        user.conversation.regenerate()
        await user.rest()
        chat = await user.stored()
        leave_journal(home, chat)
        shutil.copy(home.paths.chats, f"{home.paths.chats}.v3")
        assert cached(home) and all(len(files_holding(home, secret)) >= 3 for secret in secrets)
        if how == "remove":
            await remove(user, 2)
        elif how == "delete":
            await user.session.archive.delete(chat)
        else:
            assert cli("chats", "delete", chat.id).err == ""
        assert not [
            files_holding(home, secret) for secret in secrets if files_holding(home, secret)
        ]
        assert not cached(home)
    assert not files_holding(home, SECRET) and contents(home.chats.load(1))[1] == "stays"


@pytest.mark.parametrize("commit", ["434dfa7", "2001514", "ba06861"])
def test_a_deleted_chat_leaves_the_backup_of_an_upgrade(home, cli, commit):
    shutil.copy(Path(__file__).parents[1] / "released" / commit / "home/chats.db", home.paths.chats)
    assert cli("chats", "delete", 1).status == 0
    (backup,) = home.paths.data.glob("chats.db.v*")
    with contextlib.closing(sqlite3.connect(backup)) as db:
        assert db.execute("SELECT count(*) FROM chats").fetchone()[0] == len(home.chats.summaries())
    assert not files_holding(home, "first question")


def test_what_a_moved_row_left_in_the_database_is_erased(home):
    store(home.chats, "stays")
    store(home.chats, f"{SECRET} " * 5000)
    with contextlib.closing(sqlite3.connect(home.paths.chats)) as db, db:
        db.execute("PRAGMA secure_delete = OFF")  # with it, such remains are only rare
        db.execute("UPDATE messages SET content = 'short' WHERE chat = 2")
    assert files_holding(home, SECRET)
    assert home.delete_chat(2) is None and not files_holding(home, SECRET)


def test_a_damaged_database_that_still_holds_a_deleted_chat_is_named(home, cli):
    store(home.chats, SECRET)
    shutil.copy(home.paths.chats, aside := f"{home.paths.chats}.damaged-1")
    store(home.chats, "newer")
    assert cli("chats", "delete", 2).err == "" and aside in cli("chats", "delete", 1).err


@pytest.mark.parametrize("how", ["cleared", "an edit", "a dialog", "displaced and cleared"])
async def test_discarded_text_is_recalled_until_the_quit_and_is_then_in_no_file(home, how):
    store(home.chats, "sent", "r")
    secret = f"{SECRET} " * 1000
    async with driving(resume=True) as user:
        if how == "an edit":
            user.conversation.edit(user.now.chat.messages[0])
        user.outbox.type((Text(secret),))
        user.session._autosave.flush()
        assert files_holding(home, SECRET)
        if how == "an edit":
            user.session.stop()
        elif how == "a dialog":
            user.outbox.type(())
            user.outbox.set_aside((Text(secret),))
        else:
            for step in (-1, 1) if how != "cleared" else ():
                user.outbox.recall(step)
            user.outbox.discard()
        recalled = [user.outbox.recall(step) and user.box for step in (-1, -1, 1, -1)]
        assert recalled == [secret, "sent"] * 2
    assert not files_holding(home, SECRET)


async def test_an_editors_backup_and_a_half_written_journal_are_deleted(home):
    home.paths.journals.mkdir()
    (home.paths.journals / ".0123.part").write_text(SECRET)
    async with driving() as user:
        with user.session.editor_file(InEditor(user.now.box.key, None, ()), SECRET) as path:
            shutil.copy(path, f"{path}~")
    assert not list(home.paths.journals.iterdir())
