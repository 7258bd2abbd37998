"""Loading a model where its placement says, with less on the GPU if that fails."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

from msgspec.structs import replace

from tui.base.errors import Cancelled, DeckError, OutOfMemory
from tui.config.settings import Load
from tui.decoding.calibration import fingerprint
from tui.engine.draft import HEAD, Draft, require_fit
from tui.engine.events import Event, Loaded, Notice, Pairing
from tui.engine.hardware import Hardware
from tui.engine.jobs import CancelToken, reporting
from tui.engine.kernels import OWN, STOCK
from tui.library import heads
from tui.library.devices import Device, choose_devices
from tui.library.header import BadFile, read_header
from tui.library.info import EXPERTS, ModelInfo
from tui.library.memory import Footprint, rollback_depth
from tui.library.pairing import require_compatible
from tui.library.placement import Placement, offload_less, place_draft, plan
from tui.monitor.cpu import default_threads
from tui.monitor.memory import read_memory

if TYPE_CHECKING:
    from tui.native.head import NativeHead
    from tui.native.model import NativeModel
    from tui.native.weights import Options

_Native_co = TypeVar("_Native_co", bound="NativeModel | NativeHead", covariant=True)
_Native = TypeVar("_Native", bound="NativeModel | NativeHead")
_Open = Callable[[Path, "Options", Callable[[float], bool]], _Native]

# llama.cpp's CPU kernels copy these into another layout, as ours do with every type. A mapped file
# would then be in RAM twice.
_REPACKED = ("Q4_0", "Q4_K", "Q2_K", "IQ4_NL", "MXFP4")


@dataclass(frozen=True)
class Resident(Generic[_Native_co]):
    native: _Native_co
    loaded: Loaded
    placement: Placement
    threads: int


ResidentDraft: TypeAlias = Resident["NativeModel | NativeHead"]


class Loader:
    def __init__(self, hardware: Hardware, emit: Callable[[Event], None]) -> None:
        self.hardware = hardware
        self._emit = emit

    def target(
        self, model: ModelInfo, draft: ModelInfo | None, load: Load, cancel: CancelToken
    ) -> tuple[Resident["NativeModel"], str, str]:
        """The model with room left for the draft, its chat template, and its conditions."""
        from tui.native.model import NativeModel
        from tui.native.runtime import build_id

        def open_target(
            path: Path, options: "Options", progress: Callable[[float], bool]
        ) -> NativeModel:
            # Whatever the draft, since one may be switched on at any time.
            ready = dataclasses.replace(
                options,
                cache_type=load.cache_type,
                head_layers=model.has_head,
                hidden=heads.hidden_states(model),
                rollback=rollback_depth(model),
            )
            return NativeModel(path, ready, progress)

        devices, ram = self.hardware.survey(load.rpc), read_memory().free

        def place(failed: Placement | None) -> Placement:
            chosen = offload_less(load, failed, model) if failed else load
            return plan(model, draft, devices, ram, chosen).target

        template = _template_of(model)  # now, since the file may be gone by the first message
        resident = self._load(model, open_target, place, load, cancel)
        used = [device for device in devices if device.name in resident.placement.layers]
        conditions = f"{build_id()} {load.cache_type} {[device.description for device in used]}"
        if any(device.kind == "remote" for device in used):
            # A worker can come back on other kernels, which only its logits tell.
            conditions += f" {fingerprint(resident.native, resident.native.vocab)}"
        alone, paired = plan(model, None, devices, ram, load).target, place(None)
        displaced = alone.is_faster_than(paired) or alone.swa_ring != paired.swa_ring
        for warning in _surprises(resident, load, devices, used, displaced):
            self._warn(warning)
        return resident, template, conditions

    def draft(self, model: ModelInfo, beside: Pairing, cancel: CancelToken) -> ResidentDraft:
        """A model of its own, which any thread may load."""
        from tui.native.model import NativeModel

        return self._beside(model, NativeModel, beside, cancel)

    def head(
        self, draft: Draft, target: Resident["NativeModel"], beside: Pairing, cancel: CancelToken
    ) -> ResidentDraft:
        """Only on the target's thread."""
        from tui.native.head import NativeHead

        if draft.model:
            opening = functools.partial(NativeHead.load, target.native)
            return self._beside(draft.model, opening, beside, cancel)
        model, placement = target.loaded.model, target.placement
        require_fit(model, draft)
        assert model.head
        native = NativeHead(target.native)
        on_cpu = placement.offloaded <= 1  # the last layers leave it first, after the output
        loaded = dataclasses.replace(
            _as_loaded(model, native, placement, False, self.hardware),
            key=HEAD.key,
            where="inside the target",
            expert_bytes=0,
            borrowed_bytes=model.head.size_bytes if on_cpu else 0,
        )
        return Resident(native, loaded, placement, target.threads)

    def _beside(
        self, model: ModelInfo, opening: _Open[_Native], beside: Pairing, cancel: CancelToken
    ) -> Resident[_Native]:
        target, load = beside.target, beside.load
        if target is None:  # it has been unloaded meanwhile
            raise Cancelled
        require_compatible(target.model, model)
        devices = choose_devices(self.hardware.now(), load.devices)

        def place(failed: Placement | None) -> Placement:
            chosen = replace(load, draft_gpu_layers=failed.offloaded * 3 // 4) if failed else load
            return place_draft(model, target.n_ctx, devices, chosen)

        return self._load(model, opening, place, load, cancel)

    def _load(
        self,
        model: ModelInfo,
        opening: _Open[_Native],
        place: Callable[[Placement | None], Placement],
        load: Load,
        cancel: CancelToken,
    ) -> Resident[_Native]:
        """`place` gives the placement to try after one that failed, or the first with None."""
        cancel.check()
        placement = place(None)
        with reporting(f"Loading {model.label}", self._emit) as report:

            def progress(fraction: float) -> bool:
                report(fraction)
                return not cancel.is_cancelled()

            while True:
                options = self._options(model, placement, load)
                try:
                    native = opening(Path(model.path), options, progress)
                    break
                except OutOfMemory:
                    if not placement.offloaded:
                        raise
                placement = place(placement)
                self._warn(f"{model.label} didn't fit on the GPU as planned. Trying {placement}.")
        loaded = _as_loaded(model, native, placement, options.mmap, self.hardware)
        return Resident(native, loaded, placement, options.threads)

    def _options(self, model: ModelInfo, placement: Placement, load: Load) -> "Options":
        from tui.native.weights import Options

        # A model larger than the free RAM can still run from a mapped file.
        fits = placement.host_bytes < read_memory().free
        own_kernels = self.hardware.kernels.use_own(
            model, placement, fits, load.kernels, self._warn
        )
        repacked = own_kernels or model.quantization.startswith(_REPACKED)
        return Options(
            n_ctx=placement.n_ctx,
            threads=load.threads or default_threads(),
            batch=placement.batch,
            gpu_layers=placement.offloaded,
            devices=tuple(self.hardware.handle(name) for name in placement.layers),
            split=tuple(placement.layers.values()),
            mmap=not (repacked and fits) if load.mmap is None else load.mmap,
            mlock=load.mlock,
            own_kernels=own_kernels,
            swa_ring=placement.swa_ring,
            in_ram="|".join(rf"blk\.{n}\.{EXPERTS}" for n in range(placement.cpu_experts)),
        )

    def _warn(self, text: str) -> None:
        self._emit(Notice(text))


def _template_of(model: ModelInfo) -> str:
    try:
        return read_header(Path(model.path)).text("tokenizer.chat_template")
    except BadFile as error:
        raise DeckError(f"{model.path} {error}.") from error


def _surprises(
    resident: Resident["NativeModel"],
    load: Load,
    devices: Sequence[Device],
    used: Sequence[Device],
    displaced: bool,
) -> Iterator[str]:
    target, model = resident.loaded, resident.loaded.model
    if model.context and target.n_ctx > model.context:
        yield f"{model.label} was trained for {model.context} tokens; past that it may ramble."
    if displaced:
        yield (
            "The draft takes room from the target, so rounding may differ from a run without it. "
            "`-ngl`, `--n-cpu-moe` and `--swa-full` fix the target's placement."
        )
    if resident.placement.swa_ring and load.swa_full is None:
        yield (
            f"{model.label} keeps a ring cache to save memory, so a draft may change its rounding. "
            "`--swa-full` or a smaller context keeps it exact."
        )
    if not devices and (load.gpu_layers or load.draft_gpu_layers):
        yield "This build has no GPU to use, so all runs on the CPU. See `draftdeck doctor`."
    elif load.rpc and not any(device.kind == "remote" for device in used):
        yield "The workers are idle: no layers were placed on them. See `--tensor-split`."


def _as_loaded(
    model: ModelInfo,
    native: "NativeModel | NativeHead",
    placement: Placement,
    mapped: bool,
    hardware: Hardware,
) -> Loaded:
    devices: Counter[str] = Counter()
    moved = 0
    for (device, part), size in native.buffers.items():
        if device != "CPU":
            devices[hardware.owner(device)] += size
            moved += size * (part == "weights")
    weights, cache, compute = (
        native.buffers.get(("CPU", part), 0) for part in ("weights", "cache", "compute")
    )
    where = str(placement)
    if native.gpu_layers != placement.offloaded:
        where = f"{native.gpu_layers} of {placement.total_layers} layers on {', '.join(devices)}"
    # A mapped file is reported from its first tensor in RAM to its last, with all between.
    copied = 0 if model.shape.output_bytes else model.shape.input_bytes
    weights = min(weights, model.size_bytes - max(moved - copied, 0))
    ram = Footprint(weights, cache, compute)
    experts = sum(model.shape.expert_bytes[: placement.cpu_experts])
    private = ram.total - ram.weights if mapped else ram.total
    kernels = OWN if native.own_kernels else STOCK
    return Loaded(
        model,
        model.key,
        placement.n_ctx,
        where,
        ram,
        devices,
        private,
        kernels,
        min(experts, weights),
    )
