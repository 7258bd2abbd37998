"""A child process for work that a bad file could hang or crash. It talks in lines of JSON."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS, signal.SIGILL)


class ChildProcess:
    """It is started when it is needed, and again after it has ended."""

    def __init__(
        self, arguments: Sequence[str], variables: Mapping[str, str] | None = None
    ) -> None:
        """`arguments` are Python's, and `variables` are added to its environment."""
        self._command = [sys.executable, "-P", *arguments]
        self._variables = variables or {}
        self.crashed = False  # the last time that it gave no answer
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
                start_new_session=True,  # Ctrl+C is for us. It ends when its input closes.
            )
        return self._process

    def ask(self, request: Mapping[str, Any]) -> Any:
        """Its answer, or None if it ended without one."""
        process, line = self.start(), ""
        if process.stdin and process.stdout:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(json.dumps(request) + "\n")
                process.stdin.flush()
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
