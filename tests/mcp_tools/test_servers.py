"""Talking to the official package's server, and to odd ones."""

import asyncio
import contextlib
import json
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support.sessions import until
from tests.support.tool_users import SERVER, logged, odd_server, official_server, resolved
from tui.base.errors import DeckError
from tui.mcp.pool import ConnectionPool


@pytest.fixture
def pool():
    changes = []
    with contextlib.closing(ConnectionPool(lambda _, tools: changes.append(tools))) as connections:
        connections.changes = changes
        yield connections


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


async def test_a_failure_is_a_result_and_no_call_is_repeated(pool, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hidden"), monkeypatch.setenv("GIVEN", "wanted")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/modules/lib")
    entry = official_server(log := tmp_path / "calls", timeout_seconds=5)
    server = resolved(**entry | {"env": entry["env"] | {"KEY": "${GIVEN}", "OTHER": "${NO:-x}"}})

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


NODE = """node:internal/modules/cjs/loader:1210
  throw err;
  ^

Error: Cannot find module '/a.js'
    at Module._load (node:internal/modules/cjs/loader:1038:27) {
  code: 'MODULE_NOT_FOUND',
  requireStack: []
}

Node.js v20.20.2"""
NPM = """npm warn exec The package will be installed
npm error code E404
npm error 404 Not Found - GET /nothing
npm error 404 Note that you can also install from a tarball
npm error A complete log of this run can be found in: /a.log"""


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (r"printf '\033[31mbad key\033[0m\n' >&2", "bad key"),
        ("echo Usage: server FOLDER; sleep 0.2", "Usage: server FOLDER"),
        (f'echo "{NODE}" >&2', "Error: Cannot find module '/a.js'"),
        (f'echo "{NPM}" >&2', "npm error 404 Not Found - GET /nothing"),
        (
            f"{sys.executable} -IS -c 'import nothing'; echo Bye >&2",
            "ModuleNotFoundError: No module named 'nothing'",
        ),
    ],
    ids=["colour", "stdout", "node", "npm", "python"],
)
async def test_a_server_that_does_not_start_says_why(pool, script, words):
    with pytest.raises(DeckError) as failure:
        await pool.list_tools("s", resolved("sh", ("-c", script)))
    assert str(failure.value) == f"The server s didn't start: it exited ({words})."


async def test_a_faulty_tool_costs_no_other_and_works_if_it_has_a_name(pool):
    faulty = [
        {"name": "null", "inputSchema": None, "description": None, "title": "Null"},
        {"name": "none", "outputSchema": {"type": "array"}, "annotations": 1},
        {"name": "php", "inputSchema": {"properties": [], "required": None}},
        {"name": "loose", "inputSchema": {"properties": {"a": "text"}, "required": True}},
        *({"description": "nameless"}, None),
    ]
    server = resolved(**odd_server(env={"TOOLS": json.dumps(faulty)}))
    tools = (await pool.list_tools("s", server))[3:]
    assert [(tool.name, tool.description, tool.parameters) for tool in tools] == [
        ("null", "Null", {"type": "object"}),
        ("none", "", {"type": "object"}),
        ("php", "", {"type": "object", "properties": {}}),
        ("loose", "", {"type": "object", "properties": {"a": {}}, "required": []}),
    ]
    assert await pool.call("s", server, "none", {}) == ("ran none", False, ())
    assert await pool.list_tools("other", resolved(**odd_server("no-tools"))) == []


async def test_the_model_gets_a_results_data_once(pool):
    async def shown(*blocks, **result):
        content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        answer = {"result": {"content": content} | result}
        return (await pool.call("s", server, "echo", answer)).text

    server, picture = resolved(**odd_server()), {"type": "audio", "data": "AAAA", "mimeType": "a/b"}
    assert await shown("17 found", structuredContent={"é": [17, 1]}) == '17 found\n{"é": [17, 1]}'
    assert await shown("Done", structuredContent={"rows": []}) == 'Done\n{"rows": []}'
    assert await shown(content=None, structuredContent=[1]) == "[1]"
    assert await shown('{ "a": 1 }', structuredContent={"a": 1}) == '{ "a": 1 }'
    assert await shown("a", "2", structuredContent={"result": ["a", 2]}) == "a\n2"
    assert "AAAA" not in await shown(picture, structuredContent={"content": [picture]})
    assert await shown({"type": "text"}, "a") == "[text left out: It is malformed]\na"
    assert await shown(content="plain") == "plain"


async def test_a_server_that_always_announces_a_change_holds_up_no_call(pool):
    server = resolved(**odd_server("restless"))
    await pool.list_tools("s", server)
    for name in ("echo", "grow", "echo"):
        assert (await pool.call("s", server, name, {})).text == f"ran {name}"
    assert [tools[-1].name for tools in pool.changes] == ["new3"]


@contextlib.asynccontextmanager
async def listening(transport, **env):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, SERVER, transport, str(port)]
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
        try:
            await until(psutil.Process(process.pid).net_connections)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


async def test_a_server_of_only_the_newer_protocol_works_and_its_changes_are_followed(pool):
    async with listening("streamable-http", ONLY_NEW_PROTOCOL="1") as address:
        server = resolved(url=f"{address}/mcp")
        assert (await pool.list_tools("s", server))[-1].name == "grow"
        assert not (await pool.call("s", server, "grow", {})).failed
        await until(lambda: pool.changes)
    assert pool.changes[0][-1].name == "grown"


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "mcp"), ("sse", "sse")])
async def test_either_http_transport_is_found_and_repeats_nothing(pool, tmp_path, transport, path):
    async with listening(transport, CALLS=str(log := tmp_path / "calls")) as address:
        for kind in ("sse", ""):
            server = resolved(url=f"{address}/{path}", type=kind)
            weather = await pool.call(kind, server, "get_weather", {"city": "Lima"})
            assert weather.text == "It is 17 degrees Celsius and foggy in Lima."
        died, later = [await pool.call("", server, "act", {"how": "die"}) for _ in range(2)]
    assert "not repeated" in died.text and "didn't run" in later.text
    assert f"{address.removeprefix('http://')} can't be reached" in later.text
    assert logged(log) == ["get_weather", "get_weather", "die"]


async def test_a_hung_server_and_its_child_end_when_the_app_is_killed(tmp_path):
    program = f"""
import asyncio
from tui.mcp.pool import ConnectionPool
from tui.mcp.variables import Resolved, Server
async def main(pool, server):
    for how in ("spawn", "hang"):
        print((await pool.call("s", server, "act", {{"how": how}})).text, flush=True)
asyncio.run(main(ConnectionPool(), Resolved(Server(**{official_server(tmp_path / "calls")!r}))))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as app:
        pids = [int(pid) for pid in (await asyncio.to_thread(app.stdout.readline)).split()]
        await until(lambda: "hang" in logged(tmp_path / "calls"))
        app.send_signal(signal.SIGKILL)
        await until(lambda: len(pids) == 2 and all(map(has_ended, pids)))
