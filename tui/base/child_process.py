"""A child process for work that a bad file could hang or crash. Messages are JSON lines."""

import contextlib
import json
import logging
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from tui.base.errors import Cancelled, DeckError

_POLL_SECONDS = 0.05
_EXIT_SECONDS = 5
_TAIL_BYTES = 300
_CRASHES = (signal.SIGABRT, signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS, signal.SIGILL)
_TIME_LIMITS = (signal.SIGALRM, signal.SIGPROF)


class ChildFailed(DeckError):
    """The child gave no answer, for a reason that says nothing about the request."""


def python_environment() -> dict[str, str]:
    """The environment in which another Python process imports what this one does."""
    folders = (*filter(None, sys.path), str(Path(__file__).parents[2]))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(dict.fromkeys(folders))}


def tail(stderr: IO[Any], size: int = _TAIL_BYTES) -> str:
    """The end of a file that a process has written its errors to."""
    start = max(os.fstat(stderr.fileno()).st_size - size, 0)
    return os.pread(stderr.fileno(), size, start).decode(errors="replace")


def last_line(stderr: IO[Any]) -> str:
    return tail(stderr).strip().rpartition("\n")[2]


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
        self._stderr: IO[bytes] | None = None

    def start(self) -> subprocess.Popen[str]:
        if self._process is None or self._process.poll() is not None:
            self.close()
            with contextlib.suppress(OSError):  # it also works with a full disk
                self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr or subprocess.DEVNULL,
                text=True,
                env={**python_environment(), **self._variables},
                # Keeps Ctrl+C from reaching the child, which exits when its stdin closes.
                start_new_session=True,
            )
        return self._process

    def request(self, message: Mapping[str, Any], cancelled: threading.Event | None = None) -> Any:
        """The child's answer, or None if it crashed or reached a limit. Raises `ChildFailed`."""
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
        if line.endswith("\n"):
            reason = f"it printed {line.strip()[:_TAIL_BYTES]}"
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            reason = last_line(self._stderr) if self._stderr else ""
        self.close()
        status = process.returncode
        self.crashed = -status in _CRASHES
        logging.getLogger("draftdeck").warning("%s ended with %d: %s", process.args, status, reason)
        if self.crashed or -status in _TIME_LIMITS or reason.startswith("MemoryError"):
            return None
        ending = f"it got signal {-status}" if status < 0 else f"it exited with status {status}"
        raise ChildFailed(f"A child process failed: {reason or ending}.")

    def close(self) -> None:
        if self._process is not None:
            with contextlib.suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None
        if self._stderr is not None:
            self._stderr.close()
            self._stderr = None
