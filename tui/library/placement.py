"""Planning which layers to offload to which device. Nothing is loaded here."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tui.base import text
from tui.base.errors import DeckError
from tui.config.settings import LOSSLESS_COST, OFF, LoadSettings
from tui.library import memory, projectors
from tui.library.devices import Device, choose_devices
from tui.library.heads import reads_target_cache
from tui.library.info import ModelInfo
from tui.library.memory import ContextParams

CPU_BATCH = 128  # as fast as any larger batch on a CPU, and progress shows more often
GPU_BATCH = 512
_MIN_SUGGESTED_CONTEXT = 512
RAM_SHARE = 0.8  # of the free RAM, that what nobody asked for may bring a pair to
_GPU_SPEED = 8  # roughly how many times faster than RAM a card's memory is read
_PROJECTOR_FACTOR = 2  # over its weights, for the encoder's compute buffer


@dataclass(frozen=True)
class Placement:
    """Where one model's layers go.

    As in llama.cpp, the output layer is counted, and the last layers are offloaded first.
    """

    n_ctx: int
    total_layers: int
    layers: dict[str, int] = field(default_factory=dict)  # by device, in order
    device_bytes: dict[str, int] = field(default_factory=dict)
    host_bytes: int = 0
    on_gpu: bool = False  # whether any layer is on a local GPU
    cpu_experts: int = 0  # this many leading layers keep their experts in RAM (`--n-cpu-moe`)
    swa_ring: bool = False
    whole_images: bool = False  # a batch must hold all of an image's tokens
    slots: int = 1
    rollback: int = memory.MIN_ROLLBACK
    token_time: float = 1  # an estimate, only for comparing placements of one model
    projector_device: str | None = None  # that has room left for the vision projector

    @property
    def batch(self) -> int:
        return GPU_BATCH if self.on_gpu or self.whole_images else CPU_BATCH

    @property
    def offloaded(self) -> int:
        return sum(self.layers.values())

    @property
    def offloaded_with_cpu_experts(self) -> int:
        """How many offloaded layers keep their experts in RAM."""
        return max(self.cpu_experts - (self.total_layers - self.offloaded), 0)

    @property
    def is_all_on_gpu(self) -> bool:
        return self.on_gpu and self.offloaded == self.total_layers and not self.cpu_experts

    @property
    def last_device(self) -> str | None:
        """The one that has the last layers, and their part of the KV cache."""
        return next(reversed(self.layers), None)

    def is_faster_than(self, other: "Placement") -> bool:
        return (self.offloaded, -self.cpu_experts) > (other.offloaded, -other.cpu_experts)

    def __str__(self) -> str:
        places = {**self.layers, "CPU": self.total_layers - self.offloaded}
        used = {name: count for name, count in places.items() if count}
        parts = [f"{text.counted(count, 'layer')} on {name}" for name, count in used.items()]
        partial = self.offloaded_with_cpu_experts
        if len(used) == 1:
            parts = [f"{'dense parts' if partial else 'all'} on {next(iter(used))}"]
        if partial:
            parts.append(f"experts of {text.counted(partial, 'layer')} in RAM")
        return ", ".join([*parts, "ring-buffer KV cache"] if self.swa_ring else parts)


@dataclass(frozen=True)
class Plan:
    target: Placement
    draft: Placement | None
    ram_needed: int
    ram_free: int

    @property
    def fits(self) -> bool:
        return self.ram_needed <= self.ram_free

    def on(self, device: str) -> int:
        return sum(p.device_bytes.get(device, 0) for p in (self.target, self.draft) if p)


def projector_vram(projector: ModelInfo) -> int:
    return _PROJECTOR_FACTOR * projector.size_bytes


def plan(
    target: ModelInfo,
    draft: ModelInfo | None,
    devices: Sequence[Device],
    ram_free: int,
    load: LoadSettings,
) -> Plan:
    """The draft is placed first, since on the CPU it would be slower than an offloaded target."""
    devices = choose_devices(devices, load.devices)
    n_ctx = memory.context_size(target, load.ctx_size)

    def planned(for_draft: Sequence[Device], for_target: Sequence[Device]) -> Plan:
        draft_placement = place_draft(draft, n_ctx, for_draft, load) if draft else None
        return _plan_target(target, draft_placement, for_target, ram_free, load)

    usual = planned(devices, devices)
    if not (draft and reads_target_cache(draft)):
        return usual
    others = [planned([device], devices) for device in devices]
    others += (planned([device], [device]) for device in devices if not load.tensor_split)
    for one in (usual, *others):
        is_beside = one.draft and one.draft.last_device == one.target.last_device
        if is_beside and not usual.target.is_faster_than(one.target):
            return one
    return usual


def _plan_target(
    target: ModelInfo,
    draft_placement: Placement | None,
    devices: Sequence[Device],
    ram_free: int,
    load: LoadSettings,
) -> Plan:
    n_ctx = memory.context_size(target, load.ctx_size)
    taken = draft_placement.device_bytes if draft_placement else {}
    available = {device.name: device.usable_bytes - taken.get(device.name, 0) for device in devices}
    shared = [device.name for device in devices if device.kind == "unified"]

    projector = projectors.in_use(target, load)

    def planned(swa_ring: bool) -> Plan:
        """Memory that costs no speed goes to rollback states, then the projector, then slots."""
        least = ContextParams(n_ctx, load.cache_type, GPU_BATCH, swa_ring)
        depths = range(memory.rollback_depth(target), least.rollback, -1)
        best = with_setup(least)
        deeper = (with_setup(dataclasses.replace(least, rollback=depth)) for depth in depths)
        best = next((other for other in deeper if is_free(other, best)), best)
        wider = (
            with_setup(dataclasses.replace(least, rollback=best.target.rollback, slots=slots))
            for slots in range(min(load.parallel, n_ctx), 1, -1)
        )
        sees_as_fast = (
            o for o in wider if o.target.projector_device == best.target.projector_device
        )
        return next((other for other in sees_as_fast if is_free(other, best)), best)

    def is_free(plan: Plan, without: Plan) -> bool:
        """It moves no weights and leaves RAM to spare. `-ngl` may overfill a device."""
        used, least = plan.target.device_bytes, without.target.device_bytes
        return (
            plan.ram_needed <= max(without.ram_needed, RAM_SHARE * ram_free)
            and not without.target.is_faster_than(plan.target)
            and all(size <= max(available[name], least.get(name, 0)) for name, size in used.items())
        )

    def with_setup(setup: ContextParams) -> Plan:
        placed = _place(target, setup, devices, available, load)
        needed = sum(
            each.host_bytes + sum(each.device_bytes.get(name, 0) for name in shared)
            for each in (placed, draft_placement)
            if each
        )
        if projector:
            local = (d.name for d in devices if d.kind != "remote" and d.name in placed.layers)
            size, used = projector_vram(projector), placed.device_bytes
            device = next((name for name in local if used[name] + size <= available[name]), None)
            placed = dataclasses.replace(placed, projector_device=device)
            needed += size if device in shared else 0 if device else projector.size_bytes
        return Plan(placed, draft_placement, needed, ram_free)

    # A full-size KV cache keeps edits cheap, and speculation lossless on a GPU. So a ring buffer is
    # used only if it saves enough time, or saves RAM that is short.
    full = planned(swa_ring=False)
    if load.swa_full or not any(cache.sliding_window for cache in target.context_memory.caches):
        return full
    swa_ring = planned(swa_ring=True)
    ring_helps = swa_ring.target.token_time <= (1 - LOSSLESS_COST) * full.target.token_time
    ring_helps = ring_helps or (not full.fits and swa_ring.ram_needed < full.ram_needed)
    return swa_ring if ring_helps or load.swa_full is False else full


def place_draft(
    draft: ModelInfo, n_ctx: int, devices: Sequence[Device], load: LoadSettings
) -> Placement:
    """Use the local device with the most free memory: drafting must not wait for a network."""
    local = sorted((d for d in devices if d.kind != "remote"), key=lambda d: -d.usable_bytes)[:1]
    available = {device.name: device.usable_bytes for device in local}
    if not draft.is_head:
        n_ctx = min(n_ctx, memory.context_size(draft, None))
    draft_load = LoadSettings(gpu_layers=load.draft_gpu_layers, mmproj=OFF)
    setup = ContextParams(n_ctx, batch=GPU_BATCH, rollback=0)
    return _place(draft, setup, local, available, draft_load)


def smaller_context(
    target: ModelInfo,
    draft: ModelInfo | None,
    devices: Sequence[Device],
    ram_free: int,
    load: LoadSettings,
) -> int | None:
    """Halve the context until the target and the draft fit. None if they never do."""
    n_ctx = memory.context_size(target, load.ctx_size)
    while (n_ctx := n_ctx // 2) >= _MIN_SUGGESTED_CONTEXT:
        if plan(target, draft, devices, ram_free, replace(load, ctx_size=n_ctx)).fits:
            return n_ctx
    return None


def ram_shortage(plan: Plan) -> str:
    return (
        f"This needs about {text.size(plan.ram_needed)} of RAM "
        f"and {text.size(plan.ram_free)} is free."
    )


def _candidates(experts: Sequence[int], load: LoadSettings) -> Iterator[tuple[int, int]]:
    """Yield (offloaded layers, layers with experts in RAM), the fastest choice first.

    A token uses all the dense weights but only a few experts, so experts move to RAM first.
    """
    total, wanted = len(experts) + 1, load.gpu_layers
    last = max((layer + 1 for layer, size in enumerate(experts) if size), default=0)
    asked = last if load.n_cpu_moe == -1 else min(load.n_cpu_moe or 0, last)
    if wanted is not None:
        yield (total if wanted < 0 else min(wanted, total)), asked
        return
    if load.n_cpu_moe is None:
        yield from ((total, count) for count in range(last))
        asked = last
    yield from ((count, asked) for count in range(total, 0, -1))


def _place(
    model: ModelInfo,
    setup: ContextParams,
    devices: Sequence[Device],
    available: dict[str, int],
    load: LoadSettings,
) -> Placement:
    shape, split = model.shape, load.tensor_split
    if len(split) > max(len(devices), 1):
        raise DeckError(
            f"The tensor split has {len(split)} shares, and there are {len(devices)} devices."
        )
    caches = memory.kv_bytes_by_layer(model, setup)
    whole = [weights + cache for weights, cache in zip(shape.layer_bytes, caches, strict=True)]
    whole.append(shape.output_bytes or shape.tied_bytes)
    experts = shape.expert_bytes or (0,) * len(caches)
    dense = [size - routed for size, routed in zip(whole, (*experts, 0), strict=True)]
    for count, cpu_experts in _candidates(experts, load) if devices else ():
        offloaded = (dense[:cpu_experts] + whole[cpu_experts:])[len(whole) - count :]
        # During prefill, the GPU copies experts from RAM, one layer at a time.
        scratch = memory.scratch_bytes(model, setup) + max(experts[:cpu_experts], default=0)
        space = [max(available[device.name] - scratch, 0) for device in devices]
        counts = (
            _split_by_ratio(count, split) if split else _split_to_fit(offloaded, space, devices)
        )
        if count and (load.gpu_layers is not None or _fits(offloaded, counts, space)):
            break
    else:
        offloaded, counts, cpu_experts, scratch = [], [], 0, 0
    layers = {device.name: n for device, n in zip(devices, counts, strict=False) if n}
    used = dict(zip(layers, _bytes_by_device(offloaded, list(layers.values())), strict=True))
    local = any(device.kind != "remote" for device in devices if device.name in layers)
    # With tied embeddings, the device gets a copy and the original stays in RAM.
    moved = sum(offloaded) - (shape.tied_bytes if offloaded else 0)
    projector = projectors.in_use(model, load)
    whole_images = bool(projector and projector.encoder and projector.encoder.bidirectional)
    footprint = memory.estimate(
        model, setup if local or whole_images else dataclasses.replace(setup, batch=CPU_BATCH)
    )
    device_bytes = {name: size + scratch for name, size in used.items()}
    host = footprint.total - moved
    sizes = (setup.n_ctx, len(whole), layers, device_bytes, host)
    cache = (setup.swa_ring, whole_images, setup.slots, setup.rollback)
    return Placement(*sizes, local, cpu_experts, *cache, _token_time(model, counts, cpu_experts))


def _token_time(model: ModelInfo, counts: Sequence[int], cpu_experts: int) -> float:
    """The weights that a pass reads, in bytes of RAM. The active parameters give the experts'."""
    shape = model.shape
    active = model.active_parameters / model.parameters if model.parameters else 1
    sizes = (*shape.layer_bytes, shape.output_bytes or shape.tied_bytes)
    time = 1.0
    for layer, (size, routed) in enumerate(
        itertools.zip_longest(sizes, shape.expert_bytes, fillvalue=0)
    ):
        speed = _GPU_SPEED if layer >= len(sizes) - sum(counts) else 1
        time += (size - routed) / speed + active * routed / (1 if layer < cpu_experts else speed)
    return time


def offload_less(load: LoadSettings, failed: Placement, model: ModelInfo) -> LoadSettings:
    """Load settings that offload less than `failed`, a placement that ran out of memory."""
    pinned = replace(load, gpu_layers=failed.offloaded, n_cpu_moe=failed.cpu_experts)
    if failed.slots > 1 and (failed.swa_ring or memory.state_bytes(model)):
        return replace(pinned, parallel=1, swa_full=not failed.swa_ring)
    sliding_window = any(cache.sliding_window for cache in model.context_memory.caches)
    if sliding_window and not failed.swa_ring and load.swa_full is None:
        return replace(pinned, swa_full=False)
    pinned = replace(pinned, swa_full=not failed.swa_ring)
    routed = sum(1 for size in model.shape.expert_bytes[failed.cpu_experts :] if size)
    if routed:
        return replace(pinned, n_cpu_moe=failed.cpu_experts + max(routed // 3, min(routed, 4)))
    return replace(pinned, gpu_layers=failed.offloaded * 3 // 4)


def _bytes_by_device(sizes: list[int], counts: list[int]) -> list[int]:
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [sum(sizes[start:end]) for start, end in edges]


def _fits(sizes: list[int], counts: list[int], space: list[int]) -> bool:
    return all(
        used <= free for used, free in zip(_bytes_by_device(sizes, counts), space, strict=False)
    )


def _split_by_ratio(count: int, shares: Sequence[float]) -> list[int]:
    edges = [round(count * edge / sum(shares)) for edge in itertools.accumulate(shares, initial=0)]
    return [end - start for start, end in itertools.pairwise(edges)]


def _split_to_fit(sizes: list[int], space: list[int], devices: Sequence[Device]) -> list[int]:
    """Layer counts for each device.

    Tries the largest local device, then all local ones, then workers too, since each further device
    adds a transfer to every forward pass.
    """
    local = [0 if d.kind == "remote" else free for free, d in zip(space, devices, strict=True)]
    largest = local.index(max(local))
    largest_only = [free if index == largest else 0 for index, free in enumerate(local)]
    for shares in (largest_only, local, space):
        if any(shares) and _fits(sizes, counts := _split_by_ratio(len(sizes), shares), space):
            return counts
    # A proportional split can overflow when memory is tight, so fill devices from last to first.
    counts, left = [], list(sizes)
    for free in reversed(space):
        counts.insert(0, 0)
        while left and left[-1] <= free:
            free -= left.pop()
            counts[0] += 1
    if left:  # the layers don't fit, but `-ngl` may force them
        return _split_by_ratio(len(sizes), space if any(space) else [1] * len(space))
    return counts
