"""Declaring MCP servers, and talking to the official package's server."""

import asyncio
import contextlib
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.sessions import until
from tests.support.tool_users import SERVER, logged, official_server
from tui.base.errors import DeckError
from tui.mcp.declarations import Server, declared
from tui.mcp.pool import ConnectionPool


@pytest.fixture
def pool():
    with contextlib.closing(ConnectionPool()) as connections:
        yield connections


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_files_as_other_programs_write_them(tmp_path):
    cursor, code, broken = (tmp_path / f"{name}.json" for name in ("cursor", "code", "broken"))
    entries = '"a": {"command": "x", "alwaysAllow": ["t"]}, "b": {"command": "y"}, "c": {"args": 1}'
    cursor.write_text(f'{{"mcpServers": {{{entries}, "d": {{}}}}}}', "utf-16")
    code.write_text('// mine\r\n{"servers": {"a": {"type": "http", "url": "u",},}}', "utf-8-sig")
    broken.write_text("[" * 100_000)
    found = declared({"b": {"command": "z"}}, tmp_path / "config.toml", [cursor, code, broken])
    assert (found["a"], found["b"]) == (
        Server(url="u", type="http", replaces_another=True),
        Server("z"),
    )
    assert "$.args" in found["c"] and "a command or a url" in found["d"]
    assert "not valid JSON" in found["broken.json"]


async def test_a_failure_is_a_result_and_no_call_is_repeated(pool, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hidden"), monkeypatch.setenv("GIVEN", "wanted")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/modules/lib")
    entry = official_server(log := tmp_path / "calls", timeout_seconds=5)
    server = Server(**entry | {"env": entry["env"] | {"KEY": "${GIVEN}", "OTHER": "${NO:-x}"}})

    def act(how):
        return pool.call("s", server, "act", {"how": how})

    assert [tool.name for tool in await pool.list_tools("s", server)] == ["get_weather", "act"]
    environment = (await act("environment")).text
    assert "KEY=wanted" in environment and "OTHER=x" in environment
    assert "hidden" not in environment and "GIVEN" not in environment
    assert "LIBRARY_PATH" not in environment
    (supervisor,) = (
        p for p in psutil.Process().children() if p.status() != "zombie" and SERVER in p.cmdline()
    )
    assert supervisor.environ()["LD_LIBRARY_PATH"] == "/modules/lib"
    assert (await act("picture")).text.startswith("[image left out: The image is not a PNG")
    words, failed, (image,) = await act("screenshot")
    assert (words, failed, image.width) == ("The screen:", False, 1)
    assert (await act("fail")).failed
    for how, words in (("die", "it exited (out of luck)"), ("hang", "no answer in time")):
        outcome = await act(how)
        assert outcome.failed and words in outcome.text and "not repeated" in outcome.text
    pids = [int(pid) for pid in (await act("spawn")).text.split()]
    pool.disconnect("s")
    await until(lambda: all(map(has_ended, pids)))
    assert logged(log) == ["environment", "picture", "screenshot", "fail", "die", "hang", "spawn"]


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (Server("no-such-program"), "there is no program no-such-program"),
        (Server("sh", ("-c", "echo bad key >&2")), r"it exited \(bad key\)"),
        (Server("sh", env={"KEY": "${NOT_SET}"}), "environment variable NOT_SET"),
        (Server("sh", cwd="/no/such"), "no folder /no/such"),
        (Server(url="ftp://localhost/mcp"), "ftp"),
    ],
)
async def test_a_server_that_does_not_start_says_why(pool, server, words):
    with pytest.raises(DeckError, match=f"The server s didn't start: .*{words}"):
        await pool.list_tools("s", server)


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
async def test_over_http_a_dropped_connection_repeats_nothing(pool, tmp_path, transport, path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, log = [sys.executable, SERVER, transport, str(port)], tmp_path / "calls"
    server = Server(url=f"http://127.0.0.1:{port}/{path}", type=transport)
    with subprocess.Popen(command, env={"CALLS": str(log)}, stderr=subprocess.DEVNULL) as process:
        try:
            await until(psutil.Process(process.pid).net_connections)
            assert (
                "foggy in Lima"
                in (await pool.call("s", server, "get_weather", {"city": "Lima"}))[0]
            )
            died, later = [await pool.call("s", server, "act", {"how": "die"}) for _ in range(2)]
        finally:
            process.kill()
    assert "not repeated" in died.text and "didn't run" in later.text
    assert logged(log) == ["get_weather", "die"]


async def test_a_hung_server_and_its_child_end_when_the_app_is_killed(tmp_path):
    program = f"""
import asyncio
from tui.mcp.pool import ConnectionPool, Server
async def main(pool, server):
    for how in ("spawn", "hang"):
        print((await pool.call("s", server, "act", {{"how": how}})).text, flush=True)
asyncio.run(main(ConnectionPool(), Server(**{official_server(tmp_path / "calls")!r})))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as app:
        pids = [int(pid) for pid in (await asyncio.to_thread(app.stdout.readline)).split()]
        await until(lambda: "hang" in logged(tmp_path / "calls"))
        app.send_signal(signal.SIGKILL)
        await until(lambda: len(pids) == 2 and all(map(has_ended, pids)))
