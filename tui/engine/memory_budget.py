"""The RAM and VRAM that are available for loading a new target and draft."""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tui.config.layers import Layer
from tui.config.settings import LoadSettings
from tui.engine.draft import Draft
from tui.engine.events import Pairing
from tui.library import placement, session_context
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
        cls, *pairings: Pairing, devices: tuple[Device, ...], memory: Memory
    ) -> "MemoryBudget":
        """The budget as it would be with these pairings unloaded."""
        own_bytes = sum((pairing.device_bytes for pairing in pairings), Counter[str]())
        # A card that two backends list regains the memory under both of its names.
        released = {
            d.name: sum(
                own_bytes[other.name] for other in devices if len(distinct((d, other))) == 1
            )
            for d in devices
        }
        freed = (replace(d, free=min(d.free + released[d.name], d.total)) for d in devices)
        private = sum(placed.private_bytes for pairing in pairings for placed in pairing.in_memory)
        private += sum(own_bytes[device.name] for device in devices if device.kind == "unified")
        return cls(tuple(freed), min(memory.free + private, memory.total))

    @classmethod
    def beside(
        cls, pairings: Iterable[Pairing], devices: tuple[Device, ...], memory: Memory
    ) -> "MemoryBudget":
        """The budget while these stay loaded. Their mapped weights only seem to be free memory."""
        placed = [placed for pairing in pairings for placed in pairing.in_memory]
        return cls(
            devices, max(memory.free - sum(m.ram.total - m.private_bytes for m in placed), 0)
        )

    def plan(self, target: ModelInfo, draft: Draft, load: LoadSettings) -> Plan:
        return placement.plan(target, draft.model, self.devices, self.ram, load)

    def smaller_context(self, target: ModelInfo, draft: Draft, load: LoadSettings) -> int | None:
        return placement.smaller_context(target, draft.model, self.devices, self.ram, load)

    def session_context(
        self, wanted: int, target: ModelInfo, draft: Draft, load: LoadSettings, layer: Layer
    ) -> session_context.SessionContext:
        """`layer` is all that the user has set. It may wait for a dry run."""
        plan = functools.partial(self.plan, target, draft)
        return session_context.choose(
            wanted, target, plan, self.devices, load, layer.get("load", ())
        )

    def ram_and_vram(self) -> tuple[int, int]:
        """Free RAM and VRAM. Unified memory is counted once, as VRAM if there is no other."""
        shared = sum(device.free for device in distinct(self.devices) if device.kind == "unified")
        dedicated = sum(
            device.free for device in distinct(self.devices) if device.kind != "unified"
        )
        return (
            (self.ram, dedicated)
            if dedicated
            else (max(self.ram - shared, 0), min(shared, self.ram))
        )
