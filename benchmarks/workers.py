"""The pair over two RPC workers on loopback, with and without added delay."""

import contextlib
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from benchmarks import common, speed
from benchmarks.common import Choices
from tui.bench import suite
from tui.config.settings import Load
from tui.engine.draft import DraftModel


def _forward(source: socket.socket, sink: socket.socket, delay: float) -> None:
    """Delay each byte without limiting the throughput."""
    waiting: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with contextlib.suppress(OSError):
            while (item := waiting.get())[1]:
                time.sleep(max(item[0] - time.monotonic(), 0))
                sink.sendall(item[1])
            sink.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            waiting.put((time.monotonic() + delay, data))
    waiting.put((0, b""))


def _relay(port: int, worker: int, round_trip: float) -> None:
    with socket.create_server(("127.0.0.1", port)) as server:
        while True:
            ends = server.accept()[0], socket.create_connection(("127.0.0.1", worker))
            for source, sink in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                arguments = (source, sink, round_trip / 2)
                threading.Thread(target=_forward, args=arguments, daemon=True).start()


@contextlib.contextmanager
def _listening(port: int, *command: str) -> Iterator[int]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            common.wait_for_port(port)
            yield port
        finally:
            process.kill()


def _worker(stack: contextlib.ExitStack, milliseconds: int) -> str:
    port = common.free_port()
    stack.enter_context(_listening(port, *common.COMMAND, "worker", "-p", str(port)))
    if milliseconds:
        worker, port = port, common.free_port()
        relay = (
            sys.executable,
            "-m",
            "benchmarks.workers",
            *map(str, (port, worker, milliseconds)),
        )
        stack.enter_context(_listening(port, *relay))
    return f"127.0.0.1:{port}"


def workers(choices: Choices) -> None:
    target, draft = common.model(choices.target), DraftModel(common.model(choices.draft))
    for milliseconds in (0, 5):
        with contextlib.ExitStack() as stack:
            load = Load(rpc=(_worker(stack, milliseconds), _worker(stack, milliseconds)))
            with common.running(target, load=load) as runner:
                where = runner.pairing.target.where
                done = speed.laps(runner, suite.built_in()[::2], [draft], choices)
        title = f"Two workers, {milliseconds} ms added a round trip, {where} (runs: {choices.runs})"
        speed.report(title, done, [draft])


if __name__ == "__main__":
    _relay(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]) / 1000)
