"""`ask` beside a running instance: it uses that model, and writes what it writes alone."""

import contextlib
import json
import signal
import subprocess
import sys

import pytest

from tests.support.odd_models import write_reciter
from tests.support.terminal import CTRL_Q, DRAFTDECK, Terminal, wait_until
from tests.support.tool_templates import JSON_IN_TAGS
from tests.support.tool_users import logged, quick_server
from tui.cli import stop
from tui.monitor.readings import Memory
from tui.selftest import tiny

SAME = ("text", "tokens", "prompt", "stop_reason", "seed", "model", "warnings", "tool_calls")


@contextlib.contextmanager
def serving(*flags):
    command = [*DRAFTDECK, "serve", "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, cwd="/") as server:
        try:
            assert any(b"Serving at" in line for line in server.stderr)
            yield server
        finally:
            server.terminate()


def outcome(cli, *flags):
    asked = cli("ask", "--json", "--seed", 5, *flags)
    if asked.status:
        return None, (asked.status, asked.err.splitlines()[-1])
    return asked.json["lender"], [asked.json[key] for key in SAME]


@pytest.mark.parametrize("kind", ["dense", "sliding", "delta", "experts"])
def test_it_writes_what_it_writes_alone(home, cli, tmp_path, monkeypatch, kind):
    tiny.write(tmp_path / "m.gguf", kind, quantized=True, context=4096)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("some notes")
    (tmp_path / "t.jinja").write_text("{{ messages[-1].content }} said:")
    schema = '{"type": "array", "items": {"type": "integer"}, "maxItems": 3}'
    cases = [
        ("-n", 40, "hello"),
        ("-n", 40, "--system", "Be brief.", "--temp", 1.2, "-f", "notes/a.txt", "hello"),
        ("-n", 40, "-f", "notes", "--new-chat", "hello"),
        ("-n", 40, "--chat-template", "t.jinja", "--json-schema", schema, "hello"),
        ("-c", 128, "--temp", 0, "hello"),
        ("-c", 128, "hello " * 300),
    ]
    alone = [outcome(cli, "-m", "m.gguf", *flags) for flags in cases]
    with serving(
        "-m", tmp_path / "m.gguf", "--temp", 0.1, "--system", "No.", "--no-swa-full"
    ) as lender:
        beside = [outcome(cli, "-m", "m.gguf", *flags) for flags in cases]
    assert [result for _, result in beside] == [result for _, result in alone]
    assert [pid for pid, _ in beside] == [lender.pid] * 5 + [None] and alone[-1][1][0] == 1
    first, second = (home.chats.load(number).messages for number in (1, 2))
    assert first[1].content == second[1].content == alone[2][1][0]


def test_other_models_and_settings_are_loaded_anew(models, cli, monkeypatch):
    def lender(*flags):
        return cli("ask", "--json", "-n", 2, *flags, "hello").json["lender"]

    with serving("-m", "big", "-md", "small", "-c", 2048, "-t", 1) as server:
        for fitting in ((), ("-md", "small"), ("-t", 1), ("-c", 512)):
            assert lender("-m", "big", "-c", 2048, *fitting) == server.pid
        others = (("-m", "small"), ("-c", 4096), ("-ctk", "q8_0"), ("--no-speculation",), ("-t", 2))
        for other in (*others, ("--draft-tokens", 2)):
            assert lender("-m", "big", "-c", 2048, *other) is None
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
        assert lender("-m", "big", "-c", 2048) is None


def test_its_tools_run_in_its_own_folder(cli, tmp_path, monkeypatch):
    pieces = ["<tool_call>", '\n{"name": "note",', ' "arguments": {"word": "a"}}\n', "</tool_call>"]
    model = write_reciter(tmp_path / "m.gguf", pieces, JSON_IN_TAGS, (pieces[0], pieces[-1]))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.json").write_text(json.dumps({"mcpServers": {"q": quick_server("calls")}}))
    flags = ("--mcp-config", "tools.json", "--allow-tool", "q", "--max-steps", 2, "--temp", 0)
    with serving("-m", model) as server:
        lender, result = outcome(cli, "-m", model, *flags, "go")
    assert lender == server.pid and logged(tmp_path / "calls") == ["a", "a"]
    assert result == outcome(cli, "-m", model, *flags, "go")[1]


@pytest.mark.parametrize("more", [(), ("--new-chat",)])
def test_ctrl_c_stops_only_its_reply_and_a_lender_that_quits_is_named(endless, cli, more):
    def asking():
        command = [*DRAFTDECK, "ask", *endless, *more, "hello"]
        asked = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert asked.stdout.read(20)
        return asked

    def requests():
        return cli("ps", "--json").json[0]["requests"]

    with Terminal(*DRAFTDECK, *endless) as terminal:
        terminal.wait_for("draft: lookup only")
        terminal.send("hello\r")
        terminal.wait_for("tok/s")
        app = terminal.app.pid
        with asking() as asked:
            assert requests() == 2
            asked.send_signal(signal.SIGINT)
            assert f"lent by {app}".encode() in asked.communicate()[1] and asked.returncode == 130
        with asking() as asked:
            asked.kill()
        wait_until(lambda: requests() == 1, terminal)
        with asking() as asked:
            terminal.send(CTRL_Q)
            wait_until(lambda: terminal.process.poll() is not None, terminal)
            assert f"its model ({app}) has".encode() in asked.communicate()[1]
            assert asked.returncode == 1


def test_a_borrowed_reply_imports_neither_a_session_nor_llama_cpp(models):
    with serving("-m", "big"):
        command = [
            sys.executable,
            "-X",
            "importtime",
            *DRAFTDECK[1:],
            "ask",
            "-m",
            "big",
            "-n",
            "2",
        ]
        said = subprocess.run(
            [*command, "hello"], capture_output=True, text=True, check=True
        ).stderr
    assert "lent by" in said and "tui.cli.ask" in said
    assert not [
        name for name in ("asyncio", "llama_cpp", "numpy", "tui.session.session") if name in said
    ]


def test_a_suspended_server_is_listed_passed_over_and_stopped(models, cli):
    with serving("-m", "big") as server:
        server.send_signal(signal.SIGSTOP)
        try:
            assert f"{server.pid}  serve, suspended" in cli("ps").out
            assert cli("ask", "--json", "-m", "big", "-n", 2, "hello").json["lender"] is None
            assert cli("stop").status == 0 and server.poll() is not None
        finally:
            server.kill()


def test_stop_waits_for_the_last_thread():
    program = """if True:
        import ctypes, signal, threading, time
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Thread(target=time.sleep, args=[0.5]).start()
        print(flush=True)
        ctypes.CDLL(None).pthread_exit(None)"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        stop.end_process(process.pid)
        assert process.poll() is not None


def test_when_memory_is_short_the_holder_is_named(models, cli, monkeypatch):
    monkeypatch.setattr(
        "tui.session.models.target_switcher.read_memory", lambda: Memory(1 << 30, 1 << 30)
    )
    with serving("-m", "big") as server:
        (warning,) = cli("ask", "--json", "-m", "small", "-n", 2, "hello").json["warnings"]
    assert f"of RAM for big: `draftdeck stop {server.pid}` ends it." in warning
