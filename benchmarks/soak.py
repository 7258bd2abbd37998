"""A thousand random actions on real models, watching for leaks."""

import asyncio
import ctypes
import gc
import random
from pathlib import Path

import psutil

from benchmarks import common
from benchmarks.common import Choices
from tests.support.exercise import Exercise
from tui.engine.draft import OFF
from tui.store.paths import Paths

_FLAGS = {"load": {"ctx_size": 256}, "sampling": {"max_tokens": 8}}


def _malloc_in_use() -> int:
    """By glibc's count. Unlike the resident set, it leaves out what is free and not returned."""

    class Counts(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Counts
    fields = mallinfo2().fields
    return int(fields[4] + fields[7])  # in mappings of their own, and in the arenas


async def _soak(folder: Path) -> list[tuple[int, ...]]:
    large, small = (common.model(common.smol("135M", kind)) for kind in ("Q8_0", "Q4_0"))
    paths, process, rows = Paths(folder, folder / "data", folder), psutil.Process(), []
    run = Exercise(paths, [large, small], [small], _FLAGS, random.Random(0))
    await run.start()
    for count in range(1, 1001):
        await run.step()
        if count in (100, 250, 500, 750, 1000):  # in the same state each time
            await run.session.target_switcher.unload()
            await run.session.target_switcher.choose(large, OFF)
            await run.user.rest()
            gc.collect()
            megabytes = process.memory_info().rss >> 20
            in_use, objects = _malloc_in_use() >> 20, len(gc.get_objects())
            rows.append(
                (count, megabytes, in_use, objects, process.num_threads(), process.num_fds())
            )
        if count % 10 == 0:
            common.progress(f"{count} actions")
    run.session.close()
    return rows


def soak(choices: Choices) -> None:
    with common.scratch() as folder:
        rows = asyncio.run(_soak(folder))
    common.table(
        "Soak",
        ("Actions", "resident MB", "allocated MB", "Python objects", "threads", "descriptors"),
        rows,
    )
