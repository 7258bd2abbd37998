"""The devices that layers can be offloaded to, and their free memory."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tui.engine.kernels import KernelChoice
from tui.library.devices import Device, distinct
from tui.library.placement import Placement
from tui.monitor.readings import Gpu
from tui.monitor.watcher import vendor_gpus

if TYPE_CHECKING:
    from tui.native.devices import NativeDevice

_BACKENDS = {"nvidia": "CUDA", "amd": "ROCm"}


class Hardware:
    """Any thread may read the last result of `survey`."""

    def __init__(self, kernels: KernelChoice) -> None:
        self.kernels = kernels
        self.devices: tuple[Device, ...] = ()
        self._native: dict[str, NativeDevice] = {}

    def survey(self, workers: Sequence[str] = (), connected: bool = False) -> tuple[Device, ...]:
        """List the devices. RPC workers come first, as in llama.cpp, to keep the logits local."""
        from tui.native import devices

        found = [d for worker in dict.fromkeys(workers) for d in devices.remote(worker, connected)]
        found += [d for d in devices.local() if d.kind in ("gpu", "unified")]
        self._native = {device.name: device for device in found}
        self.devices = tuple(map(as_device, found))
        return self.devices

    def current_devices(self) -> list[Device]:
        """The surveyed devices, with the local devices' free memory read again."""
        return [
            d if d.kind == "remote" else replace(d, free=self._native[d.name].memory()[0])
            for d in self.devices
        ]

    def refresh(self, released: Mapping[str, int]) -> None:
        """Update free memory after a load or unload, without querying workers that may have
        died.
        """
        self.devices = tuple(
            replace(d, free=min(d.free + released.get(d.name, 0), d.total))
            if d.kind == "remote"
            else d
            for d in self.current_devices()
        )

    def device_of_buffer(self, buffers: str) -> str:
        """The device that holds a llama.cpp buffer. A worker's buffers are like RPC0[HOST:PORT]."""
        if found := re.fullmatch(r"RPC(\d+)\[(.+)\]", buffers):
            return [d.name for d in self.devices if d.description == found[2]][int(found[1])]
        return buffers

    def handle(self, name: str) -> int:
        return self._native[name].handle

    def backends(self, handles: Sequence[int]) -> set[str]:
        return {device.backend for device in self._native.values() if device.handle in handles}

    def first_gpu(self, placement: Placement) -> "NativeDevice | None":
        """The local device to which llama.cpp would send weights from RAM for a long prompt."""
        used = (self._native[name] for name in placement.layers)
        return next((device for device in used if device.kind != "remote"), None)

    def gpu_readings(self, own_bytes: Mapping[str, int]) -> list[Gpu]:
        """A reading of every GPU, from the vendor's interface if there is one, else from ggml."""
        gpus, native = vendor_gpus(), self._native
        cards = distinct(sorted(self.devices, key=lambda d: not own_bytes.get(d.name)))
        for device in (d for d in self.devices if d in cards and d.name in native):
            backend = native[device.name].backend
            if device.kind == "remote":
                # Querying a dead worker would abort the process, so use the last known figures.
                free, total = device.free, device.total
            elif matches := [g for g in gpus if _same_card(g, backend, device.description)]:
                # In a container the vendor can't report this process's VRAM. If exactly one card
                # matches, use llama.cpp's figure for it.
                if len(matches) == 1 and matches[0].process_used is None:
                    gpus[gpus.index(matches[0])] = replace(
                        matches[0], process_used=own_bytes.get(device.name)
                    )
                continue
            else:
                free, total = native[device.name].memory()
            own_used = own_bytes.get(device.name, 0)
            name = device.description if device.kind == "remote" else device.name
            gpus.append(
                Gpu(
                    name,
                    "worker" if device.kind == "remote" else backend,
                    used=max(total - free, own_used) if total else None,
                    total=total or None,
                    process_used=own_used,
                    unified=device.kind == "unified",
                )
            )
        return gpus


def as_device(native: "NativeDevice") -> Device:
    bus = native.bus() if native.kind == "gpu" else ""
    return Device(native.name, native.kind, *native.memory(), native.description, bus)


def _same_card(gpu: Gpu, backend: str, description: str) -> bool:
    return _BACKENDS.get(gpu.vendor) == backend or gpu.vendor in description.lower()
