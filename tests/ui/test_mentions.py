"""Only an @ that the user typed or completed names a file."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.chats import store
from tests.support.sessions import ENDLESS
from tests.support.terminal import DRAFTDECK
from tui.message.parts import Attachment, Mention, Text
from tui.message.typed import as_sent, for_box, from_editor
from tui.store.journal import InEditor, Journal, JournalContents, Unsent

pytestmark = pytest.mark.usefixtures("models")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text("KEY=hunter2")
    Path("a.py").write_text("x = 1")


def attached(user):
    """The files in the last question, once it is certain that the secret is nowhere."""
    messages = user.now.chat.tree.messages.values()
    assert not any("hunter2" in message.content for message in messages)
    question = [message for message in user.now.chat.messages if message.role == "user"][-1]
    return [part.name for part in question.parts if isinstance(part, Attachment)]


async def send(user, *keys):
    await user.press(*keys, "enter")
    await user.rest()


@pytest.mark.parametrize("reply", ["see @.env", "/read .env", "//comment @.env"])
async def test_an_amended_reply_is_text(home, start, reply):
    store(home.chats, "q", reply)
    async with start(target="big", resume=True) as user:
        await user.enter("/amend")
        await user.until(lambda: user.composer.value.endswith(reply))
        assert user.screen.count(reply) == 2
        await send(user, *" ok")
        assert user.messages == ["q", f"{reply} ok"] and not user.composer.text


async def test_a_paste_is_text_through_undo_the_history_the_queue_and_a_restart(start):
    async with start(target="big", **ENDLESS) as user:
        await user.enter("go on")
        await user.paste("see @.env and ")
        await user.press(*"@a.py ", "ctrl+u", "ctrl+z", "ctrl+u", "up")
        await user.press("enter", "escape")
        await user.until(lambda: user.composer.value.startswith("see @.env and a.py:"))
        await user.notice("@.env was sent as text")
        await user.press(*"or @a.py ")
    async with start(target="big") as user:
        await send(user)
        assert attached(user) == ["a.py", "a.py"] and user.messages[0].startswith("see @.env")


@pytest.mark.parametrize("key", ["ctrl+up", "up"], ids=["edit", "recall"])
async def test_a_message_that_ask_stored_keeps_its_file_and_gains_none(start, key):
    await asyncio.to_thread(
        subprocess.run,
        [*DRAFTDECK, "ask", "-m", "big", "-n", "2", "--new-chat", "-f", "a.py", "see @.env"],
        check=True,
        stdin=subprocess.DEVNULL,
    )
    async with start(target="big", resume=True) as user:
        await user.press(key)
        await send(user, *" ok")
        assert attached(user) == ["a.py"] and user.messages[-2].endswith("see @.env ok")


async def test_the_apps_own_clipboard_is_a_paste(home, start):
    store(home.chats, "q", "see @.env")
    async with start(target="big", resume=True) as user:
        await user.say("/copy")
        await send(user, "ctrl+v")
        assert attached(user) == [] and user.messages[2] == "see @.env"


async def test_a_pasted_path_after_a_typed_at_is_attached(start):
    async with start(target="big") as user:
        await user.press("@")
        await user.say("a.py or @.env")
        assert attached(user) == ["a.py"]


async def test_the_editor_keeps_mentions_and_adds_none(start, monkeypatch):
    async def edit(command):
        path = Path(command[-1])
        assert path.read_text() == "@a.py is it\n"
        path.write_text("see @a.py, and the reply that says @.env is wanted\n")

    monkeypatch.setenv("VISUAL", sys.executable)
    async with start(target="big") as user:
        user.app.run_external = edit
        await user.press(*"@a.py is it", "ctrl+x")
        await send(user)
        assert attached(user) == ["a.py"]
        await user.notice("@.env was sent as text")


@pytest.mark.parametrize(("has_journal", "files"), [(True, ["a.py"]), (False, [])])
async def test_an_editors_file_that_outlived_the_app(home, start, has_journal, files):
    journal, box = Journal(home.paths.journals), Unsent((Mention("@a.py"),))
    journal.write(JournalContents(unsent=(box,), in_editor=InEditor(box.key, None, ())))
    journal.close()
    journal.editor_path.write_text("@.env and @a.py now\n")
    if not has_journal:
        journal.path.unlink()
    async with start(target="big") as user:
        await send(user)
        assert attached(user) == files


async def test_replaced_bytes_in_a_file_are_reported(start):
    Path("a.py").write_bytes(b"a\x81b")
    async with start(target="big") as user:
        await send(user, *"@a.py ")
        await user.notice("a.py is not all valid text")


def test_a_mention_stays_one_in_the_editor_though_plain_text_has_it_too():
    before = (Text("`@a.py` "), Mention("@a.py"))
    assert from_editor("so @a.py", (), before) == (Text("so "), Mention("@a.py"))


@pytest.mark.parametrize("text", ["/new", "//x y", "///x", "/usr/bin", "// x", "x /y"])
def test_a_stored_message_is_sent_again_unchanged(text):
    assert as_sent(for_box((Text(text),))) == (Text(text),)
