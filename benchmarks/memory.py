"""The memory estimate against real use, and the whole app's memory over 100 turns."""

import multiprocessing
import time

import psutil

from benchmarks import common
from benchmarks.common import Choices
from tests.support.terminal import Terminal
from tui.library.memory import ContextParams, estimate
from tui.store.chats import Chats

_MB = 1 << 20


def _measured(name: str, n_ctx: int) -> int:
    """Growth of the resident set from loading the model and running a full batch."""
    from pathlib import Path

    from tui.native.model import NativeModel
    from tui.native.weights import Options

    before = psutil.Process().memory_info().rss
    model = NativeModel(Path(name), Options(n_ctx, 2, mmap=False, own_kernels=True))
    model.decode(list(range(100, 100 + model.batch)), 0, 32)
    return int(psutil.Process().memory_info().rss - before)


def _estimates() -> None:
    rows = []
    for size in ("135M", "360M", "1.7B"):
        model = common.model(common.smol(size))
        for n_ctx in (2048, 8192):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                used = pool.apply(_measured, (model.path, n_ctx))
            guess = estimate(model, ContextParams(n_ctx)).total
            rows.append((model.label, n_ctx, guess // _MB, used // _MB, f"{guess / used - 1:+.1%}"))
            common.progress(f"{model.label} at {n_ctx}")
    common.table("Memory estimate", ("Model", "context", "estimate MB", "used MB", "error"), rows)


def memory(choices: Choices) -> None:
    _estimates()
    pair = [common.model(name) for name in (choices.target, choices.draft)]
    sizes = [estimate(model, ContextParams(8192)) for model in pair]
    needed, rows = sum(size.weights + size.kv_cache for size in sizes), []
    flags = ("-m", pair[0].path, "-md", pair[1].path, "-n", "4", "-t", "1")
    with (
        common.scratch() as home,
        Terminal(*common.COMMAND, *flags, env={"DRAFTDECK_HOME": str(home)}) as app,
    ):
        app.wait_for(f"draft: {pair[1].label}", 300)
        process, chats = app.app, Chats(home / "chats.db")
        for turn in range(1, 101):
            app.send(f"{turn}?\r")
            while not (stored := chats.summaries()) or stored[0].messages < 2 * turn:
                app.drain(0.1)
            if turn in (1, 10, 50, 100):
                time.sleep(1)
                used = sum(p.memory_info().rss for p in (process, *process.children()))
                rows.append((turn, used // _MB, (used - needed) // _MB))
            if turn % 10 == 0:
                common.progress(f"turn {turn}")
    common.table("The app's memory", ("Turn", "resident MB", "over weights and caches"), rows)
