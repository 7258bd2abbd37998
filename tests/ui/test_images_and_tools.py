import json
import sys

import pytest

from tests.support.actor import act
from tests.support.tool_users import (
    QUICK_SERVER,
    call,
    declare,
    logged,
    odd_server,
    quick_server,
    write_agent,
)
from tui.message.parts import ToolCall
from tui.selftest.pictures import picture, write_seeing
from tui.ui.panes.tool_call import shown_arguments


@pytest.fixture
def shot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shot.png").write_bytes(picture())
    return tmp_path / "shot.png"


async def test_a_pasted_path_is_attached_and_shown_as_a_picture(start, home, shot):
    write_seeing(home.paths.models)
    async with start(target="seer") as user:
        await user.paste(f"'{shot}' ")
        await user.until(r"(?s)1 image · \d+ tokens.*\[shot.png #1: image\]")
        shot.unlink()
        await user.say("what is it?")
        await user.until(r"▾ shot.png · 48×32 · \d+ tokens.*\n.*▌ ▀{30} ")
        await user.until(r"┅ projector")


async def test_a_model_that_cannot_see_says_so_before_anything_is_sent(start, models, shot):
    async with start(target="big") as user:
        await user.press(*"see @shot.png ")
        await user.until("this model can't see images")
        await user.press("enter")
        await user.notice("big can't see images")
        await user.paste(str(shot))
        await user.notice("pasted as text")
        assert user.composer.text == f"see @shot.png {shot}" and not user.messages


async def test_a_call_is_shown_whole_and_a_key_answers_it(start, home, tmp_path, monkeypatch):
    write_agent(home.paths.models / "agent.gguf")
    declare(home, quick=quick_server(log := tmp_path / "calls"))
    calls = "\n".join(call("note", word=word) for word in ("a " * 60 + "end", "b"))
    act(monkeypatch, lambda prompt: "Done." if "noted" in prompt else calls)
    async with start((80, 24), target="agent", sampling={"max_tokens": 400}) as user:
        await user.enter("go")
        await user.until(r'(?s)▾ call note.*word: "a a.* end".*Allow quick/note\?.*1 once')
        await user.press("1")
        await user.until(lambda: logged(log) and user.now.writing.call.running is False)
        await user.press("x", "1")  # in a box with text, a digit is typed
        await user.until("Alt[+]N deny")
        await user.press("alt+n")
        await user.until(r"(?s)✓ note.*noted.*✗ note.*denied.*Done\.")
        assert user.composer.text == "x1" and len(logged(log)) == 1


async def test_the_list_of_tools_has_their_tokens_and_switches_them(start, home, tmp_path):
    write_agent(home.paths.models / "agent.gguf")
    declare(home, quick=quick_server(tmp_path / "calls"), broken={})
    async with start(target="agent") as user:
        await user.enter("/tools")
        await user.until(r"(?s)about 1\d\d tokens.*● quick +1 tool.*● note.*✗ broken +failed")
        await user.press("down", "enter")
        await user.until(r"(?s)about 0 tokens.*○ note +off")
        assert user.now.tools == ()
        await user.press("enter")
        await user.until("● note")
        await user.press("up", "enter")
        await user.until("○ quick +off")
        assert user.now.requested.settings.tools.servers == ("broken",)


async def test_an_input_is_asked_for_unseen_and_again_after_a_failure(start, home):
    check = 'test "$KEY" = right || { echo "Trying\nBad key $KEY" >&2; exit; }; exec "$0" "$@"'
    odd = odd_server()
    args = ["-c", check, odd["command"], *odd["args"]]
    server = {"command": "sh", "args": args, "env": {"KEY": "${input:key}"}}
    inputs = [{"id": "key", "description": "Your [bold]key", "password": True}]
    home.paths.mcp.write_text(json.dumps({"inputs": inputs, "servers": {"odd": server}}))
    write_agent(home.paths.models / "agent.gguf")
    async with start(target="agent") as user:
        await user.until(r"(?s)odd needs key.*Your \[bold\]key")
        await user.press(*"wrong")
        await user.until("•••••")
        await user.press("enter")
        await user.notice("Bad key •••")
        await user.enter("/tools")
        await user.until(r"(?s)✗ odd +failed.*Trying")
        await user.press("ctrl+r")
        await user.until("odd needs key")
        await user.paste("right\n")
        await user.press("enter")
        await user.until("● odd +3 tools")
    stored = b"".join(
        path.read_bytes()
        for path in home.paths.data.rglob("*")
        if path.is_file() and path.suffix != ".gguf"
    )
    assert b"wrong" not in stored


def test_arguments_hide_nothing():
    arguments = '{"path": "a\\u200bb\\u202e", "x\\ny": 1, "text": "one\\npath: \\u001b\\r"}'
    expected = 'path: "a\\u200bb\\u202e"\n"x\\ny": 1\ntext:\n    one\n    path: \\x1b\\r'
    assert shown_arguments(ToolCall("1", "write", arguments)) == expected


async def test_the_first_server_is_added_on_the_screen(start, home, tmp_path):
    write_agent(home.paths.models / "agent.gguf")
    script = tmp_path / "mcp-server-notes.py"
    script.write_text(QUICK_SERVER)
    async with start((80, 24), target="agent", tools={"servers": ["none"]}) as user:
        await user.enter("/tools")
        await user.until("Tools come from MCP servers")
        await user.enter("no-such-program")
        await user.until("didn't start")
        assert not home.paths.mcp.exists()
        await user.enter(f"A=1 {sys.executable} '{script}' calls")
        await user.until(r"(?s)● notes +1 tool.*Add an MCP server")
        await user.press("escape")
        await user.until("1 tool ·")
    entry = {"command": sys.executable, "args": [str(script), "calls"], "env": {"A": "1"}}
    assert json.loads(home.paths.mcp.read_text()) == {"mcpServers": {"notes": entry}}
