"""`launch`, with a stand-in for each agent that reads its settings where the real one does."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import httpx2
import pytest

from tests.e2e.test_lending import serving
from tests.support.terminal import CTRL_Q, DRAFTDECK, Terminal, has_ended, wait_until
from tui.cli.agents import AGENTS
from tui.selftest import tiny

# It prints what it has been told, and exits with the status that it then reads.
AGENT = """
import json, os, signal, sys, tomllib

name, arguments, environment = os.path.basename(sys.argv[0]), sys.argv[1:], os.environ
if name == "opencode":
    config = json.loads(environment["OPENCODE_CONFIG_CONTENT"])
    provider, model = config["model"].split("/", 1)
    provider = config["provider"][provider]
    url, key = provider["options"]["baseURL"], provider["options"]["apiKey"]
    context = provider["models"][model]["limit"]["context"]
elif name == "codex":
    config = tomllib.loads("\\n".join(flag[2:] for flag in arguments if flag.startswith("-cmodel")))
    provider = config["model_providers"][config["model_provider"]]
    url, key = provider["base_url"], environment[provider["env_key"]]
    model, context = config["model"], config["model_context_window"]
else:
    config = json.load(open(arguments[arguments.index("--settings") + 1]))["env"]
    url, key = config["ANTHROPIC_BASE_URL"] + "/v1", config["ANTHROPIC_AUTH_TOKEN"]
    model = config["ANTHROPIC_MODEL"]
    context = int(config["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) - 13000
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
told = dict(url=url, key=key, model=model, context=context, config=config, arguments=arguments)
print(json.dumps(told | {"direct": environment["NO_PROXY"]}), flush=True)
sys.exit(int(sys.stdin.readline() or 0))
"""


@pytest.fixture(autouse=True)
def model(home, tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name in AGENTS:
        (folder / name).write_text(f"#!{sys.executable}\n{AGENT}")
        (folder / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return tiny.write(home.paths.models / "long-3.5.gguf", context=40_000)


@contextlib.contextmanager
def launched(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*DRAFTDECK, "launch", *map(str, arguments)]
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
        try:
            process.told = json.loads(process.stdout.readline() or process.stderr.read())
            yield process
        finally:
            process.terminate()


def reply(agent, key=None):
    told = agent.told
    body = {"model": told["model"], "prompt": "hi", "max_tokens": 2}
    headers = {"authorization": f"Bearer {key or told['key']}"}
    return httpx2.post(f"{told['url']}/completions", json=body, headers=headers, timeout=30)


def finish(agent, status=0):
    errors = agent.communicate(f"{status}\n", 30)[1]
    assert agent.returncode == status, errors


@pytest.mark.parametrize("name", AGENTS)
def test_it_serves_for_the_agents_lifetime(home, left, monkeypatch, name):
    monkeypatch.setenv("no_proxy", "example.org")
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"permission": "ask"}')
    own = ["-m", "x", "-ngl", "--help", "--", "a b"]
    with launched("-m", "long", name, *own) as agent:
        told = agent.told
        assert (told["model"], told["context"]) == ("long-3.5", 32768)
        assert told["arguments"][-len(own) :] == own and told["key"] not in str(told["arguments"])
        assert told["direct"] == "example.org,127.0.0.1"
        assert name != "opencode" or told["config"]["permission"] == "ask"
        assert (reply(agent).status_code, reply(agent, "another").status_code) == (200, 401)
        finish(agent, 7)
    assert not left() and home.state.read().target is None


def test_ctrl_c_is_for_the_agent_and_stop_ends_both(cli):
    with launched("-m", "long", "codex") as agent:
        os.killpg(agent.pid, signal.SIGINT)
        assert agent.stdout.readline() == "interrupted\n" and reply(agent).status_code == 200
        assert cli("stop").status == 0 and agent.wait(30) == 128 + signal.SIGTERM


def test_a_running_server_answers_unless_the_flags_ask_for_something_else(cli):
    with serving("-m", "long", "-c", 2048, "--api-key", "its own", "-a", "mine") as server:
        with launched("-m", "long", "claude") as agent:
            assert (agent.told["model"], agent.told["context"]) == ("mine", 2048)
            assert reply(agent).json()["model"] == "mine" and b"200" in server.stderr.readline()
            assert "An agent needs more" in agent.stderr.readline()
            (listed,) = cli("ps", "--json").json
            assert listed["address"] != agent.told["url"]
            finish(agent)
        with launched("-m", "long", "-c", 4096, "claude") as other:
            assert other.told["context"] == 4096 and len(cli("ps", "--json").json) == 2
        with pytest.raises(httpx2.ConnectError):
            reply(agent)


def test_an_app_gets_a_larger_context_and_stays_while_it_has_an_agent(home, cli):
    home.paths.config.parent.mkdir(parents=True, exist_ok=True)
    home.paths.config.write_text("exit_when_idle_minutes = 0.01")
    with Terminal(*DRAFTDECK, "-m", "long") as terminal:
        terminal.wait_for("draft: lookup only")
        app = terminal.app
        with launched("opencode") as agent:
            terminal.wait_for("context is now 32768")
            terminal.hang_up()
            with pytest.raises(subprocess.TimeoutExpired):
                agent.wait(2)
            assert agent.told["context"] == 32768 and reply(agent).status_code == 200
            assert [listed["pid"] for listed in cli("ps", "--json").json] == [app.pid]
            finish(agent)
        wait_until(lambda: has_ended(app))
    assert not home.state.read().unsaved


def test_the_reload_waits_for_the_chats_reply(stored_reply):
    with Terminal(*DRAFTDECK, "-m", "long", "-t", 1, "-n", 4000, "--temp", 0) as terminal:
        terminal.wait_for("draft: lookup only")
        terminal.send("hello\r")
        terminal.wait_for("tok/s")
        with launched("opencode") as agent:
            assert agent.told["context"] == 32768 and len(stored_reply(3999)) == 4000
        terminal.send(CTRL_Q)


def test_the_first_agent_leaves_the_model_to_a_second():
    with launched("-m", "long", "codex") as first, launched("opencode") as second:
        first.stdin.write("3\n")
        first.stdin.flush()
        assert any("Another agent" in line for line in first.stderr)
        assert reply(second).status_code == 200
        finish(second)
        assert first.wait(30) == 3


def test_mistakes_are_named(cli, monkeypatch):
    assert "opencode" in cli("launch", "emacs").err
    assert "No model is chosen" in cli("launch", "codex").err
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", "[]")
    assert "must be a JSON object" in cli("launch", "-m", "long", "opencode").err
    monkeypatch.setenv("PATH", "")
    assert "npm install -g @openai/codex" in cli("launch", "-m", "long", "codex").err
