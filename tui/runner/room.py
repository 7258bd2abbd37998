"""The memory that a new pairing would have."""

from dataclasses import dataclass, replace

from tui.library import placement
from tui.library.info import ModelInfo
from tui.library.placement import Device, Plan
from tui.monitor.readings import Memory
from tui.runner.draft import Draft
from tui.runner.events import Pairing
from tui.settings import Load


@dataclass(frozen=True)
class Room:
    devices: tuple[Device, ...]
    ram: int

    @classmethod
    def without(cls, pairing: Pairing, devices: tuple[Device, ...], memory: Memory) -> "Room":
        """As it would be with this pairing unloaded."""
        ours = pairing.device_bytes
        freed = (replace(d, free=min(d.free + ours[d.name], d.total)) for d in devices)
        private = sum(loaded.private_bytes for loaded in pairing.in_memory)
        return cls(tuple(freed), min(memory.free + private, memory.total))

    def plan(self, target: ModelInfo, draft: Draft, load: Load) -> Plan:
        return placement.plan(target, draft.model, self.devices, self.ram, load)

    def smaller_context(self, target: ModelInfo, draft: Draft, load: Load) -> int | None:
        return placement.smaller_context(target, draft.model, self.devices, self.ram, load)

    def ram_and_vram(self) -> tuple[int, int]:
        """Unified memory is the GPU's, and counted once."""
        shared = sum(device.free for device in self.devices if device.kind == "unified")
        own = sum(device.free for device in self.devices if device.kind != "unified")
        return (self.ram, own) if own else (max(self.ram - shared, 0), min(shared, self.ram))
