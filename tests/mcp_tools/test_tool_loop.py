"""The chat, `ask` and the server with an MCP server, and a tiny model that follows a script."""

import asyncio
import json
import subprocess
import sys

import pytest

from tests.support.actor import act
from tests.support.sessions import driving
from tests.support.tool_users import (
    call,
    declare,
    logged,
    odd_server,
    official_server,
    quick_server,
    write_agent,
)
from tui.message import parts
from tui.selftest.pictures import write_seeing
from tui.server.body import Body
from tui.server.protocols import chat_request
from tui.store.chat import Chat

LONG = {"sampling": {"max_tokens": 400}}


def last_turn(prompt):
    return prompt.split("<|im_start|>")[-2]


@pytest.fixture
def log(home, tmp_path, monkeypatch):
    """The model notes each word of a message, and then repeats the last result."""

    def script(prompt):
        role, _, words = last_turn(prompt).removesuffix("<|im_end|>\n").partition("\n")
        if role == "user":
            return "\n".join(call("note", word=word) for word in words.split())
        return f"So: {words[:40]}"

    write_agent(home.paths.models / "agent.gguf")
    declare(home, quick=quick_server(tmp_path / "calls"))
    act(monkeypatch, script)
    return tmp_path / "calls"


async def answer(user, choice):
    await user.until(lambda: user.session.tool_runner.answer(choice))


def roles(user):
    return [message.role for message in user.now.chat.messages]


@pytest.mark.parametrize("sees", [True, False])
async def test_a_results_image_reaches_a_model_that_sees(home, tmp_path, monkeypatch, sees):
    def script(prompt):
        prompts.append(prompt)
        return "Seen." if "The screen:" in prompt else call("act", how="screenshot")

    prompts, path = [], home.paths.models / "agent.gguf"
    write_seeing(path.parent, name="agent", context=8192) if sees else write_agent(path)
    declare(home, official=official_server(tmp_path / "calls"))
    act(monkeypatch, script)
    async with driving(target="agent", **LONG) as user:
        user.enter("look")
        await answer(user, "once")
        await user.rest()
        assert f"The screen:\n{'[image]' if sees else '[image left out'}" in prompts[-1]
        assert parts.images((await user.stored()).messages[2].parts)[0].width == 1


async def test_a_call_waits_for_the_user_and_the_model_goes_on_from_its_result(log):
    async with driving(target="agent", **LONG) as user:
        user.enter("one two")
        await user.until(lambda: user.now.writing and user.now.writing.call)
        user.enter("three")  # it waits for the whole loop
        assert user.now.writing.call.tool == "quick/note" and logged(log) == []
        for choice in ("once", "deny", "always"):
            await answer(user, choice)
        await user.rest()
        await user.say("four")
        assert logged(log) == ["one", "three", "four"]
        assert roles(user)[:6] == ["user", "assistant", "tool", "tool", "assistant", "user"]
        assert "denied" in user.messages[4] and user.messages[-1] == "So: noted"
        assert (await user.stored()).messages == user.now.chat.messages
        tree = user.now.chat.tree
        assert tree.turn_of(tree.path[2]) == set(tree.path[:5])
        await user.conversation.open(Chat())
        user.enter("five")  # the leave was for the other chat
        await answer(user, "deny")
        await user.rest()
        assert len(logged(log)) == 3 and not user.told


async def test_a_tool_that_a_call_adds_is_offered_for_the_next_step(home, log, monkeypatch):
    def script(prompt):
        return "Done." if "ran new3" in prompt else call("new3" if "new3" in prompt else "grow")

    declare(home, odd=odd_server())
    act(monkeypatch, script)
    async with driving(target="agent", **LONG) as user:
        user.enter("go")
        await answer(user, "once"), await answer(user, "once")
        await user.rest()
        assert user.now.tools == ("echo", "grow", "key", "new3") and user.messages[-1] == "Done."


async def test_esc_stops_the_loop_and_continuing_runs_nothing(log):
    async with driving(target="agent", **LONG) as user:
        user.enter("one two")
        await user.until(lambda: user.now.writing and user.now.writing.call)
        assert user.session.stop()
        await user.rest()
        assert roles(user) == ["user", "assistant", "tool", "tool"]
        user.conversation.continue_reply()
        await user.rest()
        assert user.messages[-1].startswith("So: The user stopped") and logged(log) == []


async def test_a_call_with_no_stored_result_is_never_run(home, log):
    async with driving(target="agent", **LONG) as user:
        user.enter("one")
        await user.until(lambda: user.now.writing and user.now.writing.call)
    home.paths.config.write_text('allow_tools = ["*"]')
    async with driving(resume=True, **LONG) as user:
        assert parts.calls(user.now.chat.messages[1].parts)
        user.conversation.continue_reply()
        await user.rest()
        assert user.messages[-1].startswith("So: No result was stored") and logged(log) == []


async def test_the_loop_has_a_limit_and_so_has_a_result(home, log, monkeypatch):
    declare(home, real=official_server(log, alwaysAllow=["act"]))
    home.paths.config.write_text('allow_tools = ["real/a*"]\ntools.max_result_chars = 100')
    act(monkeypatch, lambda _: call("act", how="flood"))
    async with driving(target="agent", tools={"max_steps": 2}, **LONG) as user:
        await user.say("go")
        first, _, last = (m.parts[0] for m in user.now.chat.messages if m.role == "tool")
        assert first.text.endswith("499,900 characters more.]") and not first.failed
        assert last.failed and "after 2 steps" in user.told[-1] and logged(log) == ["flood"] * 2


async def test_the_context_sets_no_limit_in_characters(home, log, monkeypatch):
    declare(home, real=official_server(log))
    home.paths.config.write_text('allow_tools = ["real/a*"]\ntools.max_result_chars = 20000')
    act(monkeypatch, lambda _: call("act", how="flood"))
    async with driving(target="agent", tools={"max_steps": 1}, **LONG) as user:
        await user.say("go")
        first = next(m.parts[0] for m in user.now.chat.messages if m.role == "tool")
        assert user.now.pairing.target.n_ctx < 20000
        assert first.text.endswith("480,000 characters more.]")


async def test_only_the_config_allows_and_a_profile_only_chooses(home, log, cli):
    entry = quick_server(log) | {"alwaysAllow": ["note"], "autoApprove": ["note"]}
    declare(home, a=entry, b=entry, c=entry | {"disabled": True}, bad={"command": "no-such"})
    home.paths.profiles.mkdir()
    home.profiles.path("bold").write_text('target = "agent"\nallow_tools = ["*"]')
    assert "unknown setting allow_tools" in cli("ask", "--profile", "bold", "hi").err
    async with driving(target="agent", **LONG) as user:
        assert user.now.tools == ("a_note", "b_note") and "no program no-such" in user.told[0]
        user.session.set("tools.servers", ["c", "typo"])
        await user.rest()
        assert user.now.tools == ("note",) and "No MCP server is named typo" in user.told[1]
        user.enter("one")
        await answer(user, "deny")
        await user.rest()
        user.session.set("tools.off", ["c/note"])
        assert user.now.tools == () and logged(log) == []


def test_a_result_too_long_for_the_context_is_cut_and_the_model_goes_on(
    home, log, cli, monkeypatch
):
    async def digits(*_):
        return "1234567890" * 2400, False

    monkeypatch.setattr("tui.session.tools.toolbox.Toolbox.call", digits)
    home.paths.config.write_text('allow_tools = ["quick/note"]')

    async def chat():
        async with driving(target="agent", load={"ctx_size": 4096}, **LONG) as user:
            await user.say("one two")
            assert user.messages[-1].startswith("So: 1234") and "only part" in user.told[-1]

    asyncio.run(chat())
    ask = ("ask", "-m", "agent", "-c", 4096, "-n", 400, "--allow-tool", "quick/note", "one")
    assert cli(*ask).out.startswith("So: 1234")


def test_ask_has_only_the_tools_that_a_flag_allows(home, log, cli):
    home.paths.config.write_text('allow_tools = ["*"]')
    ask = ("ask", "-m", "agent", "-n", 400)
    assert '"name": "note"' not in cli(*ask, "--json", "one").json["prompt"]
    assert "The tools are: quick/note" in cli(*ask, "--allow-tool", "quick/nope", "one").err
    assert "the servers are: quick" in cli(*ask, "--allow-tool", "note", "one").err
    assert logged(log) == []
    done = cli(*ask, "--allow-tool", "quick/note", "two")
    assert done.out == "So: noted\n" and 'called note({"word": "two"})' in done.err
    report = cli(*ask, "--allow-tool", "*/note", "--new-chat", "--json", "three").json
    used = {"name": "note", "arguments": {"word": "three"}, "result": "noted", "failed": False}
    assert (report["answer"], report["tool_calls"]) == ("So: noted", [used])
    exported = cli("chats", "export", report["chat"], "--json").json["messages"]
    assert exported[2]["parts"][0]["text"] == "noted" and logged(log) == ["two", "three"]


def test_ask_takes_an_input_from_the_terminal_or_names_its_variable(home, log, cli, monkeypatch):
    declare(home, quick=quick_server("${input:log-file}"))
    ask = ("ask", "-m", "agent", "-n", 400, "--allow-tool", "quick", "one")
    assert "Set DRAFTDECK_INPUT_LOG_FILE" in cli(*ask).err
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("click.termui.hidden_prompt_func", lambda _: str(log))
    assert cli(*ask).out == "So: noted\n" and logged(log) == ["one"]


async def test_a_clients_request_gets_no_tool_and_runs_none(home, log):
    home.paths.config.write_text('allow_tools = ["*"]')
    tools = [{"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}]
    async with driving(target="agent", **LONG) as user:
        for given in ([], tools):
            body = {"messages": [{"role": "user", "content": "one"}], "tools": given}
            asked = chat_request.read(Body(json.dumps(body).encode())).request
            built, *_ = [event async for event in user.session.requests.generate(asked)]
            assert bool(built.prompt.tools) == bool(given)
        await user.rest()
        assert user.now.tools == ("note",) and logged(log) == []


def test_starting_imports_neither_the_client_nor_pillow():
    program = "import sys, tui.ui.run; print({'mcp', 'PIL', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


async def test_leave_for_a_server_is_not_for_a_tool_or_a_server_that_takes_its_name(home, log):
    declare(home, note=quick_server(log) | {"disabled": True}, other=quick_server(log))
    home.paths.config.write_text('allow_tools = ["note"]')
    async with driving(target="agent", **LONG) as user:
        user.enter("one")
        await answer(user, "deny")
        await user.rest()
    declare(home, note={"command": "mine"})
    theirs = log.with_name("theirs.json")
    theirs.write_text(json.dumps({"mcpServers": {"note": quick_server(log)}}))
    home.paths.config.write_text(f'allow_tools = ["note"]\nmcp_config = ["{theirs}"]')
    async with driving(target="agent", **LONG) as user:
        user.enter("two")
        await answer(user, "deny")
        await user.rest()
    assert logged(log) == []


async def test_a_call_never_goes_to_a_server_that_was_switched_on_after_it(home, log):
    declare(home, a=quick_server(log), b=quick_server(log) | {"disabled": True})
    home.paths.config.write_text('allow_tools = ["b"]')
    async with driving(target="agent", **LONG) as user:
        user.enter("one two")
        await user.until(lambda: user.now.writing and user.now.writing.call)
        user.session.set("tools.servers", ["b"])
        await user.until(lambda: user.now.tools == ("b_note",))
        await answer(user, "deny")
        await user.rest()
        assert "no such tool" in user.messages[3] and logged(log) == []
