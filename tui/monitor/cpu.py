"""How many cores are ours."""

import os

import psutil

from tui.monitor.cgroup import Cgroup


def usable_cores(cgroup: Cgroup | None = None) -> float:
    """The least of the CPU affinity and the cgroup quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, (cgroup or Cgroup()).cpu_quota() or cores)


def default_threads(cgroup: Cgroup | None = None) -> int:
    """Threads spin while they wait for each other, so one too many is worse than one too few."""
    cores = usable_cores(cgroup)
    return max(1, int(min(cores, psutil.cpu_count(logical=False) or cores)))
