"""Loads a model as its placement says, and offloads fewer layers if VRAM runs out."""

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
from tui.engine.draft import HEAD, Draft, require_usable_draft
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
    from tui.native.feature_head import NativeFeatureHead
    from tui.native.head import NativeHead
    from tui.native.model import NativeModel
    from tui.native.weights import Options

_Native_co = TypeVar(
    "_Native_co", bound="NativeModel | NativeHead | NativeFeatureHead", covariant=True
)
_Native = TypeVar("_Native", bound="NativeModel | NativeHead | NativeFeatureHead")
_OpenModel = Callable[[Path, "Options", Callable[[float], bool]], _Native]


@dataclass(frozen=True)
class Resident(Generic[_Native_co]):
    """A loaded model or MTP head, and where it was placed."""

    native: _Native_co
    loaded: Loaded
    placement: Placement
    threads: int


ResidentDraft: TypeAlias = Resident["NativeModel | NativeHead | NativeFeatureHead"]


class Loader:
    def __init__(self, hardware: Hardware, emit: Callable[[Event], None]) -> None:
        self.hardware = hardware
        self._emit = emit

    def target(
        self, model: ModelInfo, draft: ModelInfo | None, load: Load, cancel: CancelToken
    ) -> tuple[Resident["NativeModel"], str, str]:
        """Load the target, leaving memory for the draft.

        Also returns its chat template, and a description of the build, KV cache type and devices,
        on which its measurements and logits depend.
        """
        from tui.native.model import NativeModel
        from tui.native.runtime import build_id

        def on_cuda(options: "Options") -> bool:
            return "CUDA" in self.hardware.backends(options.devices)

        def open_target(
            path: Path, options: "Options", progress: Callable[[float], bool]
        ) -> NativeModel:
            # Set these for any draft, since another draft may be switched on at any time.
            target_options = dataclasses.replace(
                options,
                cache_type=load.cache_type,
                lists_cells=load.cache_type == "f16" or not on_cuda(options),
                head_layers=model.has_head,
                hidden=heads.hidden_states(model),
                rollback=rollback_depth(model),
                sequences=min(load.parallel, options.n_ctx),
            )
            return NativeModel(path, target_options, progress)

        devices, ram = self.hardware.survey(load.rpc), read_memory().free

        def place(failed: Placement | None) -> Placement:
            chosen = offload_less(load, failed, model) if failed else load
            return plan(model, draft, devices, ram, chosen).target

        template = _template_of(model)  # read early: the file may be gone by the first message
        resident = self._load(model, open_target, place, load, cancel)
        used = [device for device in devices if device.name in resident.placement.layers]
        conditions = f"{build_id()} {load.cache_type} {[device.description for device in used]}"
        if any(device.kind == "remote" for device in used):
            # A worker may restart with other kernels, which shows only in its logits.
            conditions += f" {fingerprint(resident.native, resident.native.vocab)}"
        alone, paired = plan(model, None, devices, ram, load).target, place(None)
        displaced = alone.is_faster_than(paired) or alone.swa_ring != paired.swa_ring
        for warning in _load_warnings(resident, load, devices, used, displaced):
            self._warn(warning)
        return resident, template, conditions

    def draft(self, model: ModelInfo, pairing: Pairing, cancel: CancelToken) -> ResidentDraft:
        """Load a draft model. Any thread may call this."""
        from tui.native.model import NativeModel

        return self._load_draft(model, NativeModel, pairing, cancel)

    def head(
        self, draft: Draft, target: Resident["NativeModel"], pairing: Pairing, cancel: CancelToken
    ) -> ResidentDraft:
        """Load an MTP head. Call this only on the target's thread."""
        from tui.native.head import NativeHead

        if draft.model:
            open_model = functools.partial(NativeHead.load, target.native)
            return self._load_draft(draft.model, open_model, pairing, cancel)
        model, placement = target.loaded.model, target.placement
        require_usable_draft(model, draft)
        assert model.head
        native = NativeHead(target.native)
        # The output layer is offloaded first, then the last layers.
        on_cpu = placement.offloaded <= 1
        loaded = dataclasses.replace(
            _describe_loaded(model, native, placement, False, self.hardware),
            key=HEAD.key,
            where="inside the target",
            expert_bytes=0,
            borrowed_bytes=model.head.size_bytes if on_cpu else 0,
        )
        return Resident(native, loaded, placement, target.threads)

    def feature_head(
        self,
        model: ModelInfo,
        target: Resident["NativeModel"],
        pairing: Pairing,
        cancel: CancelToken,
    ) -> ResidentDraft:
        """Load an EAGLE-3, DFlash or DSpark head. Call this only on the target's thread."""
        from tui.native.feature_head import NativeDFlash, NativeEagle3

        head = model.feature_head
        assert head
        if head.kind == "eagle3":
            open_eagle3 = functools.partial(NativeEagle3, target.native)
            return self._load_draft(model, open_eagle3, pairing, cancel)
        open_dflash = functools.partial(
            NativeDFlash,
            target.native,
            block=head.block,
            first_guess=head.first_guess,
            causal=head.causal,
            has_confidence=head.has_confidence,
        )
        return self._load_draft(model, open_dflash, pairing, cancel)

    def _load_draft(
        self,
        model: ModelInfo,
        open_model: _OpenModel[_Native],
        pairing: Pairing,
        cancel: CancelToken,
    ) -> Resident[_Native]:
        target, load = pairing.target, pairing.load
        if target is None:  # the target has been unloaded meanwhile
            raise Cancelled
        require_compatible(target.model, model)
        devices = choose_devices(self.hardware.current_devices(), load.devices)
        if heads.reads_target_cache(model):
            devices = [device for device in devices if device.name == target.last_device] or devices

        def place(failed: Placement | None) -> Placement:
            chosen = replace(load, draft_gpu_layers=failed.offloaded * 3 // 4) if failed else load
            return place_draft(model, target.n_ctx, devices, chosen)

        def open_draft(
            path: Path, options: "Options", progress: Callable[[float], bool]
        ) -> _Native:
            return open_model(path, dataclasses.replace(options, sequences=pairing.slots), progress)

        return self._load(model, open_draft, place, load, cancel)

    def _load(
        self,
        model: ModelInfo,
        open_model: _OpenModel[_Native],
        place: Callable[[Placement | None], Placement],
        load: Load,
        cancel: CancelToken,
    ) -> Resident[_Native]:
        """`place(None)` gives the first placement to try, and `place(failed)` the next."""
        cancel.check()
        placement = place(None)
        with reporting(f"Loading {model.label}", self._emit) as report:

            def progress(fraction: float) -> bool:
                report(fraction)
                return not cancel.is_cancelled()

            while True:
                options = self._options(model, placement, load)
                try:
                    native = open_model(Path(model.path), options, progress)
                    break
                except OutOfMemory:
                    if not placement.offloaded:
                        raise
                placement = place(placement)
                self._warn(f"{model.label} didn't fit on the GPU as planned. Trying {placement}.")
        loaded = _describe_loaded(model, native, placement, options.mmap, self.hardware)
        return Resident(native, loaded, placement, options.threads)

    def _options(self, model: ModelInfo, placement: Placement, load: Load) -> "Options":
        from tui.native.weights import Options

        # A model larger than the free RAM can still run from a mapped file.
        fits = placement.host_bytes < read_memory().free
        threads = load.threads or default_threads()
        own_kernels = self.hardware.kernels.use_own_kernels(
            model,
            placement,
            fits,
            load.kernels,
            self._warn,
            self.hardware.first_gpu(placement),
            threads,
        )
        is_copied = own_kernels or self._is_copied(model, placement)
        return Options(
            n_ctx=placement.n_ctx,
            threads=threads,
            batch=placement.batch,
            gpu_layers=placement.offloaded,
            devices=tuple(self.hardware.handle(name) for name in placement.layers),
            split=tuple(placement.layers.values()),
            mmap=not (is_copied and fits) if load.mmap is None else load.mmap,
            mlock=load.mlock,
            own_kernels=own_kernels,
            swa_ring=placement.swa_ring,
            in_ram="|".join(rf"blk\.{n}\.{EXPERTS}" for n in range(placement.cpu_experts)),
        )

    def _is_copied(self, model: ModelInfo, placement: Placement) -> bool:
        """Whether llama.cpp copies the weights in RAM. Mapped, they would be there twice.

        Its CPU kernels repack some types, and a card reads experts fastest from pinned memory.
        """
        from tui.native.kernel_checks import is_repacked

        if gpu := self.hardware.first_gpu(placement):
            return bool(placement.cpu_experts) and gpu.kind == "gpu"
        return is_repacked(model.shape.main_type)

    def _warn(self, text: str) -> None:
        self._emit(Notice(text))


def _template_of(model: ModelInfo) -> str:
    try:
        return read_header(Path(model.path)).text("tokenizer.chat_template")
    except BadFile as error:
        raise DeckError(f"{model.path} {error}.") from error


def _load_warnings(
    resident: Resident["NativeModel"],
    load: Load,
    devices: Sequence[Device],
    used: Sequence[Device],
    displaced: bool,
) -> Iterator[str]:
    target, model = resident.loaded, resident.loaded.model
    if model.context and target.n_ctx > model.context:
        yield f"{model.label} was trained for {model.context} tokens; quality may drop past that."
    if displaced:
        yield (
            "The draft takes memory from the target, so rounding may differ from a run without it. "
            "`-ngl`, `--n-cpu-moe` and `--swa-full` fix the target's placement."
        )
    if resident.placement.swa_ring and load.swa_full is None:
        yield (
            f"{model.label} uses a ring-buffer KV cache to save memory, so a draft may change its "
            "rounding. `--swa-full` or a smaller context keeps it lossless."
        )
    if not devices and (load.gpu_layers or load.draft_gpu_layers):
        yield "This build has no GPU to use, so it runs on the CPU. See `draftdeck doctor`."
    elif load.rpc and not any(device.kind == "remote" for device in used):
        yield "The workers are idle: no layers were placed on them. See `--tensor-split`."


def _describe_loaded(
    model: ModelInfo,
    native: "NativeModel | NativeHead | NativeFeatureHead",
    placement: Placement,
    mapped: bool,
    hardware: Hardware,
) -> Loaded:
    devices: Counter[str] = Counter()
    offloaded_bytes = 0
    for (device, part), size in native.buffers.items():
        if device != "CPU":
            devices[hardware.device_of_buffer(device)] += size
            offloaded_bytes += size * (part == "weights")
    weights, cache, compute = (
        native.buffers.get(("CPU", part), 0) for part in ("weights", "cache", "compute")
    )
    where = str(placement)
    if native.gpu_layers != placement.offloaded:
        where = f"{native.gpu_layers} of {placement.total_layers} layers on {', '.join(devices)}"
    # llama.cpp reports a mapped file's size from its first tensor in RAM to its last, including the
    # offloaded tensors between them, and those that it leaves on disk.
    shape = model.shape
    in_memory = sum(shape.layer_bytes) + shape.input_bytes + shape.output_bytes
    weights = min(weights, in_memory - max(offloaded_bytes - shape.tied_bytes, 0))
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
        last_device=placement.last_device,
    )
