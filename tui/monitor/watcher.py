"""Polling the sensors on background threads, so that they never block the UI or the engine."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import psutil

from tui.monitor import amd
from tui.monitor.cgroup import Cgroup
from tui.monitor.memory import SwapWatch, read_memory
from tui.monitor.readings import Gpu, Readings

_log = logging.getLogger("draftdeck.monitor")
_MAX_AGE = 3  # after this many intervals, a hung sensor counts as unavailable


def vendor_gpus() -> list[Gpu]:
    from tui.monitor import nvidia  # slow to import

    return nvidia.read_gpus() + amd.read_gpus()


class _Sensor:
    """Polls one sensor on its own thread, so that a hung driver blocks nothing else."""

    def __init__(self, read: Callable[[], Any], stop: threading.Event, interval: float) -> None:
        self.last: Any = None
        self._age = 0
        self._read, self._stop, self._interval = read, stop, interval
        threading.Thread(target=self._run, name="sensor", daemon=True).start()

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                self.last, self._age = self._read(), 0
            except Exception:
                _log.debug("a sensor failed", exc_info=True)
                self._age = _MAX_AGE
            self._stop.wait(self._interval)

    def fresh(self) -> Any:
        self._age += 1
        return self.last if self._age <= _MAX_AGE else None


class Watcher:
    """The latest sensor readings. Call `read` about once per interval; it never blocks."""

    def __init__(self, gpus: Callable[[], Sequence[Gpu]], interval: float) -> None:
        self._stop = threading.Event()
        self._swap = SwapWatch()
        cgroup = Cgroup()
        self._host = _Sensor(
            lambda: (read_memory(cgroup, with_swap=True), psutil.cpu_percent() / 100),
            self._stop,
            interval,
        )
        self._gpus = _Sensor(gpus, self._stop, interval)

    def read(self) -> Readings:
        memory, cpu = self._host.fresh() or (None, None)
        gpus = self._gpus.fresh()
        if gpus is None:
            gpus = [
                replace(Gpu(g.name, g.vendor), unified=g.unified) for g in self._gpus.last or ()
            ]
        return Readings(memory, cpu, tuple(gpus), self._swap.growing(memory))

    def close(self) -> None:
        self._stop.set()
