"""The dry-run process: llama.cpp loads a model without allocating memory, and reports the sizes.

It is a separate process because llama.cpp aborts on some damaged files.
"""

import contextlib
import json
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from tui.base.errors import DeckError, explain
from tui.native import feature_head
from tui.native.context import Context
from tui.native.runtime import CapturedLog, api
from tui.native.stand_in import stand_in
from tui.native.weights import Options, Refused, Weights

_MAX_SECONDS = 30
_IDLE_SECONDS = 5
_LAYER = re.compile(r"layer\s+(\d+): dev =")
_CACHE = re.compile(r"(?<!buffer) size =\s*([0-9.]+) MiB")


def _caches(log: CapturedLog) -> list[dict[str, Any]]:
    """Parse llama.cpp's log, where each KV cache lists its layers and then its size."""
    caches: list[dict[str, Any]] = []
    layers: list[int] = []
    for line in log.lines:
        if layer := _LAYER.search(line):
            layers.append(int(layer[1]))
        elif layers and (size := _CACHE.search(line)):
            size_bytes = int(float(size[1]) * (1 << 20))
            caches.append({"layers": layers, "size": size_bytes, "state": "rs_seq" in line})
            layers = []
    return caches


def _measure(
    weights: Weights, options: Options, as_head: bool, target: Context | None
) -> dict[str, Any]:
    if target:
        context = feature_head.open_context(weights, options, target)
    else:
        context = Context(weights, options, as_head=as_head)
    context.close()
    return {"caches": _caches(context.log), "scratch": context.buffers["CPU", "compute"]}


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    if not request:  # it only asks whether this process works
        api.llama_supports_mmap()
        return {}
    options = Options(0, 1, mmap=False, dry=True, **request["model"])
    target_sizes = request["target"]  # for an EAGLE-3, DFlash or DSpark head
    with (
        contextlib.closing(Weights(Path(request["path"]), options, lambda _: True)) as weights,
        stand_in(*target_sizes) if target_sizes else contextlib.nullcontext() as target,
    ):
        return {
            "window": api.llama_model_n_swa(weights.handle),
            "contexts": [
                _measure(weights, replace(options, **trial["options"]), trial["as_head"], target)
                for trial in request["trials"]
            ],
        }


def _serve() -> None:
    signal.alarm(_IDLE_SECONDS)  # SIGALRM ends the process by default, even inside C code
    for line in sys.stdin:
        signal.alarm(_MAX_SECONDS)
        try:
            answer = _answer(json.loads(line))
        except Refused as error:
            answer = {"refusal": error.reason}
        except (DeckError, OSError) as error:
            answer = {"failure": explain(error)}
        print(json.dumps(answer), flush=True)
        signal.alarm(_IDLE_SECONDS)


if __name__ == "__main__":
    _serve()
