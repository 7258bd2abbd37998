"""The delta net and its convolution against numpy, and in whole models against llama.cpp's."""

import contextlib
from ctypes import c_int64, c_void_p

import numpy as np
import pytest

from tui.native import kernel_library, tensors
from tui.native.graph import Graph
from tui.native.model import NativeModel
from tui.native.runtime import ggml
from tui.native.weights import Options
from tui.selftest import tiny

SIZE = 128
TEXT = np.random.default_rng(0).integers(3, 250, 80).tolist()


def with_integers(graph, name, sources, integers, is_view=False):
    arguments = [c_void_p] * (1 + len(sources)) + [c_int64] * len(integers)
    result = ggml(name, c_void_p, *arguments)(graph._arena, *sources, *integers)
    if is_view:
        ggml("ggml_backend_view_init", c_void_p, c_void_p)(result)
    else:
        graph._allocate(result, graph._buffer_type)
    return result


def make_net(rng, sequences, tokens, size=SIZE):
    def draw(*shape):
        return rng.standard_normal((sequences, *shape), np.float32)

    queries, keys = (draw(tokens, 2, size) / size**0.5 for _ in range(2))
    gates, betas = -np.abs(draw(tokens, 4, 1)), np.abs(np.tanh(draw(tokens, 4, 1)))
    return queries, keys, draw(tokens, 4, size), gates, betas, draw(4, size, size)


def run_net(operands, slots, threads=2):
    """The outputs, and then the snapshots that are written."""
    with Graph() as graph:
        net = with_integers(graph, "ggml_gated_delta_net", [*map(graph.tensor, operands)], [slots])
        values, states = operands[2], operands[5]
        written = values.size + min(slots, values.shape[1]) * states.size
        return graph.compute(net, threads).ravel()[:written]


def delta_net(queries, keys, values, gates, betas, states, slots):
    outputs, snapshots, states = [], [], states.astype(np.float64)
    for t in range(values.shape[1]):
        query, key = (np.tile(some[:, t], (1, 2, 1)) for some in (queries, keys))
        states = states * np.exp(gates[:, t, :, :, None])
        deltas = betas[:, t] * (values[:, t] - np.einsum("shji,shi->shj", states, key))
        states = states + deltas[..., None] * key[:, :, None]
        outputs.append(np.einsum("shji,shi->shj", states, query) / values.shape[-1] ** 0.5)
        snapshots.insert(0, states)
    return np.concatenate([np.stack(outputs, 1).ravel(), np.ravel(snapshots[:slots])])


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize("size", [SIZE, 32])  # the second is left to ggml
@pytest.mark.parametrize(
    ("sequences", "tokens", "slots"), [(1, 1, 1), (1, 2, 4), (3, 5, 1), (2, 9, 3)]
)
def test_the_delta_net(sequences, tokens, slots, size):
    operands = make_net(np.random.default_rng(0), sequences, tokens, size)
    found = run_net(operands, slots, 3)
    np.testing.assert_allclose(found, delta_net(*operands, slots), atol=1e-5)
    assert found.tobytes() == run_net(operands, slots, 1).tobytes()


@pytest.mark.usefixtures("usable_kernels")
def test_the_delta_net_has_the_bits_of_ggml():
    operands = make_net(np.random.default_rng(1), 2, 6)
    expected = run_net(operands, 3)
    with kernel_library.enabled(True):
        assert run_net(operands, 3).tobytes() == expected.tobytes()


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize("read_later", [None, "gathered", "written"])
def test_states_swap_cells_and_copies_that_are_read_are_still_made(read_later):
    *inputs, states = make_net(np.random.default_rng(2), 2, 3)
    size, outputs = states[0].size, inputs[2].size
    values = {"gathered": states.ravel(), "written": delta_net(*inputs, states, 1)[outputs:]}
    with Graph() as graph:

        def view(name, sources, *integers):
            return with_integers(graph, name, sources, integers, is_view=True)

        cache = graph.tensor(states[::-1].reshape(2, size))
        gathered = graph.operation("ggml_get_rows", cache, graph.tensor(np.int32([1, 0])))
        graph.fill(gathered, np.zeros_like(states))
        before = view("ggml_reshape_4d", [gathered], SIZE, SIZE, 4, 2)
        net = with_integers(
            graph, "ggml_gated_delta_net", [*map(graph.tensor, inputs), before], [1]
        )
        written = view("ggml_view_2d", [net], size, 2, 4 * size, 4 * outputs)
        result = view("ggml_cpy", [written, cache])
        if read_later:
            copy = gathered if read_later == "gathered" else written
            result = graph.operation("ggml_add", result, copy)
        found = graph.compute(result, 2).ravel()
        left = np.empty_like(states)
        tensors.read(gathered, left)
    np.testing.assert_allclose(found, values["written"] + values.get(read_later, 0), atol=1e-5)
    assert left.any() == (read_later == "gathered")


def convolve(history, inputs, weights):
    with Graph() as graph:
        joined = with_integers(graph, "ggml_concat", [*map(graph.tensor, (history, inputs))], [0])
        return graph.compute(graph.operation("ggml_ssm_conv", joined, graph.tensor(weights)), 3)[0]


@pytest.mark.usefixtures("own_kernels")
@pytest.mark.parametrize(("channels", "taps"), [(8, 4), (328, 4), (12, 4), (16, 3)])
@pytest.mark.parametrize(("sequences", "tokens"), [(1, 1), (3, 7)])
def test_the_convolution(sequences, tokens, channels, taps):
    shapes = (sequences, channels, taps - 1), (sequences, channels, tokens), (channels, taps)
    rng = np.random.default_rng(0)
    history, inputs, weights = (rng.standard_normal(shape, np.float32) for shape in shapes)
    windows = np.lib.stride_tricks.sliding_window_view(np.dstack([history, inputs]), taps, 2)
    expected = np.einsum("sctw,cw->stc", windows, weights)
    np.testing.assert_allclose(convolve(history, inputs, weights), expected, atol=1e-5)


@pytest.fixture
def opened(tmp_path, usable_kernels):
    """A tiny hybrid whose states have the real size."""
    widths = {"attn_qkv": 4 * SIZE, "attn_gate": 2 * SIZE, "ssm_conv1d": 4 * SIZE, "ssm_norm": SIZE}
    tensors = {}
    for name, values in tiny.tensors_of("delta", len(tiny.vocabulary())):
        part = name.split(".")[-2]
        shape = (widths.get(part, len(values)), *values.shape[1:])
        shape = (tiny.WIDTH, 2 * SIZE) if part == "ssm_out" else shape
        tensors[name] = tiny.random_values(name, shape, 0, 0).astype(np.float32)
    facts = tiny.facts_of("delta", 512)
    facts |= {"ssm.state_size": SIZE, "ssm.inner_size": 2 * SIZE, "ssm.group_count": 1}
    facts = {f"qwen35.{key}": value for key, value in facts.items()}
    facts |= tiny.tokenizer(tiny.vocabulary())
    path = tiny.save(tmp_path / "m.gguf", "qwen35", facts, tensors.items())

    def open_model(threads=1, own=True, **options):
        chosen = Options(512, threads, mmap=False, own_kernels=own, **options)
        return contextlib.closing(NativeModel(path, chosen))

    return open_model


def one_by_one(model, text):
    return np.vstack([model.decode([token], at, 1).copy() for at, token in enumerate(text)])


def test_states_in_the_cache_agree_with_llama_cpp(opened):
    with opened() as own, opened(own=False) as stock:
        assert np.abs(one_by_one(own, TEXT) - one_by_one(stock, TEXT)).max() < 0.02


@pytest.mark.parametrize(("sequences", "rollback"), [(1, 3), (4, 0), (4, 3)])
def test_states_depend_on_neither_rollbacks_nor_neighbours(opened, sequences, rollback):
    """Sequences come in any order and number, so llama.cpp moves their cells about."""
    rng, texts = np.random.default_rng(0), [TEXT[5 * n :] for n in range(sequences)]
    expected = []
    for text in texts:
        with opened() as model:
            expected.append(one_by_one(model, text))
    with opened(3, sequences=sequences, rollback=rollback) as model:
        sequences = model.options.sequences
        handles, lengths = [model.sequence(n) for n in range(sequences)], [0] * sequences
        while max(lengths) < 55:
            chosen = rng.permutation(sequences)[: rng.integers(1, sequences + 1)]
            width = int(rng.integers(1, 5))
            kept = {n: width - int(rng.integers(min(width, rollback + 1))) for n in chosen}
            passes = [
                (handles[n], (texts[n][lengths[n] :][:k] + [7] * 3)[:width], lengths[n], width)
                for n, k in kept.items()
            ]
            for (n, k), rows in zip(kept.items(), model.decode_batch(passes), strict=True):
                # Whether attention is exact beside other sequences is tested elsewhere.
                slack = 0 if model.batch_invariant else 1e-3
                assert np.abs(rows[:k] - expected[n][lengths[n] :][:k]).max() <= slack
                lengths[n] += k
                assert handles[n].truncate(lengths[n])


@pytest.mark.parametrize("kept", [1, 2, 3, 4])
def test_a_deferred_snapshot_is_saved_as_the_state_itself(opened, kept):
    with opened(rollback=3) as plain, opened(2, rollback=3) as model:
        one_by_one(plain, TEXT[: 10 + kept])
        model.decode(TEXT[:10], 0, 1)
        model.decode(TEXT[10:14], 10, 4)
        assert model.truncate(10 + kept)
        assert model.snapshot() == plain.snapshot()
        following = [each.decode([9], 10 + kept, 1).copy() for each in (model, plain)]
    assert np.array_equal(*following)


def test_a_deferred_snapshot_leaves_nothing_to_the_next_text(opened):
    with opened() as fresh, opened(rollback=3) as model:
        one_by_one(model, TEXT[20:30])
        model.decode(TEXT[30:34], 10, 4)
        assert model.truncate(0)
        assert np.array_equal(one_by_one(model, TEXT[:5]), one_by_one(fresh, TEXT[:5]))
