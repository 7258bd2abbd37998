"""The devices that layers can be offloaded to, and the choice among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tui.base.errors import DeckError

# VRAM left free on each device, as in llama.cpp. No estimate includes the driver's own memory, and
# running out during a reply aborts the process.
MARGIN = 1 << 30


@dataclass(frozen=True)
class Device:
    name: str
    kind: str  # gpu, unified (it shares the machine's RAM) or remote
    free: int
    total: int
    description: str = ""
    bus: str = ""  # its PCI address, where the backend knows it

    @property
    def usable_bytes(self) -> int:
        return self.free - MARGIN


def distinct(devices: Iterable[Device]) -> list[Device]:
    """One entry for each GPU, even if two backends list it. Assumes at most one integrated GPU."""
    cards: dict[str, Device] = {}
    for device in devices:
        card = "built in" if device.kind == "unified" else device.bus.lower() or device.name
        cards.setdefault(card, device)
    return list(cards.values())


def choose_devices(devices: Sequence[Device], names: Sequence[str]) -> list[Device]:
    if [name.lower() for name in names] in (["none"], ["cpu"]):
        return []
    known = {device.name.lower(): device for device in devices}
    for name in names:
        if name.lower() not in known:
            have = ", ".join([*(device.name for device in devices), "none"])
            raise DeckError(f"There is no device named {name}. The choices are: {have}.")
    if names:
        return distinct(known[name.lower()] for name in names)
    # Using an integrated GPU beside a discrete one only slows inference down.
    discrete = any(device.kind == "gpu" for device in devices)
    return distinct(d for d in devices if not (discrete and d.kind == "unified"))
