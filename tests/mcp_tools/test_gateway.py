"""Whatever goes wrong after a call has left, the model is told that it may have taken effect."""

import contextlib
import json
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import ThreadingUnixStreamServer

import pytest

from tests.support.tool_users import resolved
from tui.base.errors import DeckError
from tui.mcp.pool import ConnectionPool

JSON = "application/json"


def error(code):
    return json.dumps({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": "no"}})


class Gateway(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, kind="text/plain", body=""):
        self.send_response(status)
        for header in (("Content-Type", kind), ("Mcp-Session-Id", self.server.session)):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        self.answer(405)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.methods.append(method := request["method"])
        if self.headers.get("Mcp-Session-Id", self.server.session) != self.server.session:
            self.answer(*self.server.failure)
        elif "key=" in self.path:
            self.answer(401)
        elif method == "tools/call" and self.server.session != "1":
            result = {"content": [{"type": "text", "text": "paid"}]}
            self.answer(
                200, JSON, json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})
            )
        elif method == "tools/call":
            self.answer(*self.server.failure)
        elif method == "initialize":
            result = {
                "protocolVersion": request["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "s", "version": "1"},
            }
            body = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})
            self.answer(200, JSON, body)
        else:
            self.answer(*((200, JSON, error(-32601)) if "id" in request else (202,)))


@pytest.fixture
def gateway():
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server,
        contextlib.closing(ConnectionPool()) as server.pool,
    ):
        server.methods, server.url = [], f"http://127.0.0.1:{server.server_port}/mcp"
        server.session = "1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "failure",
    [
        *((status,) for status in (502, 504, 500, 429, 404, 202)),
        *((200, JSON, body) for body in ("{", error(-32603), error(-32602))),
        (200, "text/html", "<html>"),
        (200, "text/event-stream", ""),
    ],
)
async def test_a_call_whose_answer_is_lost_may_have_taken_effect(gateway, failure):
    gateway.failure = failure
    outcome = await gateway.pool.call("s", resolved(url=gateway.url), "pay", {})
    assert outcome.failed and outcome.text.startswith("The call may have taken effect")
    assert gateway.methods.count("tools/call") == 1


async def test_a_forgotten_session_is_replaced_for_the_next_call(gateway):
    gateway.failure = (404,)
    for _ in range(2):
        await gateway.pool.call("s", resolved(url=gateway.url), "pay", {})
    assert gateway.methods.count("initialize") == 2


@pytest.mark.parametrize("refusal", [(404,), (400,), (400, JSON, error(-32000))])
async def test_a_session_that_is_forgotten_between_calls_costs_none(gateway, refusal):
    gateway.failure = refusal
    for gateway.session in "aab":
        assert (await gateway.pool.call("s", resolved(url=gateway.url), "pay", {})).text == "paid"
    assert (gateway.methods.count("initialize"), gateway.methods.count("tools/call")) == (2, 3)


async def test_a_failure_names_its_cause_and_quotes_no_key(gateway):
    for fields, reason in (
        ({"url": f"{gateway.url}?key=secret", "type": "sse"}, "status 405"),
        ({"url": f"{gateway.url}?key=secret"}, "status 401. It may need a key"),
        ({"url": gateway.url, "headers": {"Authorization": "secret\n"}}, "headers"),
        ({"url": gateway.url.replace("http", "ftp")}, "ftp"),
    ):
        with pytest.raises(DeckError, match=reason) as failure:
            await gateway.pool.list_tools(reason, resolved(**fields))
        assert "secret" not in str(failure.value)


async def test_a_server_on_a_unix_socket(gateway):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        ThreadingUnixStreamServer(f"{short}/s", Gateway) as server,
    ):
        server.methods, server.session = [], "a"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        outcome = await gateway.pool.call("s", resolved(url=f"unix://{short}/s#/mcp"), "pay", {})
        server.shutdown()
    assert outcome.text == "paid"
