"""Detecting Intel's discrete GPUs. Their drivers share no sensor interface, so none is read."""

from pathlib import Path

_DRIVERS = ("i915", "xe")
_INTEGRATED_ADDRESS = "0000:00:02.0"  # the PCI address of Intel's integrated GPU


def has_card(root: Path = Path("/")) -> bool:
    if any(root.glob("sys/class/drm/card*/lmem_total_bytes")):
        return True
    return any(
        (device / "driver").resolve().name in _DRIVERS
        and device.resolve().name != _INTEGRATED_ADDRESS
        for device in root.glob("sys/class/drm/card*/device")
    )
