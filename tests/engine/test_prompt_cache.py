"""A long conversation keeps its KV cache beside other requests, on every kind of cache."""

import contextlib

import pytest

from tests.support.runs import ask, asking, on_core, on_target, running
from tui.native.model import NativeModel
from tui.selftest import tiny

pytestmark = [pytest.mark.usefixtures("usable_kernels"), pytest.mark.cpu]
each_kind = pytest.mark.parametrize("kind", ["dense", "sliding", "ring", "delta"])
STORY = "".join(f"On day {day} the boats lay still. " for day in range(100))


@contextlib.contextmanager
def serving(home, tmp_path, kind, max_bytes=1 << 30, **load):
    family, load["swa_full"] = ("sliding", False) if kind == "ring" else (kind, None)
    target = tiny.write(tmp_path / "m.gguf", family, quantized=True, context=4096)
    with running(home, target, kernels="own", **load) as engine:
        engine.registry.set_serving(True).result()
        engine.registry.limits.max_bytes, engine.warned = max_bytes, []
        engine.registry.limits.warn = engine.warned.append
        yield engine


def afresh(engine, *texts):
    def forget(core):
        for slot in core.target.slots:
            slot.cache.clear()
        core.prompt_cache.drop_clients()

    on_core(engine, forget)
    return ask(engine, *texts)


@each_kind
@pytest.mark.parametrize("slots", [1, 4])
def test_a_title_request_costs_the_conversation_nothing(home, tmp_path, kind, slots):
    with serving(home, tmp_path, kind, parallel=slots) as engine:
        first = ask(engine, STORY)
        ask(engine, "Give it a title. " * 90)  # both don't fit in the context
        second = ask(engine, STORY, first.text, "Go on.")
        ask(engine, "Give it another. " * 90)
        edited = ask(engine, STORY, first.text, "Go on.", "Something else.", "Why?")
        assert second.stats.prompt_evaluated < 40 and edited.stats.prompt_evaluated < 70
        assert (
            edited.tokens
            == afresh(engine, STORY, first.text, "Go on.", "Something else.", "Why?").tokens
        )


def test_only_the_window_of_a_sliding_window_is_kept(home, tmp_path):
    with serving(home, tmp_path, "sliding", parallel=1) as engine:
        ask(engine, STORY)
        cells = on_target(engine, lambda target: target.model.buffers["CPU", "cache"])
        ask(engine, "Give it a title. " * 9)
        (entry,) = on_core(engine, lambda core: core.prompt_cache._entries)
    assert entry.size < 0.6 * cells * len(entry.saved.tokens) / 4096


@each_kind
def test_after_two_requests_overlap_one_comes_back_with_its_reply_changed(home, tmp_path, kind):
    texts = (STORY[:900], STORY[1000:1900])
    with serving(home, tmp_path, kind) as engine:
        for job in [asking(engine, text, max_tokens=200) for text in texts]:
            job.result()
        changed = ask(engine, texts[0], "Something else.", "Why?")
        assert changed.stats.prompt_evaluated < 70
        assert changed.tokens == afresh(engine, texts[0], "Something else.", "Why?").tokens


def test_a_hybrid_takes_only_the_snapshots_that_it_keeps(home, tmp_path, monkeypatch):
    taken, snapshot = [], NativeModel.snapshot
    with serving(home, tmp_path, "delta") as engine:
        monkeypatch.setattr(NativeModel, "snapshot", lambda m: taken.append(1) or snapshot(m))
        ask(engine, STORY)
        assert len(taken) == on_target(engine, lambda t: len(t.cache.checkpoints.taken)) == 2


def test_a_cache_that_finds_no_room_is_reported_once(home, tmp_path):
    with serving(home, tmp_path, "dense", max_bytes=1000, parallel=1) as engine:
        for text in (STORY[:900], STORY[1000:1900], STORY[2000:]):
            ask(engine, text)
    (warning,) = engine.warned
    assert "prefix_memory_mb" in warning
