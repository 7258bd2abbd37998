"""A tiny model that calls tools by a script, and MCP servers for it."""

import json
import sys
from pathlib import Path

from tests.support.tool_templates import JSON_IN_TAGS
from tui.mcp.declarations import Server
from tui.mcp.variables import resolve
from tui.selftest import tiny

SERVER = str(Path(__file__).with_name("mcp_server.py"))
ODD_SERVER = str(Path(__file__).with_name("odd_mcp_server.py"))
_TAGS = ("<tool_call>", "</tool_call>", "<think>", "</think>")

# It starts fifty times sooner than the official server. Its one tool logs its argument.
QUICK_SERVER = """
import json, sys
schema = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}
for line in sys.stdin:
    request = json.loads(line)
    params, method = request.get("params", {}), request["method"]
    answer = {"error": {"code": -32601, "message": "no such method"}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "quick", "version": "1"}}
        answer = {"result": {"protocolVersion": params["protocolVersion"], **about}}
    elif method == "tools/list":
        answer = {"result": {"tools": [{"name": "note", "inputSchema": schema}]}}
    elif method == "tools/call":
        with open(sys.argv[1], "a") as log:
            print(params["arguments"]["word"], file=log)
        answer = {"result": {"content": [{"type": "text", "text": "noted"}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def write_agent(path, kind="dense"):
    tokens = tiny.vocabulary(_TAGS)
    types = [*tiny.tokenizer(tokens)["tokenizer.ggml.token_type"][: -len(_TAGS)], 4, 4, 4, 4]
    model = {"tokens": tokens, "metadata": {"tokenizer.ggml.token_type": types}}
    return tiny.write(path, kind, template=JSON_IN_TAGS, context=8192, quantized=True, **model)


def call(name, **arguments):
    written = json.dumps({"name": name, "arguments": arguments}, separators=(",", ":"))
    return f"<tool_call>\n{written}\n</tool_call>"


def quick_server(log):
    return {"command": sys.executable, "args": ["-IS", "-c", QUICK_SERVER, str(log)]}


def official_server(log, **more):
    return {"command": sys.executable, "args": [SERVER], "env": {"CALLS": str(log)}, **more}


def resolved(*args, **fields):
    return resolve(Server(*args, **fields), {})


def odd_server(*oddities, **more):
    return {"command": sys.executable, "args": ["-IS", ODD_SERVER, *oddities], **more}


def declare(home, **servers):
    home.paths.mcp.write_text(json.dumps({"mcpServers": servers}))


def logged(log):
    return log.read_text().splitlines() if log.exists() else []
