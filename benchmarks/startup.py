"""The wait for a first reply, and what loading costs on our kernels and on llama.cpp's."""

import os
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks import common
from benchmarks.common import Choices

_MB = 1 << 20
_QUESTION = "Why is the sky blue?"
_ONE_TOKEN = ("--chat-template", "{{ messages[-1].content }}", "-n", "8", "Hello")  # as the prompt


def _ask(home: Path, *arguments: str) -> tuple[float, int]:
    """Seconds from starting `ask` to its first output, and its resident memory by then."""
    command = (*common.COMMAND, "ask", "--temp", "0", *arguments)
    environment = os.environ | {"DRAFTDECK_HOME": str(home)}
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        if not process.stdout.read(1):
            raise SystemExit(f"This command failed: {' '.join(command)}")
        measured = time.perf_counter() - started, psutil.Process(process.pid).memory_info().rss
        process.communicate()
    return measured


def startup(choices: Choices) -> None:
    draft, rows = common.model(choices.draft).path, []
    for quantization in ("Q8_0", "Q4_K_M"):
        target = common.model(common.requantized(choices, quantization)).path
        found = defaultdict(list)
        for _ in range(choices.runs):
            with common.scratch() as home:
                for name in ("first", "later"):
                    found[name].append(
                        _ask(home, "-m", target, "-md", draft, "-n", "24", _QUESTION)
                    )
                for kernels in ("own", "stock"):
                    flags = ("-m", target, "--no-speculation", "--kernels", kernels)
                    found[kernels].append(_ask(home, *flags, *_ONE_TOKEN))
            common.progress(f"{quantization}: {[timings[-1] for timings in found.values()]}")
        seconds = [f"{statistics.median(s for s, _ in runs):.1f} s" for runs in found.values()]
        sizes = [statistics.median(size for _, size in found[name]) for name in ("own", "stock")]
        rows.append((quantization, *seconds, *(f"{size / _MB:.0f} MB" for size in sizes)))
    head = (
        "Target",
        "first ever token",
        "in a later run",
        "load",
        "on stock",
        "memory",
        "on stock",
    )
    common.table(f"Starting up (runs: {choices.runs})", head, rows)
