"""Runs an MCP server, and ends it with all its children when draftdeck ends, even by SIGKILL.

Usage: supervisor.py PARENT_PID COMMAND [ARGUMENT]... It must lead a process group of its own.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

_POLL_SECONDS, _GRACE_SECONDS = 0.25, 1.0
# This process may get draftdeck's library path. The server's own is then in the second variable.
LIBRARY_PATH, SERVER_LIBRARY_PATH = "LD_LIBRARY_PATH", "DRAFTDECK_SERVER_LIBRARY_PATH"


def main(parent: int, command: list[str]) -> None:
    if SERVER_LIBRARY_PATH in os.environ:
        del os.environ[LIBRARY_PATH]
        if own := os.environ.pop(SERVER_LIBRARY_PATH):
            os.environ[LIBRARY_PATH] = own
    server = subprocess.Popen(command)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.closerange(0, 2)  # so that each side sees the other's end of the pipes close
    while os.getppid() == parent and server.poll() is None:
        time.sleep(_POLL_SECONDS)
    os.killpg(os.getpid(), signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        server.wait(_GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
