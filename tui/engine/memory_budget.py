"""The memory that a new pairing would have."""

from dataclasses import dataclass, replace

from tui.config.settings import Load
from tui.engine.draft import Draft
from tui.engine.events import Pairing
from tui.library import placement
from tui.library.devices import Device, distinct
from tui.library.info import ModelInfo
from tui.library.placement import Plan
from tui.monitor.readings import Memory


@dataclass(frozen=True)
class MemoryBudget:
    devices: tuple[Device, ...]
    ram: int

    @classmethod
    def after_unloading(
        cls, pairing: Pairing, devices: tuple[Device, ...], memory: Memory
    ) -> "MemoryBudget":
        """As it would be with this pairing unloaded."""
        ours = pairing.device_bytes
        # A card that two backends offer gets its memory back under both names.
        back = {
            d.name: sum(ours[other.name] for other in devices if len(distinct((d, other))) == 1)
            for d in devices
        }
        freed = (replace(d, free=min(d.free + back[d.name], d.total)) for d in devices)
        private = sum(loaded.private_bytes for loaded in pairing.in_memory)
        private += sum(ours[device.name] for device in devices if device.kind == "unified")
        return cls(tuple(freed), min(memory.free + private, memory.total))

    def plan(self, target: ModelInfo, draft: Draft, load: Load) -> Plan:
        return placement.plan(target, draft.model, self.devices, self.ram, load)

    def smaller_context(self, target: ModelInfo, draft: Draft, load: Load) -> int | None:
        return placement.smaller_context(target, draft.model, self.devices, self.ram, load)

    def ram_and_vram(self) -> tuple[int, int]:
        """Unified memory is the GPU's, and counted once."""
        shared = sum(device.free for device in distinct(self.devices) if device.kind == "unified")
        own = sum(device.free for device in distinct(self.devices) if device.kind != "unified")
        return (self.ram, own) if own else (max(self.ram - shared, 0), min(shared, self.ram))
