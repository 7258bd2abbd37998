"""Attention against numpy."""

import ctypes
from dataclasses import dataclass, replace

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tui.native import kernel_library
from tui.native.graph import Graph
from tui.native.runtime import ggml

pytestmark = pytest.mark.usefixtures("own_kernels")
each_cache = pytest.mark.parametrize("kind", [Type.F16, Type.Q8_0], ids=lambda kind: kind.name)


@dataclass
class Case:
    """The queries are those of the last tokens in the cache."""

    kind: Type
    queries: np.ndarray  # token, head, element
    keys: np.ndarray  # cell, cache head, element
    values: np.ndarray
    window: int = 1 << 20
    cap: float = 0.0
    sinks: np.ndarray | None = None

    @property
    def scale(self):
        return self.keys.shape[-1] ** -0.5

    def visible(self):
        age = np.arange(len(self.keys))[-len(self.queries) :, None] - np.arange(len(self.keys))
        return (age >= 0) & (age < self.window)

    def part(self, first, end):
        """The pass over some of the same tokens."""
        cells = len(self.keys) - len(self.queries) + end
        queries = self.queries[first:end]
        return replace(self, queries=queries, keys=self.keys[:cells], values=self.values[:cells])


def make(rng, kind, tokens, cells, heads=(4, 2), sizes=(64, 64), **options):
    queries = 2 * rng.standard_normal((tokens, heads[0], sizes[0]), np.float32)
    keys, values = (rng.standard_normal((cells, heads[1], size), np.float32) for size in sizes)
    return Case(kind, queries, keys, values, **options)


def expected(case):
    sharing = case.queries.shape[1] // case.keys.shape[1]
    keys, values = (
        gguf.dequantize(gguf.quantize(cache, case.kind), case.kind).repeat(sharing, axis=1)
        for cache in (case.keys, case.values)
    )
    scores = np.einsum("the,che->htc", case.queries.astype(np.float64), keys) * case.scale
    if case.cap:
        scores = case.cap * np.tanh(scores / case.cap)
    scores = np.where(case.visible(), scores, -np.inf)
    peak = scores.max(axis=-1, keepdims=True)
    weights = np.exp(scores - peak)
    total = weights.sum(axis=-1, keepdims=True)
    if case.sinks is not None:
        total += np.exp(case.sinks[:, None, None] - peak)
    return np.einsum("htc,che->the", weights / total, values)


def attend(case, threads=2, listed=False, shuffle=None, alibi=0.0):
    """As llama.cpp asks for it: over a list of the cells in use, or else over the whole cache.

    Cells that aren't in use hold NaN.
    """
    visible = case.visible()
    room = len(case.keys) + 77
    used = np.flatnonzero(visible.any(axis=0)) if listed else np.arange(len(case.keys))
    cells = shuffle.permutation(room)[: len(used)] if shuffle else used
    mask = np.full((len(visible), room), -np.inf, np.float16)
    mask[:, : len(used)][visible[:, used]] = 0
    with Graph() as graph:
        sources = [graph.swap_axes(graph.tensor(case.queries))]
        for cache in (case.keys, case.values):
            rows = gguf.quantize(cache[used], case.kind).view(np.uint8)
            stored = np.full((room, *rows.shape[1:]), 0xFF, np.uint8)
            stored[cells] = rows
            sources.append(graph.swap_axes(graph.tensor(stored, case.kind)))
        sources.append(graph.tensor(mask))
        if listed:
            padded = np.pad(cells, (0, room - len(cells)), constant_values=-1)
            sources.append(graph.tensor(padded.astype(np.int32)))
        name = "ggml_flash_attn_ext_rows" if listed else "ggml_flash_attn_ext"
        result = graph.operation(name, *sources, numbers=(case.scale, alibi, case.cap))
        if case.sinks is not None:
            add = ggml("ggml_flash_attn_ext_add_sinks", None, ctypes.c_void_p, ctypes.c_void_p)
            add(result, graph.tensor(case.sinks))
        return graph.compute(result, threads)[0]


def assert_matches(case, **options):
    found = attend(case, **options)
    assert kernel_library.uncovered() is None
    slack = 2e-5 * np.abs(case.values).max()
    np.testing.assert_allclose(found, expected(case), atol=slack, rtol=0)


@each_cache
@pytest.mark.parametrize(
    "sizes",
    [(32, 32), (64, 64), (80, 80), (96, 96), (128, 128), (192, 128), (256, 256), (576, 512)],
)
def test_random_shapes(kind, sizes):
    if kind == Type.Q8_0 and sizes[0] % 32:
        sizes = (160, 160)
    rng = np.random.default_rng(sizes)
    for turn, heads in enumerate([(1, 1), (9, 3), (11, 11), (8, 1), (14, 2)]):
        tokens = int(rng.integers(1, (3, 9, 60)[turn % 3]))
        case = make(rng, kind, tokens, tokens + int(rng.integers(300)), heads, sizes)
        assert_matches(case, threads=1 + turn, listed=turn > 1, shuffle=rng if turn > 2 else None)


@each_cache
@pytest.mark.parametrize("window", [1, 7, 40, 1000])
@pytest.mark.parametrize("cap", [0.0, 3.0])
@pytest.mark.parametrize("sinks", [None, np.array([-50, 0, 4, 50], np.float32)])
def test_windows_soft_caps_and_sinks(kind, window, cap, sinks):
    rng = np.random.default_rng(window)
    case = make(rng, kind, 13, 150, window=window, cap=cap, sinks=sinks)
    assert_matches(case, listed=True)
    assert_matches(case, threads=3)


@each_cache
@pytest.mark.parametrize("window", [21, 1000])
def test_a_token_gets_the_same_bits_however_the_pass_is_cut(kind, window):
    rng = np.random.default_rng(0)
    case = make(rng, kind, 70, 290, (12, 6), window=window, cap=30, sinks=np.ones(12, np.float32))
    whole = attend(case, 1)
    for turn, width in enumerate((1, 2, 3, 5, 8, 17, 33)):
        for first in range(0, 70 - width, 9):
            part = attend(case.part(first, first + width), 1 + (turn + first) % 5, listed=True)
            assert part.tobytes() == whole[first : first + width].tobytes()


def test_extreme_scores_and_values():
    rng = np.random.default_rng(1)
    case = make(rng, Type.F16, 4, 100)
    case.queries *= np.array([0, 1e-30, 1e4, 1e20], np.float32)[:, None, None]
    case.values = 65504 * np.sign(case.values)
    assert_matches(case)
    assert_matches(replace(case, cap=50))


def test_a_query_that_sees_nothing_gives_zeros():
    assert not attend(make(np.random.default_rng(2), Type.F16, 3, 20, window=0)).any()


@each_cache
def test_a_pass_too_large_for_its_shares_to_wait_in_memory_gives_the_same_bits(kind):
    case = make(np.random.default_rng(3), kind, 128, 1500, (32, 8), window=1300)
    whole = attend(case, 3, listed=True)
    for first in (0, 60, 126):
        part = case.part(first, first + 2)
        assert_matches(part, listed=True)
        assert attend(part, listed=True).tobytes() == whole[first : first + 2].tobytes()


@pytest.mark.parametrize(
    ("kind", "size", "alibi"), [(Type.Q4_0, 64, 0), (Type.F16, 40, 0), (Type.F16, 64, 8)]
)
def test_what_is_not_covered_is_left_to_llama_cpp_and_reported(kind, size, alibi):
    case = make(np.random.default_rng(4), kind, 3, 50, sizes=(size, size))
    np.testing.assert_allclose(attend(case, alibi=alibi), expected(case), atol=0.1)
    assert kernel_library.uncovered() == "FLASH_ATTN_EXT"
