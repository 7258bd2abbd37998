"""Attention without a KV cache, and an encoder's other operations, against numpy."""

import ctypes
import itertools

import numpy as np
import pytest

from tui.native import kernel_library
from tui.native.graph import F16, Graph
from tui.native.runtime import ggml

pytestmark = pytest.mark.usefixtures("own_kernels")


def make(seed, tokens, heads=(4, 2), size=64):
    rng = np.random.default_rng(seed)
    shapes = [(count, tokens, size) for count in (heads[0], heads[1], heads[1])]
    return [rng.standard_normal(shape).astype(np.float16).astype(np.float32) for shape in shapes]


def attend(queries, keys, values, mask=None, threads=2, cap=0.0):
    cast = ggml("ggml_cast", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)
    with Graph() as graph:
        cells = [cast(graph._arena, graph.tensor(data), F16) for data in (keys, values)]
        for tensor in cells:
            graph._allocate(tensor, graph._buffer_type)
        biases = None if mask is None else graph.tensor(mask.astype(np.float16))
        sources = (graph.tensor(queries), *cells, biases)
        result = graph.operation("ggml_flash_attn_ext", *sources, numbers=(0.25, 0, cap))
        found = graph.compute(result, threads)[0]
    assert kernel_library.uncovered() is None
    return found


def expected(queries, keys, values, mask=0, cap=0.0):
    keys, values = (data.repeat(len(queries) // len(keys), axis=0) for data in (keys, values))
    scores = np.einsum("hte,hce->htc", queries.astype(np.float64), keys) * 0.25
    weights = np.exp((cap * np.tanh(scores / cap) if cap else scores) + mask)
    return np.einsum("htc,hce->the", weights / weights.sum(axis=-1, keepdims=True), values)


@pytest.mark.parametrize(("tokens", "size"), [(1, 8), (33, 72), (150, 64), (257, 32)])
@pytest.mark.parametrize("cap", [0.0, 3.0])
def test_every_token_sees_every_other_without_a_mask(tokens, size, cap):
    case = make(tokens, tokens, size=size)
    np.testing.assert_allclose(attend(*case, cap=cap), expected(*case, cap=cap), atol=2e-5)


def test_a_text_gets_the_same_bits_wherever_it_lies_in_a_batch():
    lengths = (3, 50, 1, 17, 64, 30)
    case, texts = make(0, sum(lengths)), np.repeat(range(len(lengths)), lengths)
    mask = np.where(texts[:, None] == texts, 0, -np.inf)
    whole = attend(*case, mask, threads=3)
    np.testing.assert_allclose(whole, expected(*case, mask), atol=2e-5)
    for first, end in itertools.pairwise([0, *itertools.accumulate(lengths)]):
        alone = attend(*(data[:, first:end] for data in case), threads=1)
        assert alone.tobytes() == whole[first:end].tobytes()


def gelu(values):
    with Graph() as graph:
        return graph.compute(graph.operation("ggml_gelu", graph.tensor(values)), 3)[0]


def test_gelu_is_exact_to_a_float_and_keeps_a_nan():
    x = 3 * make(1, 70)[0]
    x[0, 0, :5] = 0, 1e30, -1e4, 12, np.nan
    exact = x.astype(np.float64)
    exact = exact / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (exact + 0.044715 * exact**3)))
    np.testing.assert_allclose(gelu(x), exact, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("added", [(0, 0, 250, 0), (0, 3, 1, 0), (5, 0, 2, 0)])
def test_padding_adds_zeros(added):
    pad = ggml("ggml_pad", ctypes.c_void_p, *[ctypes.c_void_p] * 2, *[ctypes.c_int] * 4)
    values = make(2, 7)[0]
    with Graph() as graph:
        padded = pad(graph._arena, graph.tensor(values), *added)
        graph._allocate(padded, graph._buffer_type)
        found = graph.compute(padded, 3)
    assert (found == np.pad(values[None], [(0, count) for count in reversed(added)])).all()
