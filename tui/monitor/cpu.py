"""How many CPU cores this process can use."""

import contextlib
import functools
import os
import subprocess
import sys
from pathlib import Path

import psutil

from tui.monitor.cgroup import Cgroup


def usable_cores(cgroup: Cgroup | None = None) -> float:
    """The least of the CPU affinity and the cgroup quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, (cgroup or Cgroup()).cpu_quota() or cores)


def _parse_cpu_list(text: str) -> list[int]:
    """Parse the kernel's notation for a set of CPUs, such as 0-7,16."""
    spans = [[int(end) for end in span.split("-")] for span in text.split(",")]
    return [cpu for span in spans for cpu in range(span[0], span[-1] + 1)]


@functools.cache
def performance_cores(root: Path = Path("/")) -> int | None:
    """The number of performance cores on a hybrid CPU, or None on any other.

    Efficiency cores are left out because all of ggml's threads wait for the slowest.
    """
    with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            return int(
                subprocess.check_output(["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"])
            )
        fast = _parse_cpu_list((root / "sys/devices/cpu_core/cpus").read_text())
        cpus = root / "sys/devices/system/cpu"
        return len({(cpus / f"cpu{n}/topology/thread_siblings").read_text() for n in fast})
    return None


def has_avx2() -> bool:
    with contextlib.suppress(OSError):
        return "avx2" in Path("/proc/cpuinfo").read_text().split()
    return False


def default_threads(cgroup: Cgroup | None = None) -> int:
    """At most one thread for each usable physical core.

    ggml's threads spin while they wait for each other, so one too many costs more than one too few.
    """
    cores = usable_cores(cgroup)
    return max(1, int(min(cores, performance_cores() or psutil.cpu_count(logical=False) or cores)))
