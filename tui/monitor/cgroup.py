"""The limits that a container or a service manager puts on this process."""

from collections.abc import Iterator
from pathlib import Path


def read_number(path: Path, word: int = 0) -> int | None:
    """A number from a kernel file. None if the file is missing, fails or says "max"."""
    try:
        return int(path.read_text().split()[word])
    except (OSError, ValueError, IndexError):
        return None


class Cgroup:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        try:
            lines = (root / "proc/self/cgroup").read_text().splitlines()
        except OSError:
            lines = []
        self._groups = [line.split(":", 2)[1:] for line in lines if line.count(":") >= 2]

    def _folders(self, controller: str) -> Iterator[Path]:
        """The folders of this process's cgroup and its ancestors, in cgroup v2 and v1."""
        for controllers, group in self._groups:
            if not controllers or controller in controllers.split(","):
                parts = Path(group).parts[1:]
                for depth in range(len(parts), -1, -1):
                    yield self._root.joinpath("sys/fs/cgroup", controllers, *parts[:depth])

    def cpu_quota(self) -> float | None:
        """How many cores' worth of time is allowed."""
        quotas = []
        for folder in self._folders("cpu"):
            quota = read_number(folder / "cpu.max") or read_number(folder / "cpu.cfs_quota_us")
            period = read_number(folder / "cpu.max", 1) or read_number(folder / "cpu.cfs_period_us")
            if quota and quota > 0 and period:
                quotas.append(quota / period)
        return min(quotas, default=None)

    def memory(self) -> tuple[int, int] | None:
        """Bytes used and allowed under the tightest limit. Inactive page cache isn't counted."""
        found = self._tightest(
            ("memory.current", "memory.max"), ("memory.usage_in_bytes", "memory.limit_in_bytes")
        )
        if found is None:
            return None
        limit, used, folder = found
        try:
            stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            idle = int(stat.get("total_inactive_file") or stat.get("inactive_file") or 0)
        except (OSError, ValueError):
            idle = 0
        return max(used - idle, 0), limit

    def swap(self) -> tuple[int, int] | None:
        found = self._tightest(("memory.swap.current", "memory.swap.max"))
        return found and (found[1], found[0])

    def _tightest(self, *names: tuple[str, str]) -> tuple[int, int, Path] | None:
        limits = [
            (limit, used, folder)
            for folder in self._folders("memory")
            for used_name, limit_name in names
            if (limit := read_number(folder / limit_name)) is not None
            and (used := read_number(folder / used_name)) is not None
        ]
        return min(limits, default=None)
