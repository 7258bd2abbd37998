"""RAM and swap, within the container's limit where there is one."""

import psutil

from tui.monitor.cgroup import Cgroup
from tui.monitor.readings import Memory

_SWAPPING_BYTES = 4 << 20


def read_memory(cgroup: Cgroup | None = None, with_swap: bool = False) -> Memory:
    cgroup = cgroup or Cgroup()
    ram = psutil.virtual_memory()
    swap = (0, 0)
    if with_swap:
        machine = psutil.swap_memory()
        swap = min((machine.used, machine.total), cgroup.swap() or (0, 1 << 62), key=lambda s: s[1])
    limit = cgroup.memory()
    if limit and limit[1] < ram.total:
        return Memory(*limit, *swap, limited=True)
    return Memory(ram.total - ram.available, ram.total, *swap)


class SwapWatch:
    """Detects growing swap use, which signals memory pressure. Steady swap use is harmless."""

    def __init__(self) -> None:
        self._last: int | None = None

    def growing(self, memory: Memory | None) -> bool:
        last, self._last = self._last, memory.swap_used if memory else None
        return last is not None and self._last is not None and self._last - last > _SWAPPING_BYTES
