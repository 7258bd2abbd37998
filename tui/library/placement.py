"""Which layers of which model go on which device. Pure arithmetic: nothing here loads anything."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from tui import text
from tui.errors import DeckError
from tui.library import memory
from tui.library.info import ModelInfo
from tui.settings import Load

CPU_BATCH = 128  # as fast as any larger batch on a CPU, and progress shows more often
GPU_BATCH = 512
_DRIVER_RESERVE = {"gpu": 512 << 20, "unified": 1 << 30, "remote": 128 << 20}
_SMALLEST_OFFER = 512


@dataclass(frozen=True)
class Device:
    name: str
    kind: str  # gpu, unified (it shares the machine's RAM) or remote
    free: int
    total: int
    description: str = ""


@dataclass(frozen=True)
class Placement:
    """One model. As in llama.cpp, the output counts as a layer, and the last layers go first."""

    n_ctx: int
    total_layers: int
    layers: dict[str, int] = field(default_factory=dict)  # by device, in order
    device_bytes: dict[str, int] = field(default_factory=dict)
    host_bytes: int = 0
    on_gpu: bool = False  # with any layer on a GPU of this machine

    @property
    def batch(self) -> int:
        return GPU_BATCH if self.on_gpu else CPU_BATCH

    @property
    def offloaded(self) -> int:
        return sum(self.layers.values())

    def __str__(self) -> str:
        places = {**self.layers, "CPU": self.total_layers - self.offloaded}
        used = {name: count for name, count in places.items() if count}
        if len(used) == 1:
            return f"all on {next(iter(used))}"
        return ", ".join(
            f"{text.counted(count, 'layer')} on {name}" for name, count in used.items()
        )


@dataclass(frozen=True)
class Plan:
    target: Placement
    draft: Placement | None
    ram_needed: int
    ram_free: int

    @property
    def fits(self) -> bool:
        return self.ram_needed <= self.ram_free


def choose_devices(devices: Sequence[Device], names: Sequence[str]) -> list[Device]:
    if [name.lower() for name in names] in (["none"], ["cpu"]):
        return []
    known = {device.name.lower(): device for device in devices}
    for name in names:
        if name.lower() not in known:
            have = ", ".join([*(device.name for device in devices), "none"])
            raise DeckError(f"There is no device named {name}. The choices are: {have}.")
    if names:
        return [known[name] for name in dict.fromkeys(name.lower() for name in names)]
    # Beside a real card, a built-in GPU only slows things down.
    discrete = any(device.kind == "gpu" for device in devices)
    return [device for device in devices if not (discrete and device.kind == "unified")]


def plan(
    target: ModelInfo, draft: ModelInfo | None, devices: Sequence[Device], ram_free: int, load: Load
) -> Plan:
    """The draft is placed first: on the CPU it would be slower than the target that it serves."""
    devices = choose_devices(devices, load.devices)
    n_ctx = memory.context_size(target, load.ctx_size)
    small = place_draft(draft, n_ctx, devices, load) if draft else None
    taken = small.device_bytes if small else {}
    room = {device.name: _room(device) - taken.get(device.name, 0) for device in devices}
    large = _place(
        target, n_ctx, load.cache_type, devices, room, load.gpu_layers, load.tensor_split
    )
    shared = [device.name for device in devices if device.kind == "unified"]
    needed = sum(
        placed.host_bytes + sum(placed.device_bytes.get(name, 0) for name in shared)
        for placed in (large, small)
        if placed
    )
    return Plan(large, small, needed, ram_free)


def place_draft(draft: ModelInfo, n_ctx: int, devices: Sequence[Device], load: Load) -> Placement:
    """On the one local device with the most room: a guess must not wait for a network."""
    local = sorted((d for d in devices if d.kind != "remote"), key=_room, reverse=True)[:1]
    room = {device.name: _room(device) for device in local}
    if not draft.is_head:
        n_ctx = min(n_ctx, memory.context_size(draft, None))
    return _place(draft, n_ctx, "f16", local, room, load.draft_gpu_layers, ())


def smaller_context(
    target: ModelInfo, draft: ModelInfo | None, devices: Sequence[Device], ram_free: int, load: Load
) -> int | None:
    """The largest context, by halving, at which the pair fits."""
    n_ctx = memory.context_size(target, load.ctx_size)
    while (n_ctx := n_ctx // 2) >= _SMALLEST_OFFER:
        if plan(target, draft, devices, ram_free, replace(load, ctx_size=n_ctx)).fits:
            return n_ctx
    return None


def shortfall(plan: Plan) -> str:
    return (
        f"This needs about {text.size(plan.ram_needed)} of RAM "
        f"and {text.size(plan.ram_free)} is free."
    )


def _room(device: Device) -> int:
    return device.free - _DRIVER_RESERVE[device.kind]


def _place(
    model: ModelInfo,
    n_ctx: int,
    cache_type: str,
    devices: Sequence[Device],
    room: dict[str, int],
    wanted: int | None,
    split: Sequence[float],
) -> Placement:
    if len(split) > max(len(devices), 1):
        raise DeckError(
            f"The tensor split has {len(split)} shares, and there are {len(devices)} devices."
        )
    shape = model.shape
    caches = memory.layer_caches(model, n_ctx, cache_type)
    sizes = [weights + cache for weights, cache in zip(shape.layer_bytes, caches, strict=True)]
    sizes.append(shape.output_bytes or shape.input_bytes)
    scratch = memory.compute_bytes(model, n_ctx, GPU_BATCH)
    space = [max(room[device.name] - scratch, 0) for device in devices]
    most = len(sizes) if wanted is None or wanted < 0 else min(wanted, len(sizes))
    counts: list[int] = []
    for count in range(most if devices else 0, 0, -1):
        tail = sizes[len(sizes) - count :]
        counts = _by_shares(count, split) if split else _by_space(tail, space, devices)
        if wanted is not None or _within(tail, counts, space):
            break
        counts = []
    layers = {device.name: n for device, n in zip(devices, counts, strict=False) if n}
    tail = sizes[len(sizes) - sum(counts) :]
    used = dict(zip(layers, _totals(tail, list(layers.values())), strict=True))
    local = any(device.kind != "remote" for device in devices if device.name in layers)
    batch = GPU_BATCH if local else CPU_BATCH
    # An output layer that is the input layer again is copied to the device, not moved.
    moved = sum(tail) - (0 if shape.output_bytes or not tail else shape.input_bytes)
    host = memory.estimate(model, n_ctx, cache_type, batch).total - moved
    device_bytes = {name: size + scratch for name, size in used.items()}
    return Placement(n_ctx, len(sizes), layers, device_bytes, host, local)


def _totals(sizes: list[int], counts: list[int]) -> list[int]:
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [sum(sizes[start:end]) for start, end in edges]


def _within(sizes: list[int], counts: list[int], space: list[int]) -> bool:
    return all(used <= free for used, free in zip(_totals(sizes, counts), space, strict=False))


def _by_shares(count: int, shares: Sequence[float]) -> list[int]:
    edges = [round(count * edge / sum(shares)) for edge in itertools.accumulate(shares, initial=0)]
    return [end - start for start, end in itertools.pairwise(edges)]


def _by_space(sizes: list[int], space: list[int], devices: Sequence[Device]) -> list[int]:
    """Use local devices alone if they suffice, since every further device adds a hand-over."""
    local = [0 if d.kind == "remote" else free for free, d in zip(space, devices, strict=True)]
    largest = local.index(max(local))
    roomiest = [free if index == largest else 0 for index, free in enumerate(local)]
    for shares in (roomiest, local, space):
        if any(shares) and _within(sizes, counts := _by_shares(len(sizes), shares), space):
            return counts
    # Shares round badly when room is tight, so fill each device in turn, the last one first.
    counts, left = [], list(sizes)
    for free in reversed(space):
        counts.insert(0, 0)
        while left and left[-1] <= free:
            free -= left.pop()
            counts[0] += 1
    if left:  # it doesn't fit, but the user may insist
        return _by_shares(len(sizes), space if any(space) else [1] * len(space))
    return counts
