"""The devices that models can go on, and what is free on them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tui.engine.kernels import KernelChoice
from tui.library.devices import Device, distinct
from tui.monitor.readings import Gpu
from tui.monitor.watcher import vendor_gpus

if TYPE_CHECKING:
    from tui.native.devices import NativeDevice

_BACKENDS = {"nvidia": "CUDA", "amd": "ROCm"}


class Hardware:
    """`survey` belongs to the engine's thread. Its last result can be read from anywhere."""

    def __init__(self, kernels: KernelChoice) -> None:
        self.kernels = kernels
        self.devices: tuple[Device, ...] = ()
        self._native: dict[str, NativeDevice] = {}

    def survey(self, workers: Sequence[str] = (), connected: bool = False) -> tuple[Device, ...]:
        """Workers come first, as in llama.cpp, so that the logits are computed locally."""
        from tui.native import devices

        found = [d for worker in dict.fromkeys(workers) for d in devices.remote(worker, connected)]
        found += [d for d in devices.local() if d.kind in ("gpu", "unified")]
        self._native = {device.name: device for device in found}
        self.devices = tuple(map(as_device, found))
        return self.devices

    def current_devices(self) -> list[Device]:
        """The surveyed devices, with what is free now on those of this machine."""
        return [
            d if d.kind == "remote" else replace(d, free=self._native[d.name].memory()[0])
            for d in self.devices
        ]

    def refresh(self, released: Mapping[str, int]) -> None:
        """After loading or unloading. A worker isn't asked: it may have died."""
        self.devices = tuple(
            replace(d, free=min(d.free + released.get(d.name, 0), d.total))
            if d.kind == "remote"
            else d
            for d in self.current_devices()
        )

    def device_of_buffer(self, buffers: str) -> str:
        """A device's name, from that of its buffers. A worker's are RPC0[HOST:PORT], and so on."""
        if found := re.fullmatch(r"RPC(\d+)\[(.+)\]", buffers):
            return [d.name for d in self.devices if d.description == found[2]][int(found[1])]
        return buffers

    def handle(self, name: str) -> int:
        return self._native[name].handle

    def gpu_readings(self, ours: Mapping[str, int]) -> list[Gpu]:
        """A reading of every GPU: the vendor's where there is one, and else ggml's."""
        gpus, native = vendor_gpus(), self._native
        cards = distinct(sorted(self.devices, key=lambda d: not ours.get(d.name)))
        for device in (d for d in self.devices if d in cards and d.name in native):
            backend = native[device.name].backend
            if device.kind == "remote":
                # Asking a worker that has died would abort the process, so this isn't live.
                free, total = device.free, device.total
            elif twins := [g for g in gpus if _same_card(g, backend, device.description)]:
                # The vendor can't tell our share inside a container, but a lone card is certain.
                if len(twins) == 1 and twins[0].process_used is None:
                    gpus[gpus.index(twins[0])] = replace(
                        twins[0], process_used=ours.get(device.name)
                    )
                continue
            else:
                free, total = native[device.name].memory()
            held = ours.get(device.name, 0)
            name = device.description if device.kind == "remote" else device.name
            gpus.append(
                Gpu(
                    name,
                    "worker" if device.kind == "remote" else backend,
                    used=max(total - free, held) if total else None,
                    total=total or None,
                    process_used=held,
                    unified=device.kind == "unified",
                )
            )
        return gpus


def as_device(native: "NativeDevice") -> Device:
    bus = native.bus() if native.kind == "gpu" else ""
    return Device(native.name, native.kind, *native.memory(), native.description, bus)


def _same_card(gpu: Gpu, backend: str, description: str) -> bool:
    return _BACKENDS.get(gpu.vendor) == backend or gpu.vendor in description.lower()
