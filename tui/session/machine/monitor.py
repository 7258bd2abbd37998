"""Polls the machine's resources once a second."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import replace

from tui.engine.events import Notice
from tui.engine.registry import Registry
from tui.message.stats import Stats
from tui.monitor.watcher import Watcher
from tui.session.machine.speed_history import SpeedHistory
from tui.session.snapshot import Machine
from tui.session.tasks import FRAME_SECONDS, SessionTasks

_INTERVAL = 1.0
_SWAP_NOTICE_INTERVAL = 300
_SATURATED_CPU = 0.85  # of all cores' time


class MachineMonitor:
    def __init__(
        self,
        tasks: SessionTasks,
        registry: Registry,
        latest_stats: Callable[[], Stats | None],
    ) -> None:
        """`latest_stats` gives the stats of the latest reply that this process generated."""
        self.machine = Machine()
        self._tasks = tasks
        self._registry = registry
        self._latest_stats = latest_stats
        self._history = SpeedHistory()
        self._watcher: Watcher | None = None
        self._warned = -math.inf

    def start(self) -> None:
        registry = self._registry
        self._watcher = Watcher(
            lambda: registry.hardware.gpu_readings(registry.main.pairing.device_bytes),
            _INTERVAL,
        )
        asyncio.get_running_loop().call_later(FRAME_SECONDS, self._poll)

    def note_build_problem(self, problem: str | None) -> None:
        self.machine = replace(self.machine, build_problem=problem)

    def _poll(self) -> None:
        if self._watcher is None:
            return
        asyncio.get_running_loop().call_later(_INTERVAL, self._poll)
        readings = self._watcher.read()
        self._tasks.cpu_saturated = (readings.cpu or 0) > _SATURATED_CPU
        if readings.swapping and time.monotonic() > self._warned + _SWAP_NOTICE_INTERVAL:
            self._warned = time.monotonic()
            self._tasks.emit(
                Notice("The machine has begun to swap. A smaller model or context helps.")
            )
        pairing = self._registry.main.pairing
        target = pairing.target.key if pairing.target else None
        self._history.sample(self._latest_stats(), target, pairing.draft.key)
        devices, samples = self._registry.hardware.devices, tuple(self._history.samples)
        self.machine = replace(self.machine, readings=readings, devices=devices, samples=samples)
        self._tasks.next_frame()

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = None
