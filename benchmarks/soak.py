"""A thousand random actions on real models, watching for leaks."""

import contextlib
import random

import psutil

from benchmarks import common
from benchmarks.common import Choices
from tests.support.runs import Exercise
from tui.runner.home import Home
from tui.runner.runner import Runner
from tui.settings import OFF, Load, Speculation
from tui.store.paths import Paths


def soak(choices: Choices) -> None:
    large, small = (common.model(common.smol("135M", kind)) for kind in ("Q8_0", "Q4_0"))
    process, load, rows = psutil.Process(), Load(ctx_size=256, threads=1), []
    with common.scratch() as folder:
        home = Home(Paths(folder, folder, folder))
        with contextlib.closing(Runner(home, lambda event: None)) as runner:
            run = Exercise(
                home, runner, [large, small], [small], load, Speculation(), random.Random(0), 8
            )
            for count in range(1, 1001):
                run.step()
                if count in (100, 250, 500, 750, 1000):
                    runner.load(
                        large, OFF, load, Speculation()
                    ).result()  # the same state each time
                    megabytes = process.memory_info().rss >> 20
                    rows.append((count, megabytes, process.num_threads(), process.num_fds()))
                if count % 10 == 0:
                    common.progress(f"{count} actions")
            run.conversation.close()
    common.table("Soak", ("Actions", "resident MB", "threads", "descriptors"), rows)
