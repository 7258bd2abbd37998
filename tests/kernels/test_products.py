"""Each product against numpy, on weights that gguf's own Python code decodes."""

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.support import rounding
from tui.native import kernel_library
from tui.native.graph import Graph

pytestmark = pytest.mark.usefixtures("own_kernels")

# For each type: where its f16 scales lie in a block, and how its inputs are rounded.
BLOCKS_32, BLOCKS_256, WIDE, FLOATS = 32, 256, "wide", "floats"
TYPES = {
    Type.Q4_0: ([0], BLOCKS_32),
    Type.Q5_0: ([0], BLOCKS_32),
    Type.MXFP4: ([], BLOCKS_32),
    Type.Q2_K: ([80, 82], BLOCKS_256),
    Type.Q3_K: ([108], BLOCKS_256),
    Type.Q4_K: ([0, 2], BLOCKS_256),
    Type.Q5_K: ([0, 2], BLOCKS_256),
    Type.Q6_K: ([208], BLOCKS_256),
    Type.Q8_0: ([0], WIDE),
    Type.IQ4_NL: ([0], WIDE),
    Type.IQ4_XS: ([0], WIDE),
    Type.F32: ([], FLOATS),
    Type.F16: ([], FLOATS),
    Type.BF16: ([], FLOATS),
}
each_type = pytest.mark.parametrize("kind", TYPES, ids=lambda kind: kind.name)


def make_weights(rng, kind, shape, fill=None):
    """Any bytes are valid codes. Only the scales have to be numbers."""
    if TYPES[kind][1] is FLOATS:
        return gguf.quantize(rng.standard_normal(shape, np.float32), kind).view(np.uint8)
    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (np.prod(shape) // size, block_bytes), np.uint8)
    if fill is not None:
        blocks[:] = fill
    for at in TYPES[kind][0]:
        blocks[:, at : at + 2] = rng.normal(size=(len(blocks), 1)).astype(np.float16).view(np.uint8)
    if kind == Type.MXFP4:
        blocks[:, 0] = rng.integers(120, 132, len(blocks))
    return blocks.reshape(*shape[:-1], -1)


def rounded(kind, inputs):
    """The inputs as the kernel is meant to see them."""
    if TYPES[kind][1] is FLOATS:
        return inputs.astype(np.float64)
    if TYPES[kind][1] is WIDE:
        return rounding.in_fours(inputs)
    return rounding.in_blocks(inputs, TYPES[kind][1])


def assert_matches(found, kind, weights, inputs):
    left, right = rounded(kind, inputs), gguf.dequantize(weights, kind).astype(np.float64).T
    # Floats lose a little of the terms' magnitudes, however much those cancel.
    slack = 4e-6 * np.abs(left).sum(axis=-1, keepdims=True) * np.abs(right).max(axis=0)
    assert (np.abs(found - left @ right) <= slack + 1e-37).all()


def multiply(kind, weights, inputs, threads=2, ids=None):
    with Graph() as graph:
        sources = [graph.weights(weights, kind, experts=ids is not None), graph.tensor(inputs)]
        if ids is None:
            result = graph.compute(graph.operation("ggml_mul_mat", *sources), threads)
        else:
            product = graph.operation("ggml_mul_mat_id", *sources, graph.tensor(ids))
            result = graph.compute(product, threads)
    assert kernel_library.uncovered() is None
    return result.reshape(result.shape[-inputs.ndim :])


def random_columns(rng, kind):
    size = gguf.GGML_QUANT_SIZES[kind][0]
    return size * int(rng.integers(1, 600 // size + 2))


@each_type
def test_random_shapes(kind):
    rng = np.random.default_rng(kind.value)
    for tokens in (1, 1, 1, 1, *range(1, 14), 31, 32, 33, 36, 41, 128):
        columns = random_columns(rng, kind)
        weights = make_weights(rng, kind, (int(rng.integers(1, 100)), columns))
        inputs = rng.standard_normal((tokens, columns), np.float32)
        assert_matches(multiply(kind, weights, inputs, 1 + tokens % 5), kind, weights, inputs)


@each_type
def test_a_token_gets_the_same_bits_at_any_width_and_on_any_threads(kind):
    rng = np.random.default_rng(kind.value)
    weights = make_weights(rng, kind, (83, 768))
    inputs = rng.standard_normal((19, 768), np.float32)
    alone = np.concatenate([multiply(kind, weights, row[None], 1) for row in inputs])
    for width in range(1, 20):
        together = multiply(kind, weights, inputs[-width:], 1 + width % 5)
        assert together.tobytes() == alone[-width:].tobytes()


@each_type
@pytest.mark.parametrize("fill", [0x00, 0x7F, 0x80, 0xFF, None])
def test_extreme_codes_and_inputs_overflow_nothing(kind, fill):
    rng = np.random.default_rng(1)
    weights = make_weights(rng, kind, (32, 512), fill)
    ones, noise = np.ones(512), rng.normal(size=512)
    outlier = np.where(np.arange(512) == 77, 1e5, noise)
    rows = [ones, -ones, np.resize([1, 1, -1, -1], 512), 0 * ones, outlier]
    inputs = np.array([*rows, 1e25 * noise, 1e-25 * noise, 1e-42 * noise], np.float32)
    assert_matches(multiply(kind, weights, inputs), kind, weights, inputs)


@pytest.mark.parametrize("spread", [0, 1])
def test_rounding_in_fours_is_about_as_fine_as_q8_0_and_finer_with_outliers(spread):
    rng = np.random.default_rng(8)
    inputs = (rng.normal(size=(64, 512)) * rng.lognormal(0, spread, 512)).astype(np.float32)
    identity = gguf.quantize(127 * np.eye(512, dtype=np.float32), Type.Q8_0)
    ours = multiply(Type.Q8_0, identity, inputs) / 127 - inputs
    theirs = gguf.dequantize(gguf.quantize(inputs, Type.Q8_0), Type.Q8_0) - inputs
    assert ours.std() < (0.6 if spread else 1.15) * theirs.std()


def test_the_least_and_a_great_mxfp4_scale():
    rng = np.random.default_rng(2)
    weights = make_weights(rng, Type.MXFP4, (16, 32))
    weights[:, 0] = np.resize([0, 1, 2, 150], 16)
    inputs = 1e20 * rng.standard_normal((1, 32), np.float32)
    assert_matches(multiply(Type.MXFP4, weights, inputs), Type.MXFP4, weights, inputs)


@each_type
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_input_that_is_no_number_shows_in_its_own_token_alone(kind, bad):
    rng = np.random.default_rng(3)
    weights, inputs = make_weights(rng, kind, (16, 256)), rng.standard_normal((3, 256), np.float32)
    inputs[1, 100] = bad
    found = multiply(kind, weights, inputs)
    assert not np.isfinite(found[1]).any()
    assert_matches(found[::2], kind, weights, inputs[::2])


@each_type
@pytest.mark.parametrize("shared_input", [True, False])
def test_experts(kind, shared_input):
    rng = np.random.default_rng(kind.value)
    for threads, tokens in enumerate((1, 2, 7, 9, 40), 1):
        columns = random_columns(rng, kind)
        weights = make_weights(rng, kind, (6, int(rng.integers(1, 50)), columns))
        ids = np.array([rng.permutation(6)[:3] for _ in range(tokens)], np.int32)
        inputs = rng.standard_normal((tokens, 1 if shared_input else 3, columns), np.float32)
        found = multiply(kind, weights, inputs, threads, ids)
        for (token, slot), expert in np.ndenumerate(ids):
            row = inputs[token, 0 if shared_input else slot]
            assert_matches(found[token, slot], kind, weights[expert], row)
        assert multiply(kind, weights, inputs[-1:], 1, ids[-1:]).tobytes() == found[-1].tobytes()


def test_a_slot_with_no_expert_gives_zeros():
    rng = np.random.default_rng(9)
    weights, inputs = make_weights(rng, Type.Q8_0, (2, 16, 64)), np.ones((1, 1, 64), np.float32)
    found = multiply(Type.Q8_0, weights, inputs, ids=np.array([[-1, 1]], np.int32))[0]
    assert not found[0].any()
    assert_matches(found[1], Type.Q8_0, weights[1], inputs[0, 0])


def test_a_stack_of_matrices_is_shared_out_over_the_inputs():
    rng = np.random.default_rng(4)
    weights = make_weights(rng, Type.Q8_0, (3, 21, 64))
    inputs = rng.standard_normal((2, 6, 5, 64), np.float32)
    found = multiply(Type.Q8_0, weights, inputs, 3)
    for index in range(6):
        assert_matches(found[:, index], Type.Q8_0, weights[index // 2], inputs[:, index])


@each_type
def test_rows_are_looked_up_in_a_packed_table(kind):
    rng = np.random.default_rng(5)
    weights, ids = make_weights(rng, kind, (37, 512)), rng.permutation(37).astype(np.int32)
    with Graph() as graph:
        rows = graph.operation("ggml_get_rows", graph.weights(weights, kind), graph.tensor(ids))
        found = graph.compute(rows, 3)[0, 0]
    np.testing.assert_allclose(found, gguf.dequantize(weights, kind)[ids], rtol=1e-6, atol=1e-4)


def test_weights_that_ggml_reads_too_are_unpacked_and_still_multiply_alike():
    rng = np.random.default_rng(6)
    weights, inputs = make_weights(rng, Type.F32, (40, 24)), np.ones((2, 24), np.float32)
    with Graph() as graph:
        tensor = graph.weights(weights, Type.F32)
        product = graph.operation("ggml_mul_mat", tensor, graph.tensor(inputs))
        before = graph.compute(product, 2)
        squares = graph.compute(graph.operation("ggml_sqr", tensor), 2)[0, 0]
        assert np.array_equal(squares, weights.view(np.float32) ** 2)
        assert np.array_equal(graph.compute(product, 2), before)


def test_a_type_with_no_kernel_is_left_to_llama_cpp_and_reported():
    values = np.random.default_rng(7).standard_normal((16, 64), np.float32)
    with Graph() as graph:
        weights = graph.weights(gguf.quantize(values, Type.Q4_1), Type.Q4_1)
        found = graph.compute(graph.operation("ggml_mul_mat", weights, graph.tensor(values)), 2)
    assert kernel_library.uncovered() == "MUL_MAT"
    np.testing.assert_allclose(found[0, 0], values @ values.T, atol=3)
