"""Choosing the context for an agent's session, and what to give up for it."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tui.base import text
from tui.config.settings import LEAST_CONTEXT, LOSSLESS_COST, LoadSettings
from tui.library import measure_memory, placement
from tui.library.devices import Device
from tui.library.info import ModelInfo
from tui.library.placement import Placement, Plan

_MAX_SLOWDOWN = 0.15  # the share of a reply's time that the wanted context may take
# A q8_0 cache is used only where it saves this share of the time, since it changes the logits.
_QUANTIZED_COST = 0.05


@dataclass(frozen=True)
class SessionContext:
    changes: dict[str, Any]  # to the load settings, by field
    plan: Plan
    usual: Plan  # without them

    @property
    def settings(self) -> dict[str, Any]:
        return {f"load.{name}": value for name, value in self.changes.items()}

    @property
    def slowdown(self) -> float:
        return 1 - self.usual.target.token_time / self.plan.target.token_time

    @property
    def price(self) -> float:
        """The time of a token, with what else is given up counted as time."""
        target = self.plan.target
        ring = 1 - LOSSLESS_COST * target.swa_ring
        return target.token_time / ring / (1 - _QUANTIZED_COST * ("cache_type" in self.changes))

    @property
    def cost(self) -> str:
        """A sentence, or nothing if the context is free."""
        costs = list(_moved(self.usual.target, self.plan.target))
        if "cache_type" in self.changes:
            costs.append("a q8_0 KV cache (`-ctk f16` keeps its precision)")
        if round(self.slowdown, 2) > 0:
            costs.append(f"an estimated {self.slowdown:.0%} of its speed")
        usual = self.usual.target.n_ctx
        return f"Compared with {usual}, it costs {'; '.join(costs)}." if costs else ""


def _moved(usual: Placement, chosen: Placement) -> Iterator[str]:
    if (layers := usual.offloaded - chosen.offloaded) > 0:
        yield f"{text.counted(layers, 'more layer')} in RAM"
    if (experts := chosen.cpu_experts - usual.cpu_experts) > 0:
        yield f"the experts of {text.counted(experts, 'more layer')} in RAM"
    if usual.projector_device and not chosen.projector_device:
        yield "the projector's place on the GPU"
    if (slots := usual.slots - chosen.slots) > 0:
        yield text.counted(slots, "slot")
    if chosen.swa_ring and not usual.swa_ring:
        yield "a ring-buffer KV cache" + " (not lossless with a draft)" * chosen.on_gpu


def choose(
    wanted: int,
    target: ModelInfo,
    plan: Callable[[LoadSettings], Plan],
    devices: Sequence[Device],
    load: LoadSettings,
    fixed: Collection[str],
) -> SessionContext:
    """The largest context up to `wanted` that is worth its cost. `fixed` settings stay as set."""
    usual, n_ctx = plan(load), min(wanted, target.context)
    rings = [{}] if "swa_full" in fixed else [{}, {"swa_full": False}]
    may_quantize = usual.target.on_gpu and "cache_type" not in fixed
    caches = [{}, {"cache_type": "q8_0"}] if may_quantize else [{}]

    def is_affordable(option: SessionContext) -> bool:
        made = option.plan
        # `-ngl` may force more onto a device than it has.
        if any(made.on(d.name) > max(d.usable_bytes, usual.on(d.name)) for d in devices):
            return False
        if made.target.n_ctx <= LEAST_CONTEXT:  # it may take any time
            return made.fits
        has_ram = made.ram_needed <= placement.RAM_SHARE * made.ram_free
        return has_ram and option.slowdown <= _MAX_SLOWDOWN

    while "ctx_size" not in fixed and n_ctx > usual.target.n_ctx:
        changes: list[dict[str, Any]] = [
            {"ctx_size": n_ctx, **cache, **ring} for cache, ring in itertools.product(caches, rings)
        ]
        options = (SessionContext(each, plan(replace(load, **each)), usual) for each in changes)
        for option in sorted(filter(is_affordable, options), key=lambda option: option.price):
            if "cache_type" not in option.changes or measure_memory.can_quantize_cache(target):
                return option
        n_ctx = max(n_ctx // 2, LEAST_CONTEXT) if n_ctx > LEAST_CONTEXT else 0
    return SessionContext({}, usual, usual)
