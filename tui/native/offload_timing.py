"""Timing the two ways to run weights that stay in RAM beside a GPU."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tui.native import kernel_library
from tui.native.devices import NativeDevice
from tui.native.graph import Graph, quantize
from tui.native.tensors import Tensor

PASS_WIDTH = 3  # a usual one, where each further token wakes other experts
_COLUMNS = 4096
# Passes and uploads are bound by memory, so their matrix must not fit in the processor's cache.
_LARGE_ROWS, _SMALL_ROWS = 32768, 1024
_PREFILL_WIDTH, _TIMINGS = 64, 3


class Costs(NamedTuple):
    """In picoseconds for each weight, and in a prefill for each token too."""

    own_pass: float
    stock_pass: float
    own_prefill: float
    upload: float
    gpu_prefill: float


def _fastest(run: Callable[[], object]) -> float:
    def seconds() -> float:
        started = time.perf_counter()
        run()
        return time.perf_counter() - started

    return min(seconds() for _ in range(_TIMINGS))


def measure(gpu: NativeDevice, ggml_type: int, threads: int) -> Costs:
    rng = np.random.default_rng(0)
    rows = quantize(rng.standard_normal((4, _COLUMNS), np.float32), ggml_type)
    large = np.tile(rows, (_LARGE_ROWS // 4, 1))
    small = large[:_SMALL_ROWS]

    def product(graph: Graph, weights: Tensor, width: int) -> float:
        inputs = graph.tensor(rng.standard_normal((width, _COLUMNS), np.float32))
        result = graph.operation("ggml_mul_mat", weights, inputs)
        return _fastest(lambda: graph.compute(result, threads))

    with Graph() as graph, kernel_library.enabled(True):
        own_pass = product(graph, graph.weights(large, ggml_type), PASS_WIDTH)
        own_prefill = product(graph, graph.weights(small, ggml_type), _PREFILL_WIDTH)
    with Graph() as graph:  # beside a GPU, llama.cpp doesn't repack weights
        stock_pass = product(graph, graph.tensor(large, ggml_type), PASS_WIDTH)
    with Graph(gpu.handle) as graph:
        weights, pinned = graph.tensor(large, ggml_type), graph.pinned(large)
        upload = _fastest(lambda: graph.fill(weights, pinned))
        gpu_prefill = product(graph, graph.tensor(small, ggml_type), _PREFILL_WIDTH)
    in_pass, in_prefill = _LARGE_ROWS * _COLUMNS, _SMALL_ROWS * _COLUMNS * _PREFILL_WIDTH
    seconds = (own_pass, stock_pass, own_prefill, upload, gpu_prefill)
    counts = (in_pass, in_pass, in_prefill, in_pass, in_prefill)
    return Costs(*(round(1e12 * s / count, 3) for s, count in zip(seconds, counts, strict=True)))
