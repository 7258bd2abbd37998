import contextlib
import itertools

import numpy as np
import pytest

from tui.base.errors import Cancelled
from tui.decoding.caches.kv_cache import SavedCache
from tui.decoding.caches.table import cache_for
from tui.decoding.calibration import calibrate
from tui.decoding.probe import Probe
from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.selftest import tiny

TEXT = list(range(100, 130))
COSTS = dict.fromkeys((1, 2, 3, 4, 16), 1.0)


@pytest.fixture
def model(tmp_path, request):
    opened = NativeModel(
        tiny.write(tmp_path / "m.gguf", getattr(request, "param", "dense")), Options(256, 1)
    )
    yield opened
    opened.close()


@pytest.mark.parametrize("model", tiny.KINDS, indirect=True)
def test_a_rewind_leaves_no_trace_in_the_logits(model):
    cache = cache_for(model)
    cache.forward(TEXT, 0)
    cache.set_rollback_point()
    expected = cache.forward([105], 1).copy()
    assert not np.allclose(cache.forward([105] * 20, 1), expected, atol=0.1)
    cache.rewind(len(TEXT))
    assert len(cache) == len(TEXT)
    assert np.array_equal(cache.forward([105], 1), expected)


def test_an_interrupted_pass_leaves_the_cache_usable(model):
    cache = cache_for(model)
    cache.forward(TEXT, 0)
    model.interrupt()
    with pytest.raises(Cancelled):
        cache.forward(TEXT, 1)
    model.interrupt(False)
    resumed = cache.forward([105], 1).copy()
    cache.rewind(0)
    cache.forward(TEXT, 0)
    assert np.array_equal(cache.forward([105], 1), resumed)


def test_a_pass_wider_than_a_batch_never_reaches_llama_cpp(model):
    with pytest.raises(ValueError, match="can't hold"):
        model.decode([5] * (model.batch + 1), 0, 1)


def test_calibration_notices_a_rewind_that_only_claims_success(model):
    assert calibrate(model, model.vocab).rewinds
    decode, truncate, rewinds = model.decode_batch, model.truncate, []
    model.truncate = lambda length: (rewinds.append(length), truncate(length))[1]
    model.decode_batch = lambda passes: [decode(passes)[0] + any(rewinds)]
    assert not calibrate(model, model.vocab).rewinds


def test_a_probe_drops_a_width_that_differs_only_in_a_long_context(tmp_path):
    model = NativeModel(tiny.write(tmp_path / "m.gguf"), Options(1024, 1))

    def decode(tokens, start, outputs):
        return np.full((outputs, model.n_vocab), len(tokens) == 3 and start > 500, np.float32)

    model.decode_batch = lambda passes: [decode(*passes[0][1:])]
    assert Probe(model, model.vocab, COSTS).run(lambda _: None).widths == (1, 2, 4, 16)
    model.close()


@pytest.mark.parametrize("model", ["dense", "hybrid"], indirect=True)
def test_a_probe_that_is_stopped_again_and_again_ends_the_same(model):
    whole = Probe(model, model.vocab, COSTS).run(lambda _: None)
    model.truncate(0)
    probe, passes, stops = Probe(model, model.vocab, COSTS), itertools.count(1), 0
    while True:
        try:
            found = probe.run(lambda _: model.interrupt(next(passes) in (1, 5, 6, 17, 22)))
            break
        except Cancelled:
            stops += 1
    assert found == whole and stops >= 4


@pytest.mark.parametrize("character", ["A", " "])
def test_a_very_long_word_is_tokenized_without_overflowing_the_stack(tmp_path, character):
    path = tiny.write(tmp_path / "m.gguf", metadata={"tokenizer.ggml.pre": "gpt-4o"})
    model = NativeModel(path, Options(64, 1))
    assert len(model.vocab.encode(character * 100_000)) == 100_000
    model.close()


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_two_sequences_in_one_context_keep_apart(tmp_path, kind):
    path = tiny.write(tmp_path / "m.gguf", kind)
    with contextlib.closing(NativeModel(path, Options(256, 1, sequences=2))) as model:
        first, second = cache_for(model), cache_for(model.sequence(1))
        first.forward(TEXT[:10], 0)
        alone = first.forward(TEXT[10:12], 1).copy()
        first.clear()
        second.forward(TEXT[::-1], 0)
        first.forward(TEXT[:10], 0)
        saved = first.model.cache_data()
        second.clear()  # which must spare the other
        assert np.allclose(first.forward(TEXT[10:12], 1), alone, atol=0.02)
        assert second.restore(SavedCache(TEXT[:10], [], saved))
        assert np.allclose(second.forward(TEXT[10:12], 1), alone, atol=0.02)
