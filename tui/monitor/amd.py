"""AMD cards, through the amdgpu driver's files in sysfs."""

import contextlib
import re
from pathlib import Path

from tui.monitor.cgroup import read_number
from tui.monitor.readings import Gpu

_VENDOR = "0x1002"
_MAX_INTEGRATED_VRAM = 2 << 30


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, ValueError):
        return ""


def devices(root: Path = Path("/")) -> list[Path]:
    cards = [path for path in root.glob("sys/class/drm/card*") if path.name[4:].isdigit()]
    found = (card / "device" for card in sorted(cards, key=lambda card: int(card.name[4:])))
    return [device for device in found if _text(device / "vendor") == _VENDOR]


def is_built_in(device: Path) -> bool:
    """Only an integrated GPU reports a northbridge voltage, or has almost no VRAM."""
    vram = read_number(device / "mem_info_vram_total") or 0
    return any(device.glob("hwmon/hwmon*/in1_input")) or vram <= _MAX_INTEGRATED_VRAM


def read_gpus(root: Path = Path("/")) -> list[Gpu]:
    return [_read(device, root) for device in devices(root)]


def _read(device: Path, root: Path) -> Gpu:
    def sensor(name: str, unit: int) -> float | None:
        values = (read_number(path) for path in device.glob(f"hwmon/hwmon*/{name}"))
        return next((value / unit for value in values if value is not None), None)

    celsius = sensor("temp1_input", 1000)
    watts = sensor("power1_average", 10**6)
    return Gpu(
        _text(device / "product_name") or f"AMD {device.parent.name}",
        "amd",
        used=read_number(device / "mem_info_vram_used"),
        total=read_number(device / "mem_info_vram_total"),
        process_used=_process_vram(root, device.resolve().name),
        load=read_number(device / "gpu_busy_percent"),
        celsius=None if celsius is None else round(celsius),
        watts=sensor("power1_input", 10**6) if watts is None else watts,
        watt_limit=sensor("power1_cap", 10**6),
    )


def _process_vram(root: Path, address: str) -> int | None:
    """This process's VRAM on the card, which the kernel reports for each open file descriptor."""
    clients: dict[str, int] = {}
    with contextlib.suppress(OSError):
        for path in (root / "proc/self/fdinfo").iterdir():
            fields = dict(re.findall(r"^(drm-[\w-]+):\s*(\S+)", _text(path), re.MULTILINE))
            if fields.get("drm-pdev") == address and fields.get("drm-memory-vram", "").isdigit():
                clients[fields.get("drm-client-id", "")] = int(fields["drm-memory-vram"]) * 1024
    return sum(clients.values()) if clients else None
