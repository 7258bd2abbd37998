"""The input box: attached files, pastes and keys."""

import threading
from pathlib import Path

import pytest
from textual._xterm_parser import XTermParser

from tui.base.errors import DeckError
from tui.message.parts import Attachment, Text
from tui.message.typed import as_sent, with_marked_mentions
from tui.session.chat import attachments
from tui.ui import terminal


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    for name in ("a.py", "src/b.py", "src/my notes.md", "src/[id].ts"):
        Path(name).write_text(f"in {name}\n")
    Path("src/logo.png").write_bytes(bytes(range(256)))


def names(message):
    return [part.name if isinstance(part, Attachment) else part.text for part in message]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("fix @a.py, then (@./src/b.py).", ["fix ", "a.py", ", then (", "src/b.py", ")."]),
        ('@"src/my notes.md" @src/[id].ts', ["src/my notes.md", " ", "src/[id].ts"]),
        ("@a.py:12 fails", ["a.py", ":12 fails"]),
        ('@a.py:1-9, @"src/my notes.md":1-1?', ["a.py:1-1", ", ", "src/my notes.md:1-1", "?"]),
        ("in @src/, @/ @no/", ["in ", "src/", ", @/ @no/"]),
        ("in @./src", ["in ", "src/"]),
        ("@**/*.py?", ["a.py", " ", "src/b.py", "?"]),
        *((text, [text]) for text in ("me@a.py", "@cache `@a.py` @src @", "```\n@a.py\n```")),
    ],
)
def test_mentions(typed, found):
    assert (
        names(as_sent(attachments.Attacher().with_mentions(with_marked_mentions((Text(typed),)))))
        == found
    )
    assert names(attachments.Attacher().with_mentions((Text(typed),))) == [typed]


@pytest.mark.parametrize(
    ("argument", "found"),
    [
        ("src/my notes.md", ["src/my notes.md"]),
        ('a.py "src/my notes.md" a.py', ["a.py", "src/my notes.md"]),
        ("src/*", ["src/[id].ts", "src/b.py", "src/my notes.md"]),
    ],
)
def test_several_files_and_globs(argument, found):
    assert names(attachments.Attacher().named(argument)) == found


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("a.py no.py", "no.py"),
        ("*.rs", "no text file"),
        ("a.py:2-3", "only 1 line"),
        ("a.py:3-2", "no range"),
        ("src/logo.png", "not a PNG"),
    ],
)
def test_what_cannot_be_attached(argument, words):
    with pytest.raises(DeckError, match=words):
        attachments.Attacher().named(argument)


async def test_a_mention_is_completed_counted_and_stays_folded(home, models, start):
    async with start(target="big") as user:
        await user.press(*"see @not", "tab", *"and @src/b", "tab", *"now")
        await user.until(r"2 files · \d+ tokens · context \d+/4,096")
        await user.press("enter")
        await user.rest()
        assert (
            "in src/b.py" in user.messages[0]
            and user.now.chat.title == "see my notes.md and b.py now"
        )
    async with start(resume=True) as user:
        await user.until(r"▸ \[src/b.py #2: 1 line\]")
        await user.press("ctrl+up")
        assert (
            user.composer.text == "see [src/my notes.md #1: 1 line] and [src/b.py #2: 1 line] now"
        )
        assert "in src/b.py" not in user.screen


async def test_a_folder_shows_what_it_takes_before_it_is_sent(models, start):
    Path("src/.env").write_text("hunter2")
    async with start(target="big") as user:
        await user.press(*"@a.py:5-6")
        await user.until("a.py has only 1 line")
        await user.press("ctrl+u", *"see @src/ ")
        await user.until(r"Takes src/\[id\].ts, src/b.py(.|\n)*Leaves out src/.env \(secret\)")
        await user.until(r"3 files · \d+ tokens")
        await user.press("enter")
        await user.rest()
        assert "in src/b.py" in user.messages[0] and "hunter2" not in user.messages[0]


async def test_typing_goes_on_while_a_slow_file_is_read(models, start, monkeypatch):
    ready, at = threading.Event(), attachments.Attacher.at
    monkeypatch.setattr(attachments.Attacher, "at", lambda *a: ready.wait(30) and at(*a))
    async with start(target="big") as user:
        await user.press(*"@a.py why?", "enter", *"next")
        assert user.composer.text == "@a.py why?next" and not user.messages
        ready.set()
        await user.until(lambda: user.messages and user.composer.text == "next")
        assert user.messages[0].endswith("in a.py\n```\n why?")


async def test_a_file_alone_gives_the_title_and_the_chat_moves_whole(home, models, start):
    async with start(target="big") as user:
        await user.press(*"@a.py ", "enter")
        await user.rest()
        await user.enter("/export chat.json")
        await user.notice("Saved")
        await user.enter("/import chat.json")
        await user.notice("Chat 1, already here: a.py")


async def test_continuing_restores_the_flags_as_they_last_stood(home, models, start):
    async with start(target="big", sampling={"top_k": 7, "top_p": 0.5}) as user:
        await user.say("hi")
        user.session.set("sampling.top_p", 0.6)
    async with start(target="small", sampling={"top_k": 8}):
        pass
    async with start(resume=True) as user:
        sampling = user.now.requested.settings.sampling
        assert (user.now.target.name, sampling.top_k, sampling.top_p) == ("big", 7, 0.6)


async def test_a_paste_leaves_the_question_in_view(models, start):
    async with start(target="big", size=(80, 24)) as user:
        await user.paste("log\n" * 40)
        await user.say("what failed?")
        await user.until(r"what failed\?.*\n.*▸ \[text #1: 40 lines\]")


async def test_clearing_the_box_can_be_undone(models, start):
    async with start(target="big", load={"ctx_size": 64}) as user:
        await user.paste("log\n" * 600)
        await user.until("too long: 2,400 tokens of 64")
        await user.press("a", "alt+enter", "b", "enter")
        await user.until(lambda: user.composer.text == "[text #1: 600 lines]a\nb")
        for back in ("ctrl+z", "up"):
            await user.press("ctrl+u")
            assert user.composer.text == ""
            await user.press(back)
            assert user.composer.value == "log\n" * 600 + "a\nb"


def test_alt_enter_is_not_taken_for_enter():
    terminal.recognise_alt_enter()
    assert [event.key for event in XTermParser().feed("\x1b\ra\r")] == ["alt+enter", "a", "enter"]


async def test_a_missing_editor_is_named(models, start, monkeypatch):
    monkeypatch.setenv("VISUAL", "no-such-editor -w")
    async with start(target="big") as user:
        await user.press("a", "ctrl+x")
        await user.notice("no editor no-such-editor")
        assert user.composer.text == "a"


async def test_a_mention_that_names_no_file_is_pointed_out(models, start):
    async with start(target="big") as user:
        await user.press(*"is @app.route('/') in @a.pyy or in @a.py ")
        await user.until("no file @a.pyy")
        await user.press("enter")
        await user.notice("@a.pyy names no file")
        await user.until("@a.pyy or in a.py")


@pytest.mark.parametrize("enabled", [True, False])
async def test_the_system_prompt_and_the_box_are_read_ahead(home, models, start, enabled):
    home.paths.config.write_text(f"read_ahead = {str(enabled).lower()}")
    async with start(target="big", system="Be brief. " * 20, read_ahead=True) as user:
        if enabled:
            await user.until(r"0\+2\d\d/4,096")
        await user.paste("Tell me about the harbour. " * 10)
        await user.until(r"0\+4\d\d/4,096" if enabled else lambda: user.now.box_size)
        await user.rest()
        await user.press("enter")
        await user.rest()
        assert (user.now.last_stats.prompt_evaluated < 40) is enabled
        assert user.now.read_ahead is None


async def test_a_narrow_screen_shows_the_context_and_only_this_models_speed(models, start):
    async with start((80, 24), target="big", sampling={"max_tokens": 400}) as user:
        await user.say("hello")
        await user.until(r"context 10% +[\d.]+ tok/s")
        await user.say("/model small")
        await user.until(lambda: not user.now.machine.samples)
        await user.until(lambda: "tok/s" not in user.screen.splitlines()[-2])
