"""One sample of the machine's sensors. None means that a sensor is unavailable."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Memory:
    used: int
    total: int
    swap_used: int = 0
    swap_total: int = 0
    limited: bool = False  # whether `total` is a container's limit

    @property
    def free(self) -> int:
        return max(self.total - self.used, 0)


@dataclass(frozen=True)
class Gpu:
    name: str
    vendor: str
    used: int | None = None
    total: int | None = None
    process_used: int | None = None  # the VRAM that this process uses
    load: int | None = None
    celsius: int | None = None
    watts: float | None = None
    watt_limit: float | None = None
    unified: bool = False  # the GPU shares system RAM, so its use is counted under RAM


@dataclass(frozen=True)
class Readings:
    memory: Memory | None = None
    cpu: float | None = None  # share of all cores, from 0 to 1
    gpus: tuple[Gpu, ...] = ()
    swapping: bool = False
