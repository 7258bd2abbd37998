"""Running all the checks on this machine."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tui.base.errors import explain
from tui.config.settings import LoadSettings
from tui.selftest import paths, sizes
from tui.selftest.rig import Rig


class Result(NamedTuple):
    name: str
    passed: bool
    remark: str
    seconds: float


def run_checks(load: LoadSettings, starting: Callable[[str], None]) -> Iterator[Result]:
    """`starting` gets each check's name first, in case llama.cpp ends the process during it."""
    with (
        tempfile.TemporaryDirectory(prefix="draftdeck-") as folder,
        Rig.open(Path(folder), load) as rig,
    ):
        for name, check in (*paths.checks(rig.has_gpu), *sizes.checks()):
            starting(name)
            started = time.perf_counter()
            try:
                passed, remark = True, check(rig)
            except Exception as error:
                passed, remark = False, explain(error)
            yield Result(name, passed, remark, round(time.perf_counter() - started, 1))
