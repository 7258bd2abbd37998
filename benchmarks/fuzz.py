"""Fuzzing each of our readers, side by side. A crash or a hang ends the run with its seed."""

import functools
import multiprocessing
import resource
import signal
import time

from benchmarks import common
from benchmarks.common import Choices
from tests.support.fuzz import READERS, attempts

_HANG_SECONDS, _MEMORY_BYTES = 10, 2 << 30


def _hang(*_: object) -> None:
    raise TimeoutError("a reader hangs")


def _fuzz(seed: int, minutes: float, reader: str) -> tuple[str, int, str]:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    signal.signal(signal.SIGALRM, _hang)
    end, count, slowest = time.monotonic() + 60 * minutes, 0, 0.0
    with common.scratch() as folder:
        mutants = attempts(reader, folder, seed)
        while (started := time.monotonic()) < end:
            signal.alarm(_HANG_SECONDS)
            next(mutants)
            count, slowest = count + 1, max(slowest, time.monotonic() - started)
    signal.alarm(0)
    return reader, count, f"{slowest:.2f}"


def fuzz(choices: Choices) -> None:
    seed = int(time.time())
    common.progress(f"seed {seed}")
    with multiprocessing.get_context("spawn").Pool(len(READERS)) as pool:
        rows = sorted(pool.imap_unordered(functools.partial(_fuzz, seed, choices.minutes), READERS))
    common.table(
        f"Fuzzing, {choices.minutes:g} minutes each", ("Reader", "files", "slowest s"), rows
    )
