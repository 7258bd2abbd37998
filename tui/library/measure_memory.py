"""Dry runs in llama.cpp: whether a file loads, and the sizes of its KV caches and compute buffer.

Nothing here depends on the architecture, so estimates are right for any that llama.cpp supports.
"""

import atexit
import logging
import threading
from dataclasses import asdict, dataclass, replace
from typing import Any

from tui.base.child_process import ChildFailed, ChildProcess
from tui.base.errors import explain
from tui.library import heads
from tui.library.info import ContextMemory, KVCacheSize, ModelInfo

# The compute buffer is measured at these context and batch sizes, and assumed linear in each.
CONTEXTS = (1024, 32768)
BATCHES = (128, 512)
_ROLLBACK_DEPTH = 7

_child = ChildProcess(
    ["-m", "tui.native.dry_run"],
    {
        # A dry run needs no GPU, and initializing one would take some VRAM.
        **dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "-1"),
        "GGML_VK_VISIBLE_DEVICES": "",
        "GGML_NO_BACKTRACE": "1",  # otherwise ggml starts a debugger on abort
    },
)
_child_lock = threading.Lock()
atexit.register(_child.close)
_failures: dict[str, str] = {}  # by the model's key


class LoadRejected(Exception):
    """llama.cpp's reason for not loading the file."""


@dataclass(frozen=True)
class _Trial:
    n_ctx: int
    batch: int
    swa_ring: bool = False
    rollback: int = 0
    cache_type: str = "f16"


_GRID = [_Trial(n_ctx, batch) for batch in BATCHES for n_ctx in CONTEXTS]
_RING_TRIAL = _Trial(CONTEXTS[-1], BATCHES[0], swa_ring=True, rollback=_ROLLBACK_DEPTH)


def _dry_run(model: ModelInfo, trials: list[_Trial], as_head: bool) -> dict[str, Any]:
    """The child process's answer. Raises `ChildFailed` if it gave none.

    Loading the tokenizer is slow, so the first attempt skips it.
    """
    answer = None
    for bare_vocabulary in (model.vocabulary.size, 0):
        request = {
            "path": model.path,
            "model": {
                "head_layers": model.head is not None,
                "hidden": "outputs" if as_head else heads.hidden_states(model),
                "bare_vocabulary": bare_vocabulary and (model.family, bare_vocabulary),
            },
            "target": model.feature_head and (model.feature_head.width, model.vocabulary.size),
            "trials": [{"options": asdict(trial), "as_head": as_head} for trial in trials],
        }
        with _child_lock:
            answer = _child.request(request)  # None need not mean a crash: it also exits when idle
            if answer is None and _child.crashed:
                if _child.request({}) is None:
                    raise ChildFailed("llama.cpp crashes as it starts.")
                answer = {"refusal": "it aborts on this file's metadata"}
        if answer is not None and "refusal" not in answer:
            break
    if answer is None:
        raise ChildFailed("It took too long.")
    if "failure" in answer:
        raise ChildFailed(answer["failure"])
    if "refusal" in answer:
        raise LoadRejected(answer["refusal"])
    return dict(answer)


def measure(model: ModelInfo, as_head: bool = False) -> ContextMemory:
    """The memory requirements of the model, or of its head. Raises `LoadRejected`.

    They are empty if any dry run failed, and `failures` then says why.
    """
    failure = None
    try:
        return _measure(model, as_head)
    except (ChildFailed, OSError) as error:
        warning = f"The dry run of {model.name} failed, so its memory estimate is too low."
        failure = f"{warning} {explain(error)}"
        logging.getLogger("draftdeck").warning("%s", failure)
        return ContextMemory()
    finally:
        if failure:
            _failures[model.key] = failure
        elif not as_head or model.is_head:  # an inner head is measured after its model
            _failures.pop(model.key, None)


def can_quantize_cache(model: ModelInfo) -> bool:
    """llama.cpp refuses that for some sizes of attention head."""
    try:
        _dry_run(model, [replace(_GRID[0], cache_type="q8_0")], as_head=False)
    except (ChildFailed, LoadRejected, OSError):
        return False
    return True


def failures(*models: ModelInfo | None) -> list[str]:
    """A warning for each of these models whose latest dry run failed."""
    return [_failures[model.key] for model in models if model and model.key in _failures]


def _measure(model: ModelInfo, as_head: bool) -> ContextMemory:
    answer = _dry_run(model, [*_GRID, _RING_TRIAL], as_head)
    *grid, ring_result = answer["contexts"]
    caches = []
    for full, with_ring in zip(grid[-1]["caches"], ring_result["caches"], strict=False):
        layers = tuple(full["layers"])
        if full["state"]:
            bytes_per_rollback = (with_ring["size"] - full["size"]) // _ROLLBACK_DEPTH
            caches.append(
                KVCacheSize(layers, state=full["size"], bytes_per_rollback=bytes_per_rollback)
            )
        else:
            bytes_per_token = full["size"] / CONTEXTS[-1]
            caches.append(
                KVCacheSize(
                    layers, bytes_per_token, sliding_window=with_ring["size"] < full["size"]
                )
            )
    ring_grid = grid
    if any(cache.sliding_window for cache in caches):
        ring_trials = [replace(trial, swa_ring=True) for trial in _GRID]
        ring_grid = _dry_run(model, ring_trials, as_head)["contexts"]
    return ContextMemory(tuple(caches), _scratch(grid), _scratch(ring_grid), answer["window"])


def _scratch(contexts: list[dict[str, Any]]) -> tuple[int, ...]:
    return tuple(context["scratch"] for context in contexts)
