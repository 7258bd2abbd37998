"""Working with any message: selecting, copying, writing, folding and finding."""

import contextvars
import os
import re
from pathlib import Path

import pytest

from tests.support.chats import store
from tui.base import files
from tui.base.errors import DeckError
from tui.ui.cli_hints import reword_for_app
from tui.ui.keys import Keymap

FIRST = "<think>a needle</think>Two:\n\n```python\none = 1\nneedle = 2\n```\n\n```sh\necho two\n```"


@pytest.fixture(autouse=True)
def chat(home, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store(home.chats, "how?", FIRST, "and then?", "\n".join(f"line {n}" for n in range(60)))


async def test_every_message_and_block_can_be_copied(start):
    async with start(resume=True, size=(80, 24)) as user:
        await user.press("alt+up", "home")
        copied = []
        for _ in range(6):
            await user.press("c", "down")
            copied.append(user.app.clipboard)
        answer, code = FIRST.split("</think>")[1], "one = 1\nneedle = 2\n"
        assert copied == ["how?", answer, "a needle", code, "echo two\n", "and then?"]
        await user.until("line 0")
        await user.press("escape", "c")
        assert user.composer.text == "c"


async def test_an_earlier_block_is_written_over_a_file_after_its_diff(start):
    Path("a.py").write_bytes(b"\xef\xbb\xbfone = 1\r\nold = 0\r\n")
    Path("a.py").chmod(0o750)
    async with start(resume=True) as user:
        await user.press("alt+up", "up", "up", "up")
        for answer in ("escape", "y"):
            assert b"old" in Path("a.py").read_bytes()
            await user.press("w", *"a.py", "enter")
            await user.until(r"(?s)Replace a.py\?  \+1 -1.*-old = 0.*\+needle = 2")
            await user.press(answer)
        await user.notice("Saved a.py")
    assert Path("a.py").read_bytes() == b"\xef\xbb\xbfone = 1\r\nneedle = 2\r\n"
    assert Path("a.py").stat().st_mode & 0o777 == 0o750


def test_a_new_file_follows_the_umask_and_a_changed_one_is_left():
    usual = os.umask(0o027)
    try:
        files.write_new(Path("new"), "a")
    finally:
        os.umask(usual)
    assert Path("new").stat().st_mode & 0o777 == 0o640
    with pytest.raises(DeckError, match="has changed"):
        files.overwrite(Path("new"), b"b", b"c")


async def test_an_earlier_turn_is_regenerated_compared_and_edited(start):
    async with start(resume=True, target="big") as user:
        await user.press("alt+up", "home", "down", "r")
        await user.rest()
        assert len(user.messages) == 2 and user.messages[1] != FIRST
        await user.press("alt+up", "left")
        assert len(user.messages) == 4 and user.messages[1] == FIRST
        await user.until("‹ 1/2 ›")
        y, row = next((y, r) for y, r in enumerate(user.screen.split("\n")) if "‹ 1/2" in r)
        await user.pilot.click(offset=(row.index("›"), y))
        await user.until("‹ 2/2 ›")
        await user.press("e")
        assert user.composer.text == "how?" and user.now.box.edits


async def test_folding_and_finding(start):
    async with start(resume=True, size=(80, 24)) as user:
        await user.press("alt+up", "space")
        await user.until(r"(?s)#1 python.*assistant  ▸ line 0 line 1")
        await user.press("up", "up", "up", "space")
        await user.until("▸ #1 python · 2 lines")
        assert "needle" not in user.screen
        await user.press("slash", *"NEEDLE", "enter")
        await user.until(r"(?s)│ a needle.*needle = 2.*NEEDLE: 2 of 2.*Esc back")
        await user.press("n", "c")
        assert user.app.clipboard == "a needle"
        await user.press("escape")
        await user.enter("/find line 59")
        await user.until(r"(?s)line 59.*line 59: 1 of 1")
        await user.press("slash", *"absent", "enter")
        await user.notice("not in this branch")


async def test_the_scroll_bar_follows_the_view(start):
    def thumb():
        return [y for y, row in enumerate(user.screen.split("\n")) if row.endswith("┃│")]

    async with start(resume=True, size=(80, 24)) as user:
        await user.until(lambda: thumb() and thumb()[0] > 5)
        await user.press("ctrl+home")
        await user.until(lambda: thumb()[0] == 1)


async def test_a_notice_covers_nothing_and_waits_behind_a_dialog(start):
    async with start(resume=True, size=(80, 24), target="big") as user:
        del user.app.show_notice
        await user.enter("/set top_k 7")
        await user.until(r"(?s)line 59.*unsaved: top_k.*top_k is now 7.*F1 help")
        await user.press("ctrl+o")
        assert "is now 7" not in user.screen
        await user.press("escape")
        await user.until("is now 7")
        contextvars.Context().run(user.app.show_notice, "from the engine's thread")
        await user.until("from the engine")
        await user.until(lambda: "from the engine" not in user.screen)


async def test_panes_hide_and_stay_hidden(start):
    async with start(resume=True, size=(160, 45), target="big") as user:
        assert user.app.main.chat.size.width > 120
        await user.press("f2", "x", "f5")
        await user.until(lambda: not re.search("Library|Gauges", user.screen))
    async with start(size=(160, 45)) as user:
        await user.until("Drafts for")
        assert "Library" not in user.screen
        await user.press("f2")
        await user.until("Library")
        await user.press("f12")
        await user.until(lambda: user.app.main.chat.outer_size.width == 160)


def test_a_flag_in_a_message_becomes_a_slash_command():
    sources = [p for p in Path(__file__).parents[2].glob("tui/*/*.py") if p.parent.name != "cli"]
    flags = {f for p in sources for f in re.findall(r"`(--?[a-z-]+)`", p.read_text("utf-8"))}
    assert "-c" in flags
    assert all(reword_for_app(f"`{flag}`", Keymap({})).startswith("/set ") for flag in flags)
    assert (
        reword_for_app("`draftdeck models` or `draftdeck pull a/b`", Keymap({}))
        == "F2 or /pull a/b"
    )


async def test_finding_sees_what_is_shown_in_the_version_at_hand(home, start):
    store(home.chats, "how?", "Use the **main** loop")
    async with start(resume=True, target="big") as user:
        await user.say("/regenerate")
        await user.press("alt+left")
        await user.enter("/find the main loop")
        await user.until("loop: 1 of 1")
        await user.press("right", "n")
        await user.until("loop: 0 of 0")
