"""`draftdeck serve` as a client sees it, and its memory over a thousand requests."""

import contextlib
import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from benchmarks import common
from benchmarks.common import Choices
from tui.selftest import tiny

_CLIENTS, _REQUESTS, _BATCH = 20, 1000, 100
_LETTERS = {"first": b"abcdefghijklm", "second": b"nopqrstuvwxyz", "third": b"ABCDEFGHIJKLM"}
_ROOM_FOR_TWO = """
import os, pathlib
from tui import cli
from tui.engine.memory_budget import MemoryBudget

def beside(pairings, devices, memory):
    if len(pairings) < 2:
        with pathlib.Path(os.environ["DRAFTDECK_HOME"], "loads").open("a") as loads:
            loads.write(".")
    return MemoryBudget(devices, memory.free if len(pairings) < 2 else 0)

MemoryBudget.beside = beside
cli.main()
"""
_WITH_ROOM_FOR_TWO = (sys.executable, "-c", _ROOM_FOR_TWO)


@contextlib.contextmanager
def serving(
    home: Path,
    *flags: object,
    command: Sequence[str] = common.COMMAND,
    checkout: Path | None = None,
) -> Iterator[tuple[str, psutil.Process]]:
    port = common.free_port()
    command = [*command, "serve", "--port", str(port), *map(str, flags)]
    environment = os.environ | {"DRAFTDECK_HOME": str(home)}
    with subprocess.Popen(
        command, cwd=checkout, env=environment, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield common.wait_for_server(process, port), psutil.Process(process.pid)
        finally:
            process.kill()


def chunks(url: str, prompt: str, **more: object) -> Iterator[dict[str, Any]]:
    body = {"messages": [{"role": "user", "content": prompt}], "stream": True, **more}
    with common.direct.open(f"{url}/v1/chat/completions", json.dumps(body).encode()) as response:
        for line in response:
            if line.startswith(b"data: {"):
                yield json.loads(line.removeprefix(b"data: "))


def requests(choices: Choices) -> None:
    """Each has a prompt of its own. A fifth bring a new schema, and a fifth leave early.

    They name three models in turn, each of which writes only its own letters. Memory is made to
    seem short, so that no more than two stay loaded.
    """
    words = common.real_text(choices).split()

    def ask(number: int) -> None:
        rng = random.Random(number)
        prompt, name = " ".join(rng.choices(words, k=30)), rng.choice(list(_LETTERS))
        schema = {"type": "object", "required": [f"key {number}"]}
        wanted = {"type": "json_object", "schema": schema} if number % 5 == 0 else None
        with contextlib.closing(chunks(url, prompt, model=name, response_format=wanted)) as reply:
            if number % 5 == 1:
                next(reply)
                return
            got = list(reply)
        text = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in got)
        assert got[-1]["choices"][0]["finish_reason"] and {c["model"] for c in got} == {name}
        assert wanted or (text and set(text.encode()) <= set(_LETTERS[name])), (name, text)

    with common.scratch() as home, ThreadPoolExecutor(_CLIENTS) as clients:
        for name, letters in _LETTERS.items():
            tiny.write(home / "models" / f"{name}.gguf", quantized=True, spoken=letters)
        draft = tiny.write(home / "draft.gguf", quantized=True, noise=0.1)
        flags = ("-m", "first", "-md", draft, "-t", 1, "-n", 32, "--top-k", 3, "--models-by-name")
        with serving(home, *flags, command=_WITH_ROOM_FOR_TWO) as (url, process):
            rows = []
            for done in range(_BATCH, _REQUESTS + 1, _BATCH):
                list(clients.map(ask, range(done - _BATCH, done)))
                megabytes, loads = (
                    process.memory_info().rss / (1 << 20),
                    (home / "loads").stat().st_size,
                )
                rows.append(
                    (done, loads, f"{megabytes:.1f}", process.num_threads(), process.num_fds())
                )
    head = ("Requests", "loads", "resident MB", "threads", "descriptors")
    common.table("A thousand requests", head, rows)
