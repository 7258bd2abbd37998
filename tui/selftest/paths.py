"""Trying each path through llama.cpp on tiny models. A check gives a remark, or raises."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tui.config.settings import Speculation
from tui.decoding.caches.kv_cache import SavedCache
from tui.decoding.model import Logits
from tui.engine.draft import HEAD, LOOKUP, OFF, DraftModel
from tui.engine.target import Target
from tui.library.describe import describe
from tui.message.parts import Text
from tui.selftest import pictures, tiny, wired_features, wired_mtp
from tui.selftest.rig import ON_CPU, Rig, require

Check = Callable[[Rig], str]

_TEXT = [40 + 7 * n % 90 for n in range(56)]
_ROUNDING = 0.05  # of the largest logit: between two kinds of kernel
_SAME_KERNELS = 0.002


def _model(rig: Rig, kind: str) -> Path:
    path = rig.folder / f"{kind}.gguf"
    return path if path.exists() else tiny.write(path, kind, quantized=kind in ("dense", "experts"))


def _difference(found: Logits, expected: Logits) -> float:
    """The median over the rows, as rounding may send a token to another expert."""
    return float(np.median(np.abs(found - expected).max(axis=-1)) / np.abs(expected).max())


def _require_close(found: Logits, expected: Logits, tolerance: float, what: str) -> str:
    difference = _difference(found, expected)
    require(difference <= tolerance, f"the logits differ from {what} by {difference:.1%}")
    return f"logits within {difference:.2%} of {what}"


def _logits(target: Target) -> Logits:
    """After a prefill, of a wide pass and of two plain ones."""
    passes = ((_TEXT[:40], 1), (_TEXT[40:44], 4), (_TEXT[44:45], 1), (_TEXT[45:46], 1))
    return np.concatenate([target.cache.forward(*one).copy() for one in passes])


def _placement(kind: str, load: dict[str, Any], rig: Rig) -> str:
    rig.use(_model(rig, kind), OFF, **(load | ON_CPU))
    expected = rig.on_target(_logits)
    rig.use(_model(rig, kind), OFF, **load)
    loaded = rig.engine.pairing.target
    assert loaded
    require(loaded.devices or not rig.has_gpu, "nothing was offloaded")
    remark = _require_close(rig.on_target(_logits), expected, _ROUNDING, "llama.cpp's on the CPU")
    return f"{loaded.where}, {loaded.kernels} kernels: {remark}"


def _rollback(kind: str, width: int, rig: Rig) -> str:
    """What follows a rollback must not depend on the tokens that it dropped."""

    def after_dropping(dropped: list[int], target: Target) -> Logits:
        cache = target.cache
        cache.forward(_TEXT[:20], 0)
        if width > cache.rollback_depth + 1:
            cache.set_rollback_point()
        cache.forward([_TEXT[20], *dropped[: width - 1]], 1)
        cache.rollback(21)
        require(20 <= len(cache) <= 21, "the KV cache was lost")
        return cache.forward(_TEXT[len(cache) : 25], 4).copy()

    def straight(target: Target) -> Logits:
        return target.cache.forward(_TEXT[:25], 4).copy()

    rig.use(_model(rig, kind))
    calibration = rig.on_target(lambda target: target.calibration)
    require(calibration and calibration.rewinds, "calibration found that it doesn't work")
    if kind == "delta":
        require(calibration and calibration.rolls_back, "calibration found that it fails in place")
    first, second = (
        rig.on_target(functools.partial(after_dropping, t)) for t in (_TEXT[21:], _TEXT)
    )
    _require_close(first, second, _SAME_KERNELS, "those after dropping other tokens")
    return _require_close(first, rig.on_target(straight), _ROUNDING, "those without a rollback")


def _saved_cache(kind: str, rig: Rig) -> str:
    def round_trips(target: Target) -> list[Logits]:
        cache, file = target.cache, rig.folder / "saved.state"
        cache.forward(_TEXT[:30], 0)
        data = cache.model.cache_data()
        require(cache.model.save_cache(file), "it can't be written")
        found = [cache.forward(_TEXT[30:34], 4).copy()]
        for cells in (data, file):
            cache.clear()
            cache.forward(_TEXT[::-1], 0)
            require(cache.restore(SavedCache(_TEXT[:30], [], cells)), "it can't be read back")
            found.append(cache.forward(_TEXT[30:34], 4).copy())
        return found

    rig.use(_model(rig, kind), OFF)
    expected, from_ram, from_disk = rig.on_target(round_trips)
    _require_close(from_ram, expected, _SAME_KERNELS, "those before saving")
    return _require_close(from_disk, expected, _SAME_KERNELS, "those before saving")


def _draft(write: Callable[[Path], tuple[Path, Path | None]], name: str, rig: Rig) -> str:
    """These targets are sure of every token, so rounding can't change their text."""
    target, draft = write(rig.folder / name)
    rig.use(target, DraftModel(describe(draft)) if draft else HEAD)
    drafted = rig.ask().result()
    rig.raise_draft_failure()
    rig.switch(OFF)
    require(drafted.tokens == rig.ask().result().tokens, "the reply differs from plain decoding's")
    require(drafted.stats.accepted, "no draft token was accepted")
    return f"the same reply, {drafted.stats.accepted} of {drafted.stats.drafted} accepted"


def _with_itself(folder: Path) -> tuple[Path, Path]:
    target = wired_features.write_target(folder / "target.gguf")
    return target, target


def _with_other_tokenizer(folder: Path) -> tuple[Path, Path]:
    target = wired_features.write_target(folder / "target.gguf")
    return target, wired_features.write_target(folder / "draft.gguf", reverses_ids=True)


def _batching(rig: Rig) -> str:
    target, draft = _with_itself(rig.folder / "batching")
    rig.use(target, DraftModel(describe(draft)))
    messages = [(Text("ab" * count),) for count in (1, 20, 21)]
    together = [job.result().tokens for job in [rig.ask(message) for message in messages]]
    alone = [rig.ask(message).result().tokens for message in messages]
    require(together == alone, "a reply differs from the one that it gets alone")
    return "three requests at once get their own replies"


def _exact(rig: Rig) -> str:
    exact = Speculation(lookup=False, draft_tokens=3, exact=True)
    draft = DraftModel(describe(tiny.write(rig.folder / "near.gguf", noise=0.1)))
    rig.use(_model(rig, "dense"), draft, exact)
    if why := rig.engine.pairing.why_plain:
        return f"no draft is used: {why}"

    def reply_and_next_logits() -> tuple[list[int], bytes]:
        rig.on_target(lambda target: None)
        reply = rig.ask().result()
        logits = rig.engine.submit(lambda e, _: e.target.cache.forward([_TEXT[0]], 1).tobytes())
        return reply.tokens, logits.result()

    drafted = reply_and_next_logits()
    rig.switch(OFF, exact)
    require(drafted == reply_and_next_logits(), "the probe is wrong: a draft changed the rounding")
    if padded := rig.on_target(lambda target: target.losslessness.padded_width):
        return f"bit for bit, with every pass padded to {padded} tokens"
    known = rig.on_target(lambda target: target.losslessness.exactness)
    assert known
    return f"bit for bit at {len(known.widths)} widths, up to {known.widths[-1]}"


def _image(rig: Rig) -> str:
    folder = rig.folder / "image"
    target = pictures.write_seeing(folder, "qwen2vl_merger")
    found = []
    for load in (ON_CPU, {}):
        rig.use(target, LOOKUP, mmproj=str(next(folder.glob("mmproj*"))), **load)
        rig.ask((pictures.image(), Text("?")), tokens=4).result()
        found.append(rig.engine.submit(lambda e, _: e.target.cache.prompt_logits).result())
    expected, logits = found
    assert logits is not None and expected is not None
    return _require_close(logits, expected, _ROUNDING, "llama.cpp's on the CPU")


def checks(has_gpu: bool) -> Iterator[tuple[str, Check]]:
    experts_in_ram = {"gpu_layers": -1, "n_cpu_moe": -1}
    placements: dict[str, tuple[str, dict[str, Any]]] = {
        "dense model": ("dense", {}),
        "q8_0 KV cache": ("dense", {"cache_type": "q8_0"}),
        "sliding window": ("sliding", {}),
        "hybrid model": ("delta", {}),
        "mixture of experts": ("experts", {}),
    }
    if has_gpu:
        placements["partial offload"] = "dense", {"gpu_layers": 2, "kernels": "own"}
        placements["experts in RAM"] = "experts", experts_in_ram | {"kernels": "stock"}
        placements["experts in RAM, packed"] = "experts", experts_in_ram | {"kernels": "own"}
    for name, (kind, load) in placements.items():
        yield name, functools.partial(_placement, kind, load)
    yield "rollback", functools.partial(_rollback, "dense", 4)
    yield "rollback, sliding window", functools.partial(_rollback, "sliding", 4)
    yield "rollback, hybrid", functools.partial(_rollback, "delta", 4)
    yield "rollback to a snapshot", functools.partial(_rollback, "delta", 20)
    yield "saved cache", functools.partial(_saved_cache, "sliding")
    yield "saved cache, hybrid", functools.partial(_saved_cache, "delta")
    pairs: dict[str, Callable[[Path], tuple[Path, Path | None]]] = {
        "draft model": _with_itself,
        "another tokenizer": _with_other_tokenizer,
        "MTP head": functools.partial(wired_mtp.write, kind="inside"),
        "Gemma's assistant": functools.partial(wired_mtp.write, kind="assistant"),
        "EAGLE-3 head": functools.partial(wired_features.write, kind="eagle3"),
        "DFlash head": functools.partial(wired_features.write, kind="dflash"),
        "DSpark head": functools.partial(wired_features.write, kind="dspark"),
    }
    for name, write in pairs.items():
        yield name, functools.partial(_draft, write, name)
    yield from {"batching": _batching, "image": _image, "--exact": _exact}.items()
