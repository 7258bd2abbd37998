"""Times and memory, on a model that is large enough for those to mean something."""

import time
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from tui.base import text
from tui.config.settings import MAX_WIDTH, Speculation
from tui.decoding import reply_costs
from tui.decoding.costs import CostCurve
from tui.engine.draft import LOOKUP, OFF
from tui.engine.target import Target
from tui.selftest import tiny
from tui.selftest.paths import Check
from tui.selftest.rig import Rig, require

_WIDTH, _WIDE, _LAYERS, _HEADS = 1024, 2816, 6, 8
_CONTEXT = 4096
_TIMED_WIDTHS = (1, 2, 3, 4, 5, 6, 8, 12, 16, MAX_WIDTH)
_TIMING_SECONDS, _MAX_TIMINGS = 4.0, 10
_MEMORY_SLACK = 1.1


def _write_model(path: Path) -> Path:
    """77 million weights in Q8_0. Each matrix repeats a few rows, so it is quickly made."""
    tokens = tiny.vocabulary()
    shapes: tiny.Shapes = dict.fromkeys(("token_embd", "output"), (len(tokens), _WIDTH))
    layer: tiny.Shapes = dict.fromkeys(("attn_norm", "ffn_norm"), (_WIDTH,))
    layer |= dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (_WIDTH, _WIDTH))
    layer |= {"ffn_gate": (_WIDE, _WIDTH), "ffn_up": (_WIDE, _WIDTH), "ffn_down": (_WIDTH, _WIDE)}
    shapes |= {f"blk.{n}.{name}": shape for n in range(_LAYERS) for name, shape in layer.items()}
    shapes["output_norm"] = (_WIDTH,)

    def values(name: str, shape: tuple[int, ...]) -> tiny.Array:
        if len(shape) == 1:
            return np.ones(shape, np.float32)
        rows = tiny.random_values(name, (8, shape[1]), 0, 0).astype(np.float32)
        blocks = gguf.quantize(rows, gguf.GGMLQuantizationType.Q8_0)
        return np.resize(blocks, (shape[0], blocks.shape[1]))

    facts = tiny.facts_of("dense", _CONTEXT) | {
        "embedding_length": _WIDTH,
        "feed_forward_length": _WIDE,
        "block_count": _LAYERS,
        **dict.fromkeys(("attention.head_count", "attention.head_count_kv"), _HEADS),
    }
    facts = {f"llama.{key}": value for key, value in facts.items()} | tiny.tokenizer(tokens)
    tensors = ((f"{name}.weight", values(name, shape)) for name, shape in shapes.items())
    return tiny.save(path, "llama", facts, tensors)


def _load(rig: Rig) -> None:
    path = rig.folder / "large.gguf"
    if not path.exists():
        rig.use(_write_model(path), OFF)


def _widths(rig: Rig) -> str:
    def fastest(target: Target) -> dict[int, float]:
        best = dict.fromkeys(_TIMED_WIDTHS, np.inf)
        target.cache.forward([40] * 8, 0)
        deadline = time.perf_counter() + _TIMING_SECONDS
        for timing in range(_MAX_TIMINGS):
            for width in _TIMED_WIDTHS:
                started = time.perf_counter()
                target.cache.forward([40] * width, width)
                best[width] = min(best[width], time.perf_counter() - started)
                target.cache.rewind(8)
            if timing and time.perf_counter() > deadline:  # the first pays for compiling shaders
                break
        return best

    _load(rig)
    seconds = rig.on_target(fastest)
    wider = ", ".join(f"{width}: {seconds[width] / seconds[1]:.2f}" for width in _TIMED_WIDTHS[1:])
    return f"a plain pass takes {1000 * seconds[1]:.1f} ms, and by width {wider}"


def _memory(rig: Rig) -> str:
    _load(rig)
    handle = rig.engine.submit(lambda core, _: core.handle).result()
    planned = handle.placement.device_bytes | {"RAM": handle.placement.host_bytes}
    allocated = handle.placed.devices | {"RAM": handle.placed.ram.total}
    remark = "; ".join(
        f"{place}: {text.size(planned.get(place, 0))} estimated, {text.size(size)} allocated"
        for place, size in allocated.items()
    )
    require(
        all(size <= _MEMORY_SLACK * planned.get(at, 0) for at, size in allocated.items()), remark
    )
    return remark


def _outlook(rig: Rig) -> str:
    """What the default settings would give on this machine."""

    def describe(target: Target) -> str:
        losslessness, calibration = target.losslessness, target.calibration
        assert calibration
        timed = dict(losslessness.probed.seconds) if losslessness.probed else calibration.seconds
        curve, padded = CostCurve(timed), losslessness.padded_width
        costs = {width: curve(padded or width) for width in losslessness.widths}
        speed_up = curve(1) / reply_costs.WITH_HEAD.seconds(costs, curve(1))
        if losslessness.is_promised:
            verdict = f"lossless, with passes padded to {padded} tokens" if padded else "lossless"
        else:
            verdict = "not lossless without --exact"
        accepted = reply_costs.WITH_HEAD.acceptance
        return f"{verdict}; expect about {speed_up:.1f}x from a head with {accepted:.0%} accepted"

    _load(rig)
    rig.switch(LOOKUP, Speculation())
    rig.engine.submit(lambda core, cancel: core.calibrate(cancel)).result()
    rig.engine.probe().result()
    return rig.on_target(describe)


def checks() -> Iterator[tuple[str, Check]]:
    yield from {"cost of each width": _widths, "memory": _memory, "by default": _outlook}.items()
