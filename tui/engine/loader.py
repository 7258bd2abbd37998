"""Loads a model as its placement says, and offloads fewer layers if VRAM runs out."""

import dataclasses
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from msgspec.structs import replace

from tui.base.errors import DeckError, OutOfMemory
from tui.config.settings import LoadSettings
from tui.decoding.calibration import fingerprint
from tui.engine.draft import HEAD, Draft, require_usable_draft
from tui.engine.events import Event, Notice, PlacedModel
from tui.engine.hardware import Hardware
from tui.engine.jobs import CancelToken, reporting
from tui.engine.kernels import OWN, STOCK
from tui.library import heads
from tui.library.devices import Device, choose_devices
from tui.library.header import BadFile, read_header
from tui.library.info import EXPERTS, ModelInfo
from tui.library.memory import MIN_ROLLBACK, Footprint
from tui.library.placement import Placement, offload_less, place_draft, plan
from tui.monitor.cpu import default_threads
from tui.monitor.memory import read_memory

if TYPE_CHECKING:
    from tui.native.feature_head import NativeFeatureHead
    from tui.native.head import NativeHead
    from tui.native.model import NativeModel
    from tui.native.weights import Options

_KERNEL_SWITCHES = ("GGML_VK_FORCE_MMVQ", "GGML_VK_DISABLE_MMVQ")

_Native_co = TypeVar(
    "_Native_co", bound="NativeModel | NativeHead | NativeFeatureHead", covariant=True
)
_Native = TypeVar("_Native", bound="NativeModel | NativeHead | NativeFeatureHead")
OpenModel: TypeAlias = Callable[[Path, "Options", Callable[[float], bool]], _Native]


@dataclass(frozen=True)
class ModelHandle(Generic[_Native_co]):
    """A model or a head in memory. `placed` is what other threads may know of it."""

    native: _Native_co
    placed: PlacedModel
    placement: Placement
    threads: int


@dataclass(frozen=True)
class TargetHandle(ModelHandle["NativeModel"]):
    load: LoadSettings
    template: str
    conditions: str  # the build, the KV cache's type and the devices, on which its logits depend


DraftHandle: TypeAlias = ModelHandle["NativeModel | NativeHead | NativeFeatureHead"]


class Loader:
    def __init__(
        self,
        hardware: Hardware,
        emit: Callable[[Event], None],
        current: Callable[[ModelInfo], ModelInfo] = lambda model: model,
    ) -> None:
        self.hardware, self.current = hardware, current
        self._emit = emit

    def require_unchanged(self, model: ModelInfo, close: Callable[[], None]) -> None:
        """After loading. Saved caches go by the model's key, which must be that of its weights."""
        if self.current(model).key != model.key:
            close()
            raise DeckError(f"{model.path} changed while it was being loaded. Try again.")

    def target(
        self, model: ModelInfo, draft: ModelInfo | None, load: LoadSettings, cancel: CancelToken
    ) -> TargetHandle:
        """Load the target, leaving memory for the draft."""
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
            )
            return NativeModel(path, target_options, progress)

        devices, ram = self.hardware.survey(load.rpc), read_memory().free

        def place(failed: Placement | None) -> Placement:
            chosen = offload_less(load, failed, model) if failed else load
            planned = plan(model, draft, devices, ram, chosen).target
            return dataclasses.replace(planned, rollback=MIN_ROLLBACK) if failed else planned

        template = _template_of(model)  # read early: the file may be gone by the first message
        handle = self._load(model, open_target, place, load, cancel)
        self.require_unchanged(model, handle.native.close)
        used = [device for device in devices if device.name in handle.placement.layers]
        conditions = f"{build_id()} {load.cache_type} {[device.description for device in used]}"
        conditions += "".join(f" {name}" for name in _KERNEL_SWITCHES if name in os.environ)
        if any(device.kind == "remote" for device in used):
            # A worker may restart with other kernels, which shows only in its logits.
            conditions += f" {fingerprint(handle.native, handle.native.vocab)}"
        alone, paired = plan(model, None, devices, ram, load).target, place(None)
        displaced = alone.is_faster_than(paired) or alone.swa_ring != paired.swa_ring
        displaced |= paired.on_gpu and alone.rollback != paired.rollback  # it limits the padding
        for warning in _load_warnings(handle, load, devices, used, displaced):
            self._warn(warning)
        return TargetHandle(**vars(handle), load=load, template=template, conditions=conditions)

    def draft(
        self,
        draft: Draft,
        opener: Callable[["NativeModel", ModelInfo], OpenModel[Any]],
        target: TargetHandle,
        cancel: CancelToken,
    ) -> DraftHandle:
        model, load = draft.model, target.load
        require_usable_draft(target.placed.model, draft)
        if model is None:
            return self._embedded_head(target)
        devices = choose_devices(self.hardware.current_devices(), load.devices)
        if heads.reads_target_cache(model):
            devices = [d for d in devices if d.name == target.placed.last_device] or devices

        def place(failed: Placement | None) -> Placement:
            chosen = replace(load, draft_gpu_layers=failed.offloaded * 3 // 4) if failed else load
            return place_draft(model, target.placed.n_ctx, devices, chosen)

        def open_draft(path: Path, options: "Options", progress: Callable[[float], bool]) -> Any:
            options = dataclasses.replace(options, sequences=target.native.options.sequences)
            return opener(target.native, model)(path, options, progress)

        return self._load(model, open_draft, place, load, cancel)

    def _embedded_head(self, target: TargetHandle) -> DraftHandle:
        from tui.native.head import NativeHead

        model, placement = target.placed.model, target.placement
        assert model.head
        native = NativeHead(target.native)
        # The output layer is offloaded first, then the last layers.
        on_cpu = placement.offloaded <= 1
        placed = dataclasses.replace(
            _placed_model(model, native, placement, False, self.hardware),
            key=HEAD.key,
            where="inside the target",
            expert_bytes=0,
            borrowed_bytes=model.head.size_bytes if on_cpu else 0,
        )
        return ModelHandle(native, placed, placement, target.threads)

    def _load(
        self,
        model: ModelInfo,
        open_model: OpenModel[_Native],
        place: Callable[[Placement | None], Placement],
        load: LoadSettings,
        cancel: CancelToken,
    ) -> ModelHandle[_Native]:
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
        placed = _placed_model(model, native, placement, options.mmap, self.hardware)
        return ModelHandle(native, placed, placement, options.threads)

    def _options(self, model: ModelInfo, placement: Placement, load: LoadSettings) -> "Options":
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
            sequences=placement.slots,
            rollback=placement.rollback,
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
    handle: ModelHandle["NativeModel"],
    load: LoadSettings,
    devices: Sequence[Device],
    used: Sequence[Device],
    displaced: bool,
) -> Iterator[str]:
    target, model = handle.placed, handle.placed.model
    if model.context and target.n_ctx > model.context:
        yield f"{model.label} was trained for {model.context} tokens; quality may drop past that."
    if displaced:
        yield (
            "The draft takes memory from the target, so rounding may differ from a run without it. "
            "`-ngl`, `--n-cpu-moe` and `--swa-full` fix the target's placement."
        )
    if handle.placement.swa_ring and load.swa_full is None and not handle.native.batch_invariant:
        yield (
            f"{model.label} uses a ring-buffer KV cache to save memory, so a draft may change its "
            "rounding. `--swa-full` or a smaller context keeps it lossless."
        )
    if not devices and (load.gpu_layers or load.draft_gpu_layers):
        yield "This build has no GPU to use, so it runs on the CPU. See `draftdeck doctor`."
    elif load.rpc and not any(device.kind == "remote" for device in used):
        yield "The workers are idle: no layers were placed on them. See `--tensor-split`."


def _placed_model(
    model: ModelInfo,
    native: "NativeModel | NativeHead | NativeFeatureHead",
    placement: Placement,
    mapped: bool,
    hardware: Hardware,
) -> PlacedModel:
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
    return PlacedModel(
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
