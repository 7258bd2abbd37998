"""An MCP server as people write them by hand. Its arguments name its oddities.

Its tool `echo` answers with the result that it is given, and `grow` adds a tool.
"""

import json
import os
import sys

oddities = sys.argv[1:]
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "grow", "key")]
tools += json.loads(os.environ.get("TOOLS", "[]"))
CHANGED = {"method": "notifications/tools/list_changed"}


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(method, params):
    if method == "initialize":
        able = {} if "no-tools" in oddities else {"tools": {"listChanged": True}}
        about = {"capabilities": able, "serverInfo": {"name": "odd", "version": "1"}}
        return {"protocolVersion": "2024-11-05", **about}
    if method == "tools/list" and "no-tools" not in oddities:
        if "restless" in oddities:
            send(CHANGED)
        return {"tools": tools}
    if method != "tools/call":
        return None
    if params["name"] == "grow":
        tools.append({"name": f"new{len(tools)}", "inputSchema": {"type": "object"}})
        send(CHANGED)
    said = os.environ.get("KEY", "") if params["name"] == "key" else f"ran {params['name']}"
    return params["arguments"].get("result", {"content": [{"type": "text", "text": said}]})


print("Listening on stdio", flush=True)
for number, line in enumerate(sys.stdin):
    request = json.loads(line)
    if number == 0 and request["method"] != "initialize":
        sys.exit("expected initialize")
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        error = {"error": {"code": -32601, "message": "no such method"}}
        send({"id": request["id"], **(error if result is None else {"result": result})})
