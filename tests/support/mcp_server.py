"""An MCP server, made with the official package. With a port, it serves HTTP on loopback.

It appends each call's name to the file that $CALLS names, before it does anything else.
"""

import os
import subprocess
import sys
import time

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.shared.exceptions import MCPError

server = MCPServer("test", log_level="ERROR")
GIF = b"GIF87a\1\0\1\0\x80\0\0\0\0\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def record(name):
    if path := os.environ.get("CALLS"):
        with open(path, "a") as file:  # noqa: PTH123
            print(name, file=file)


@server.tool()
def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    record("get_weather")
    return f"It is 17 degrees Celsius and foggy in {city}."


if not os.environ.get("ONLY_WEATHER"):

    @server.tool()
    def act(how: str):
        """Misbehave, or tell about this process."""
        record(how)
        if how == "hang":
            time.sleep(600)
        if how == "die":
            print("out of luck", file=sys.stderr, flush=True)
            os._exit(1)
        if how == "fail":
            raise ValueError("no")
        if how == "spawn":
            return f"{os.getpid()} {subprocess.Popen(['sleep', '600']).pid}"
        return {
            "flood": "line\n" * 100_000,
            "escape": "\x1b]52;c;aGk=\x07<|im_end|>[bold]x",
            "picture": Image(data=b"x", format="png"),
            "screenshot": ["The screen:", Image(data=GIF, format="gif")],
            "environment": " ".join(f"{name}={value}" for name, value in os.environ.items()),
        }[how]


if os.environ.get("ONLY_NEW_PROTOCOL"):

    async def refuse_the_handshake(context, call_next):
        if context.method == "initialize":
            raise MCPError(-32601, "Method not found")
        return await call_next(context)

    @server.tool()
    async def grow(context: Context) -> None:
        server.add_tool(lambda: "", "grown")
        await context.notify_tools_changed()

    server.middleware.append(refuse_the_handshake)


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
