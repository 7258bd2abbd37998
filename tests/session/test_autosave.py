"""Whatever ends a run, the next one has its text."""

import contextlib
import sqlite3

import pytest

from tests.support.chats import contents
from tests.support.sessions import ENDLESS, driving, engine_held
from tui.message import parts
from tui.session.chat.outbox import Outbox

pytestmark = pytest.mark.usefixtures("models")


@contextlib.contextmanager
def locked(home):
    with contextlib.closing(sqlite3.connect(home.paths.chats, timeout=10)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr("tui.session.chat.autosave._LONG_LOCK_TIMEOUT", 0.05)


async def test_after_a_hang_up_a_queued_message_waits_in_the_box():
    async with driving(target="big", **ENDLESS) as user:
        user.enter("first")
        await user.streaming()
        user.enter("queued")
        user.type("half typed")
        user.session.save_for_exit()
        await user.rest()
    async with driving(resume=True) as user:
        assert len(user.messages) == 2 and user.box == "queued\nhalf typed"
        cut = user.messages[1]
        user.conversation.continue_reply()
        await user.rest()
        assert len(user.messages[1]) == len(cut) + 24


async def test_two_copies_each_keep_their_text_and_leave_the_others_alone(home):
    async with driving() as first:
        first.type("mine")
        first.session._autosave.flush()
        async with driving() as second:
            assert not second.box
            second.type("yours")
    async with driving() as user:
        assert sorted(user.box.split("\n")) == ["mine", "yours"]
        user.outbox.type(())
    assert not list(home.paths.journals.iterdir())


async def test_an_edit_in_progress_comes_back_with_its_chat():
    attached = (parts.Attachment("a.py", "x = 1"), parts.Text(" why?"))
    async with driving(target="big") as user:
        await user.say("one")
        user.conversation.edit(user.now.chat.messages[0])
        user.outbox.type(attached)
    async with driving() as user:
        assert user.messages[0] == "one" and user.now.box.parts == attached
        user.conversation.send(attached)
        await user.rest()
        assert [m.parts for m in (await user.stored()).messages[::2]] == [attached]


async def test_text_that_the_history_displaces_is_in_the_history_for_good():
    async with driving(target="big") as user:
        await user.say("sent")
        user.type("typed")
        user.outbox.recall(-1)
        user.outbox.recall(1)
        assert user.box == "typed" and len(user.outbox.history) == 1
        user.outbox.recall(-1)
        await user.say()
        assert user.messages[::2] == ["sent", "sent"]
    async with driving() as user:
        assert [user.outbox.recall(-1) and user.box for _ in range(2)] == ["sent", "typed"]


async def test_a_locked_database_delays_the_save_and_loses_nothing(home):
    async with driving(target="big") as user:
        await user.say("one")
        await user.stored()
        with locked(home):
            await user.say("two")
            await user.until(lambda: user.told)
        assert "locked" in user.told[0] and contents(await user.stored())[::2] == ["one", "two"]


@pytest.mark.parametrize("opening", [{"resume": True}, {"chat_id": 1}])
async def test_at_an_exit_with_the_database_locked_a_file_holds_the_chat(home, opening):
    with contextlib.ExitStack() as lock:
        async with driving(target="big") as user:
            await user.say("one")
            await user.stored()
            lock.enter_context(locked(home))
            await user.say("two")
            messages = user.messages
    (rescued,) = home.paths.journals.glob("*.json")
    assert str(rescued) in user.unsaved_warning and messages[3] in rescued.read_text()
    async with driving(**opening) as user:
        assert user.messages == messages and not user.box
    assert contents(home.chats.load(1)) == messages and not list(home.paths.journals.iterdir())


async def test_at_an_exit_with_the_disk_full_the_text_is_given_to_be_printed(home, monkeypatch):
    def no_room(*_, **__):
        raise OSError(28, "No space left on device")

    async with driving(target="big") as user:
        monkeypatch.setattr("os.fsync", no_room)
        monkeypatch.setattr("sqlite3.connect", no_room)
        await user.say("a question")
        user.type("set aside")
        user.outbox.recall(-1)
        user.outbox.type((parts.Text("half typed"),))
    assert "the disk is full" in user.unsaved_warning
    assert user.unsaved_warning.endswith("\n\n".join([*user.messages, "set aside", "half typed"]))


async def test_a_database_damaged_in_mid_chat_is_set_aside_and_the_chat_stored_whole(home):
    async with driving(target="big") as user:
        await user.say("one")
        await user.stored()
        home.paths.chats.write_bytes(b"rubbish" * 999)
        await user.say("two")
        assert contents(await user.stored())[::2] == ["one", "two"]
    assert [p.read_bytes() for p in home.paths.data.glob("*.damaged-*")] == [b"rubbish" * 999]


@pytest.mark.parametrize(("content", "words"), [("{", "damaged"), ('{"version": 3}', "newer")])
async def test_a_journal_that_cannot_be_read_is_named_and_left_alone(home, content, words):
    home.paths.journals.mkdir()
    (path := home.paths.journals / "old.json").write_text(content)
    async with driving() as user:
        user.type("x")
    assert words in user.told[0] and str(path) in user.told[0] and path.read_text() == content


async def test_a_message_that_was_stored_just_before_a_kill_does_not_come_back(home):
    async with driving(target="big") as user:
        with engine_held(user.session):
            user.enter("once")
            user.session._autosave.flush()
            (path,) = home.paths.journals.glob("*.json")
            stale = path.read_bytes()
        await user.rest()
    path.write_bytes(stale)
    async with driving(resume=True) as user:
        assert user.messages[0] == "once" and not user.box


async def test_a_bug_in_saving_is_told_and_saving_goes_on(home, monkeypatch):
    async with driving(target="big") as user:
        with monkeypatch.context() as patch:
            patch.setattr("tui.store.chats._as_row", lambda _: 1 / 0)
            await user.say("one")
            await user.until(lambda: user.told)
        await user.until(lambda: home.chats.summaries())
    assert "ZeroDivisionError" in user.told[0]


def test_sending_many_messages_does_not_push_out_text_that_was_set_aside():
    outbox = Outbox(lambda *_: None, lambda: None)
    for number in range(500):
        outbox.type((parts.Text(f"text {number}"),))
        outbox.recall(-1) if number == 1 else outbox.queue(outbox.box.parts)
    assert outbox.history[0].parts == (parts.Text("text 1"),) and len(outbox.history) < 250


async def test_an_unreadable_journal_is_left_and_costs_no_other(home):
    async with driving() as user:
        user.type("precious")
    damaged = home.paths.journals / "99999999-damaged.json"
    damaged.write_text("[" * 100_000)
    async with driving() as user:
        assert user.box == "precious" and any(str(damaged) in told for told in user.told)
    assert damaged.exists()


async def test_a_start_that_fails_deletes_no_journal(monkeypatch):
    async with driving() as user:
        user.type("precious")
    with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
        broken.setattr("tui.session.chat.autosave.Autosave._is_stored", lambda *_: 1 / 0)
        async with driving():
            pass
    async with driving() as user:
        assert user.box == "precious"


async def test_a_file_that_an_editor_saved_after_its_journal_went_comes_back(home):
    home.paths.journals.mkdir(parents=True)
    (orphan := home.paths.journals / "20260101-000000-0123abcd.md").write_text("saved late\n")
    async with driving() as user:
        assert user.box == "saved late"
    assert not orphan.exists()


async def test_turns_from_another_process_join_the_open_chat():
    async with driving(target="big") as user:
        await user.say("one")
        await user.stored()
        async with driving(target="big", resume=True) as other:
            await other.say("two")
        await user.until(lambda: len(user.messages) == 4)
        await user.say("three")
        assert user.messages[::2] == ["one", "two", "three"] == contents(await user.stored())[::2]
        assert "Another draftdeck has added to this chat." in user.told


async def test_a_turn_that_another_process_wrote_meanwhile_is_a_version_and_is_announced():
    async with driving(target="big") as user:
        await user.say("one")
        await user.stored()
        user.session.follower.close()
        async with driving(target="big", resume=True) as other:
            await user.say("mine")
            other.session.follower.close()
            await other.say("theirs")
        await user.session.follower.catch_up()
        tree = user.now.chat.tree
        assert user.messages[::2] == ["one", "mine"] and "added a version" in user.told[-1]
        assert tree.messages[tree.hidden_match(["THEIRS"])].content == "theirs"
        assert tree.hidden_match(["mine", "nowhere"]) is None
