"""NVIDIA cards, through NVML."""

import functools
import os
from collections.abc import Callable
from typing import Any

import pynvml

from tui.monitor.readings import Gpu


@functools.cache
def _available() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def _query(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None


def read_gpus() -> list[Gpu]:
    count = _query(pynvml.nvmlDeviceGetCount) if _available() else 0
    return [_read(index) for index in range(count or 0)]


def _read(index: int) -> Gpu:
    handle = _query(pynvml.nvmlDeviceGetHandleByIndex, index)
    if handle is None:
        return Gpu(f"GPU {index}", "nvidia")
    memory = _query(pynvml.nvmlDeviceGetMemoryInfo, handle)
    rates = _query(pynvml.nvmlDeviceGetUtilizationRates, handle)
    draw = _query(pynvml.nvmlDeviceGetPowerUsage, handle)
    limit = _query(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    processes = _query(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()
    # In a container NVML reports the host's process ids, so a missing pid means unknown, not zero.
    ours = next((p.usedGpuMemory for p in processes if p.pid == os.getpid()), None)
    return Gpu(
        _query(pynvml.nvmlDeviceGetName, handle) or f"GPU {index}",
        "nvidia",
        used=None if memory is None else memory.used,
        total=None if memory is None else memory.total,
        process_used=ours,
        load=None if rates is None else rates.gpu,
        celsius=_query(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
        watts=None if draw is None else draw / 1000,
        watt_limit=None if limit is None else limit / 1000,
    )
