"""The longest pause in a running stream, while the server does slow work for another client."""

import contextlib
import json
import statistics
import threading
import time
import urllib.error
from collections.abc import Callable
from pathlib import Path

from benchmarks import common, serving
from benchmarks.common import Choices

_MESSAGES = 2000
_NEVER_ENDING = {"logit_bias": {"2": -100}, "max_tokens": 4000}


def _post(url: str, **body: object) -> None:
    with contextlib.suppress(urllib.error.HTTPError):  # a history that is too long is rendered too
        common.direct.open(f"{url}/v1/chat/completions", json.dumps(body).encode()).read()


def _longest_gap(url: str, other: Callable[[], object]) -> tuple[float, float]:
    """And how long the other work took."""
    busy, longest = threading.Thread(target=other), 0.0
    stream = serving.chunks(url, "Write a very long story.", **_NEVER_ENDING)
    with contextlib.closing(stream):
        for _ in zip(range(10), stream, strict=False):
            pass
        started = last = time.perf_counter()
        busy.start()
        for _ in stream:
            longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
            if not busy.is_alive():
                break
    busy.join()
    return longest, last - started


def gaps(choices: Choices) -> None:
    """The draft is the model that streams, and the target is the one that loads by name."""
    streaming, large = common.model(choices.draft).path, Path(common.model(choices.target).path)
    turns = [
        {"role": ("user", "assistant")[n % 2], "content": f"{n}"} for n in range(_MESSAGES + 1)
    ]
    hello = [{"role": "user", "content": "Name three rivers in Europe."}]
    cases = {
        "nothing": lambda url: time.sleep(1),
        f"{large.name} loads by name and answers": lambda url: _post(
            url, model="large", messages=hello, max_tokens=4
        ),
        f"a history of {_MESSAGES} messages": lambda url: _post(url, messages=turns, max_tokens=1),
    }
    found: dict[tuple[str, Path | None], list[tuple[float, float]]] = {}
    for _ in range(choices.runs):
        for checkout in dict.fromkeys((None, choices.earlier)):
            with common.scratch() as home:
                (home / "models").mkdir()
                (home / "models/large.gguf").symlink_to(large)
                flags = ("-m", streaming, "-c", 4096, "--models-by-name")
                with serving.serving(home, *flags, checkout=checkout) as (url, _):
                    for name, work in cases.items():
                        gap = _longest_gap(url, lambda url=url, work=work: work(url))
                        found.setdefault((name, checkout), []).append(gap)
    rows = [
        (
            name,
            checkout or "this",
            *(f"{statistics.median(c):.2f} s" for c in zip(*runs, strict=True)),
        )
        for (name, checkout), runs in found.items()
    ]
    common.table("A stream's longest gap", ("Meanwhile", "Checkout", "Gap", "That took"), rows)
