"""Whole models on the kernels, through llama.cpp."""

import contextlib

import numpy as np
import pytest

from tui.native.model import NativeModel
from tui.native.quantize import quantize
from tui.native.weights import Options
from tui.selftest import tiny

pytestmark = pytest.mark.usefixtures("usable_kernels")
TEXT = np.random.default_rng(0).integers(3, 250, 300).tolist()


def opened(path, threads=1, own=True, **options):
    chosen = Options(512, threads, mmap=False, own_kernels=own, **options)
    return contextlib.closing(NativeModel(path, chosen))


def read(model, widths):
    """The logits after each token, by position, as far as passes of these widths give them.

    Wide passes come after a round of wrong guesses, which is taken back.
    """
    rows, start = {}, 0
    while start < len(TEXT):
        for width in widths:
            if tokens := TEXT[start : start + width]:
                if width > 1:
                    model.decode([7] * 5, start, 1)
                    model.truncate(start)
                logits = model.decode(tokens, start, min(len(tokens), 32))
                start += len(tokens)
                rows.update(enumerate(logits.copy(), start - len(logits)))
    return rows


@pytest.mark.parametrize("kind", ["dense", "sliding", "experts"])
@pytest.mark.parametrize(
    ("quantization", "cache"), [(None, "f16"), ("F16", "q8_0"), ("Q8_0", "f16"), ("Q4_0", "q8_0")]
)
def test_logits_depend_on_neither_the_cuts_nor_the_threads(tmp_path, kind, quantization, cache):
    path = tiny.write(tmp_path / "m.gguf", kind)
    if quantization:
        quantize(path, path := tmp_path / "q.gguf", quantization, 1)
    with opened(path, cache_type=cache) as model:
        single = read(model, [1])
    for threads, widths in enumerate([[128], [2, 3, 5, 7, 9, 32], [4, 100, 1], [17, 8]], 2):
        with opened(path, threads, cache_type=cache) as model:
            for position, row in read(model, widths).items():
                assert row.tobytes() == single[position].tobytes()
            assert model.batch_invariant


@pytest.mark.parametrize("kind", ["recurrent", "hybrid", "delta"])
def test_a_recurrent_state_depends_on_neither_the_cuts_nor_the_threads(tmp_path, kind):
    path, found = tiny.write(tmp_path / "m.gguf", kind), set()
    for threads, width in enumerate([1, 2, 7, 33, 128], 1):
        with opened(path, threads, rollback=3) as model:
            for start in range(0, len(TEXT), width):
                logits = model.decode(TEXT[start : start + width], start, 1)
            found.add(logits.tobytes())
            assert model.batch_invariant
    assert len(found) == 1


def test_threads_that_come_late_to_a_chain_change_nothing(tmp_path):
    """With many more threads than cores, helpers are preempted at every point of a pass."""
    path = tiny.write(tmp_path / "m.gguf", "experts")
    with opened(path) as alone, opened(path, 12) as crowded:
        for start, token in enumerate(TEXT[:60]):  # llama.cpp reuses one graph for all of these
            expected = alone.decode([token], start, 1).tobytes()
            assert crowded.decode([token], start, 1).tobytes() == expected


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_they_agree_with_llama_cpp_and_both_can_be_loaded_at_once(tmp_path, kind):
    path = tiny.write(tmp_path / "m.gguf", kind, spoken=None)
    with opened(path, own=False) as stock:
        alone = stock.decode(TEXT[:32], 0, 32).copy()
    with opened(path) as own, opened(path, own=False) as stock:
        ours = own.decode(TEXT[:32], 0, 32)
        assert np.array_equal(stock.decode(TEXT[:32], 0, 32), alone) and not stock.batch_invariant
        assert 0 < np.abs(ours - alone).max() < 0.02


@pytest.mark.parametrize(
    ("kind", "quantization", "cache"),
    [
        ("dense", "Q4_1", "f16"),
        ("dense", None, "q4_0"),
    ],
)
def test_what_they_do_not_cover_is_not_called_invariant(tmp_path, kind, quantization, cache):
    path = tiny.write(tmp_path / "m.gguf", kind)
    if quantization:
        quantize(path, path := tmp_path / "q.gguf", quantization, 1)
    with opened(path, cache_type=cache) as model:
        assert np.isfinite(model.decode(TEXT[:4], 0, 4)).all() and not model.batch_invariant


@pytest.mark.real
def test_a_real_model_is_invariant_and_holds_its_tied_embeddings_once(real_pair):
    path = real_pair[1]
    with opened(path, 1) as one, opened(path, 2) as two:
        single = read(one, [1])
        assert all(np.array_equal(r, single[at]) for at, r in read(two, [128, 3, 8, 21]).items())
        assert one.batch_invariant and one.buffers["CPU", "weights"] < path.stat().st_size


@pytest.mark.parametrize("kind", ["dense", "sliding"])
def test_logits_depend_neither_on_the_neighbours_nor_on_where_the_cells_lie(tmp_path, kind):
    path, rng = tiny.write(tmp_path / "m.gguf", kind), np.random.default_rng(0)
    with opened(path) as model:
        single = [model.decode([token], at, 1).copy() for at, token in enumerate(TEXT[:160])]
    with opened(path, 2, sequences=3) as model:
        lengths = {model.sequence(seq_id): 0 for seq_id in range(3)}
        while max(lengths.values()) < 150:
            kept = {one: int(rng.integers(1, 5)) for one in lengths}
            passes = [
                (one, tokens := TEXT[at : at + kept[one]] + [7] * rng.integers(3), at, len(tokens))
                for one, at in lengths.items()
            ]
            for (one, _, at, _), rows in zip(passes, model.decode_batch(passes), strict=True):
                lengths[one] += kept[one]
                assert rows[: kept[one]].tobytes() == np.array(single[at : lengths[one]]).tobytes()
                assert one.truncate(lengths[one])
        assert model.batch_invariant
