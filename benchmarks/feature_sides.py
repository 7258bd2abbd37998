"""Starting and timing one side of the table of features: draftdeck, or llama-server."""

import contextlib
import http.client
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import common
from benchmarks.common import Choices
from tui.monitor.cpu import default_threads

OURS, PEER = "draftdeck", "llama-server"
CONTEXT = 8192

Timer = Callable[[int, int], float]  # seconds for an input of this size, made from this seed


class Client:
    """It keeps its connection, as the official clients do."""

    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def is_ready(self) -> bool:
        try:
            self._connection.request("GET", "/health")
            response = self._connection.getresponse()
            return bool(response.read()) and response.status == 200
        except ConnectionError:
            return False
        finally:
            self._connection.close()

    def post(self, path: str, body: object) -> float:
        """Seconds until the whole answer has come."""
        data, started = json.dumps(body).encode(), time.perf_counter()
        try:
            return self._exchange(path, data) - started
        except ConnectionError:  # the server has closed an idle connection
            self._connection.close()
            started = time.perf_counter()
            return self._exchange(path, data) - started

    def _exchange(self, path: str, data: bytes) -> float:
        self._connection.request("POST", path, data, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise SystemExit(f"{path} failed: {answer[:300]!r}")
        return time.perf_counter()


class Sides:
    """One side's programs and its home, which last as long as `stack`."""

    def __init__(
        self, stack: contextlib.ExitStack, choices: Choices, is_peer: bool, checkout: Path | None
    ) -> None:
        self.stack, self.choices, self.is_peer = stack, choices, is_peer
        self.home = stack.enter_context(common.scratch())
        self._checkout = checkout

    def _start(self, *command: object, **variables: str) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            list(map(str, command)),
            cwd=self._checkout,
            env=os.environ | {"DRAFTDECK_HOME": str(self.home)} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def command(self, *arguments: object, **variables: str) -> float:
        """Seconds from starting a command of draftdeck's to its first output."""
        started = time.perf_counter()
        with self._start(*common.COMMAND, *arguments, **variables) as process:
            process.stdout.read(1)
            seconds = time.perf_counter() - started
            process.communicate()
        if process.returncode:
            raise SystemExit(f"This command failed: {str(process.args)[:300]}")
        return seconds

    @contextlib.contextmanager
    def serving(self, model: str, *peer_flags: object) -> Iterator[Client]:
        port = common.free_port()
        peer = (self.choices.server, "-lm", "none", "-np", 1, "--log-disable", *peer_flags)
        program = peer if self.is_peer else (*common.COMMAND, "serve")
        flags = ("-m", model, "--port", port, "-t", default_threads(), "-c", CONTEXT)
        with self._start(*program, "--host", "127.0.0.1", *flags) as process:
            try:
                client = Client(port)
                while not client.is_ready():
                    if process.poll() is not None:
                        raise SystemExit(f"This command failed: {process.args}")
                    time.sleep(0.01)
                yield client
            finally:
                process.kill()

    def server(self, model: str, *peer_flags: object) -> Client:
        return self.stack.enter_context(self.serving(model, *peer_flags))
