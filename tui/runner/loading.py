"""Loading one model where its placement says, with less on the GPU if that fails."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tui.errors import DeckError, OutOfMemory
from tui.library.info import ModelInfo
from tui.library.memory import Footprint
from tui.library.placement import Placement
from tui.monitor.cpu import default_threads
from tui.monitor.memory import read_memory
from tui.runner.events import Loaded
from tui.runner.hardware import Hardware
from tui.runner.kernels import OWN, STOCK
from tui.settings import Load

if TYPE_CHECKING:
    from tui.native.model import NativeModel

# llama.cpp's CPU kernels copy these into another layout, as ours do with every type. A mapped file
# would then be in RAM twice.
_REPACKED = ("Q4_0", "Q4_K", "Q2_K", "IQ4_NL", "MXFP4")


@dataclass(frozen=True)
class Resident:
    native: "NativeModel"
    loaded: Loaded
    placement: Placement
    threads: int


def load_model(
    model: ModelInfo,
    place: Callable[[int | None], Placement],
    load: Load,
    cache_type: str,
    hardware: Hardware,
    progress: Callable[[float], bool],
    warn: Callable[[str], None],
) -> Resident:
    """`place` gives the placement for a number of GPU layers, or for the settings if given None."""
    from tui.native.model import NativeModel, Options

    if not model.usable:
        raise DeckError(model.clause())
    threads = load.threads or default_threads()
    placement = place(None)
    while True:
        # A model larger than the free RAM can still run from a mapped file.
        fits = placement.host_bytes < read_memory().free
        own_kernels = hardware.kernels.use_own(model, placement, fits, load.kernels, warn)
        repacked = own_kernels or model.quantization.startswith(_REPACKED)
        options = Options(
            n_ctx=placement.n_ctx,
            threads=threads,
            batch=placement.batch,
            gpu_layers=placement.offloaded,
            devices=tuple(hardware.handle(name) for name in placement.layers),
            split=tuple(placement.layers.values()),
            cache_type=cache_type,
            mmap=not (repacked and fits),
            own_kernels=own_kernels,
        )
        try:
            native = NativeModel(Path(model.path), options, progress)
        except OutOfMemory:
            if not placement.offloaded:
                raise
            placement = place(placement.offloaded * 3 // 4)
            warn(f"{model.label} didn't fit on the GPU as planned. Trying {placement}.")
        else:
            return Resident(
                native, _as_loaded(model, native, placement, options.mmap), placement, threads
            )


def _as_loaded(
    model: ModelInfo, native: "NativeModel", placement: Placement, mapped: bool
) -> Loaded:
    devices: dict[str, int] = {}
    for (device, _), size in native.buffers.items():
        if device != "CPU":
            devices[device] = devices.get(device, 0) + size
    weights, cache, compute = (
        native.buffers.get(("CPU", part), 0) for part in ("weights", "cache", "compute")
    )
    where = str(placement)
    if native.gpu_layers != placement.offloaded:
        where = f"{native.gpu_layers} of {placement.total_layers} layers on {', '.join(devices)}"
    ram = Footprint(min(weights, model.size_bytes), cache, compute)
    private = ram.total - ram.weights if mapped else ram.total
    kernels = OWN if native.own_kernels else STOCK
    return Loaded(model, placement.n_ctx, where, ram, devices, private, kernels)
