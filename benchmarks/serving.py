"""`draftdeck serve` as a client sees it, and its memory over a thousand requests."""

import contextlib
import json
import os
import random
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from benchmarks import common
from benchmarks.common import Choices
from tests.support import tiny

_CLIENTS, _REQUESTS, _BATCH = 20, 1000, 100


@contextlib.contextmanager
def serving(home: Path, *flags: object) -> Iterator[tuple[str, psutil.Process]]:
    port = common.free_port()
    command = [*common.COMMAND, "serve", "--port", str(port), *map(str, flags)]
    environment = os.environ | {"DRAFTDECK_HOME": str(home)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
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
    """Each has a prompt of its own. A fifth bring a new schema, and a fifth leave early."""
    words = common.real_text(choices).split()

    def ask(number: int) -> None:
        prompt = " ".join(random.Random(number).choices(words, k=30))
        schema = {"type": "object", "required": [f"key {number}"]}
        wanted = {"type": "json_object", "schema": schema} if number % 5 == 0 else None
        with contextlib.closing(chunks(url, prompt, response_format=wanted)) as reply:
            if number % 5 == 1:
                next(reply)
            else:
                assert list(reply)[-1]["choices"][0]["finish_reason"]

    with common.scratch() as home, ThreadPoolExecutor(_CLIENTS) as clients:
        target = tiny.write(home / "target.gguf", quantized=True)
        draft = tiny.write(home / "draft.gguf", quantized=True, noise=0.1)
        with serving(home, "-m", target, "-md", draft, "-t", 1, "-n", 32) as (url, process):
            rows = []
            for done in range(_BATCH, _REQUESTS + 1, _BATCH):
                list(clients.map(ask, range(done - _BATCH, done)))
                megabytes = process.memory_info().rss / (1 << 20)
                rows.append((done, f"{megabytes:.1f}", process.num_threads(), process.num_fds()))
    common.table("A thousand requests", ("Requests", "resident MB", "threads", "descriptors"), rows)
