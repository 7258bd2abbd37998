"""A child process for work that a bad file could hang or crash. Messages are JSON lines."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from tui.base.errors import Cancelled

_POLL_SECONDS = 0.05
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS, signal.SIGILL)


class ChildProcess:
    """Starts on first use, and restarts if it has exited."""

    def __init__(
        self, arguments: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> None:
        """`arguments` go to the Python interpreter, and `variables` to its environment."""
        self._command = [sys.executable, "-P", *arguments]
        self._variables = variables or {}
        self.crashed = False  # whether the latest unanswered request ended in a crash
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> subprocess.Popen[str]:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env={**os.environ, **self._variables},
                # Keeps Ctrl+C from reaching the child, which exits when its stdin closes.
                start_new_session=True,
            )
        return self._process

    def request(self, message: Mapping[str, Any], cancelled: threading.Event | None = None) -> Any:
        """The child's answer, or None if it exited without answering."""
        process, line = self.start(), ""
        if process.stdin and process.stdout:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(json.dumps(message) + "\n")
                process.stdin.flush()
                while cancelled and not select.select([process.stdout], [], [], _POLL_SECONDS)[0]:
                    if cancelled.is_set():
                        self.close()
                        raise Cancelled
                line = process.stdout.readline()
        with contextlib.suppress(ValueError):
            return json.loads(line)
        self.close()
        self.crashed = -process.returncode in _CRASHES
        return None

    def close(self) -> None:
        if self._process is not None:
            with contextlib.suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None
