"""Checking draftdeck's kernels against llama.cpp's, for correctness and for speed."""

import functools
import statistics
import time
from collections.abc import Callable

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from tui.native import kernel_library, runtime
from tui.native.graph import Graph, quantize
from tui.native.tensors import F16, Tensor

_Q4_K, _Q8_0 = 12, 8
_TOLERANCE = 0.05  # relative to the largest output; the two quantize activations differently

_ROWS, _COLUMNS = 1024, 2048
_WIDTHS = (1, 4, 8, 32)  # batch widths: plain decoding, two sizes of verification, and prefill
_TIMINGS = 5


def _random(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _matmul(graph: Graph, ggml_type: int) -> Tensor:
    weights = graph.weights(quantize(_random(40, 256), ggml_type), ggml_type)
    return graph.operation("ggml_mul_mat", weights, graph.tensor(_random(3, 256)))


def _attention(graph: Graph) -> Tensor:
    cache = graph.tensor(_random(2, 32, 64).astype(np.float16))
    mask = graph.tensor(np.triu(np.full((3, 32), -np.inf, np.float16), 20))
    query = graph.tensor(_random(4, 3, 64))
    return graph.operation("ggml_flash_attn_ext", query, cache, cache, mask, numbers=(0.1, 0, 0))


def _matches_stock(build: Callable[[Graph], Tensor]) -> bool:
    with Graph() as graph:
        expected = graph.compute(build(graph), 1)
    with Graph() as graph, kernel_library.enabled(True):
        found = graph.compute(build(graph), 1)
        covered = not kernel_library.uncovered()
    return covered and bool(np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max())


@functools.cache
def problem() -> str | None:
    """Why draftdeck's kernels can't be used, as a clause. Tests each of their inner loops once."""
    runtime.start()
    if missing := kernel_library.problem():
        return missing
    matmuls = (functools.partial(_matmul, ggml_type=type_) for type_ in (_Q4_K, _Q8_0, F16))
    if not (all(map(_matches_stock, matmuls)) and _matches_stock(_attention)):
        return "they failed their self-test with this build of llama.cpp"
    return None


@functools.cache
def is_repacked(weight_type: str) -> bool:
    """Whether llama.cpp's kernels for this processor keep weights of this type in a new layout."""
    ggml_type = GGMLQuantizationType.__members__.get(weight_type)
    if ggml_type is None:
        return False
    block_size, block_bytes = GGML_QUANT_SIZES[ggml_type]
    with Graph() as graph:
        zeros = np.zeros((64, _COLUMNS // block_size * block_bytes), np.uint8)
        return graph.is_repacked(graph.weights(zeros, ggml_type))


def speed_over_stock(ggml_type: int) -> float:
    """The speed-up of draftdeck's matrix multiplication over llama.cpp's, for this weight type.

    It uses one thread and the best of several timings, to reduce noise from other processes.
    """
    data = np.tile(quantize(_random(4, _COLUMNS), ggml_type), (_ROWS // 4, 1))
    with Graph() as graph:
        stock = graph.weights(data, ggml_type)
        with kernel_library.enabled(True):
            own = graph.weights(data, ggml_type)

        def seconds(matmul: Tensor) -> float:
            started = time.perf_counter()
            graph.compute(matmul, 1)
            return time.perf_counter() - started

        ratios = []
        for width in _WIDTHS:
            inputs = graph.tensor(_random(width, _COLUMNS))
            matmuls = [graph.operation("ggml_mul_mat", weights, inputs) for weights in (stock, own)]
            timings = [[seconds(matmul) for matmul in matmuls] for _ in range(_TIMINGS)]
            stock_seconds, own_seconds = np.min(timings, axis=0)
            ratios.append(float(stock_seconds / own_seconds))
    return statistics.geometric_mean(ratios)
