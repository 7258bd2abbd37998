"""Intel's cards. Their drivers offer no common sensors, so they are only found."""

from pathlib import Path

_DRIVERS = ("i915", "xe")
_BUILT_IN = "0000:00:02.0"  # where Intel's processors put their own graphics


def has_card(root: Path = Path("/")) -> bool:
    if any(root.glob("sys/class/drm/card*/lmem_total_bytes")):
        return True
    return any(
        (device / "driver").resolve().name in _DRIVERS and device.resolve().name != _BUILT_IN
        for device in root.glob("sys/class/drm/card*/device")
    )
