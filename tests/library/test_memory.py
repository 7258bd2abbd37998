"""Memory estimates, checked against what llama.cpp really allocates."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from msgspec.structs import replace

from tui.base.child_process import ChildFailed, ChildProcess
from tui.library import heads, measure_memory, memory
from tui.library.describe import describe
from tui.native.feature_head import NativeFeatureHead
from tui.native.head import NativeHead
from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.selftest import tiny, wired_features, wired_mtp


def compare(info, setup):
    options = Options(
        setup.n_ctx,
        1,
        setup.batch,
        cache_type=setup.cache_type,
        mmap=False,
        head_layers=info.has_head,
        hidden=heads.hidden_states(info),
        rollback=setup.rollback,
        swa_ring=setup.swa_ring,
    )
    model = NativeModel(Path(info.path), options)
    buffers = model.buffers
    if info.has_head:
        head = NativeHead(model)
        buffers = buffers + head.buffers
        head.close()
    model.close()
    estimate = memory.estimate(info, setup)
    total = estimate.weights + estimate.kv_cache + memory.scratch_bytes(info, setup)
    assert total == pytest.approx(buffers.total(), rel=0.1)
    # llama.cpp's log gives sizes to 0.01 MiB.
    assert estimate.kv_cache == pytest.approx(buffers["CPU", "cache"], rel=0.02, abs=20_000)


@pytest.mark.parametrize("kind", tiny.KINDS)
@pytest.mark.parametrize("n_ctx", [2000, 16384])
@pytest.mark.parametrize("cache_type", ["f16", "q8_0"])
def test_estimates_for_each_kind(tmp_path, kind, n_ctx, cache_type):
    info = describe(tiny.write(tmp_path / "a.gguf", kind))
    for ring in (False, True):
        for batch in (128, 512):
            compare(info, memory.ContextParams(n_ctx, cache_type, batch, ring))


def test_a_ring_buffer_is_smaller_than_a_full_kv_cache(tmp_path):
    info = describe(tiny.write(tmp_path / "a.gguf", "sliding"))
    full, ring = (
        memory.estimate(info, memory.ContextParams(8192, swa_ring=r)).kv_cache
        for r in (False, True)
    )
    assert ring * 8192 == full * 256


def test_a_file_that_cannot_load_is_listed_with_the_cause(tmp_path):
    wrong = {"llama.feed_forward_length": 96}
    problem = describe(tiny.write(tmp_path / "a.gguf", metadata=wrong)).problem
    assert "ffn_gate.weight' has wrong shape" in problem


@pytest.mark.parametrize("kind", ["inside", "chain", "assistant"])
def test_estimates_for_targets_with_mtp_heads(tmp_path, kind):
    target, _ = wired_mtp.write(tmp_path, kind)
    compare(describe(target), memory.ContextParams(4096))


@pytest.mark.parametrize("kind", ["eagle3", "dflash-own", "dspark"])
def test_estimates_for_heads_that_read_the_targets_layers(tmp_path, kind):
    target_path, path = wired_features.write(tmp_path, kind)
    info, setup = describe(path), memory.ContextParams(16384)
    options = Options(setup.n_ctx, 1, mmap=False)
    target = NativeModel(target_path, options)
    head = NativeFeatureHead(target, path, options, lambda _: True)
    head.close()
    target.close()
    estimate, scratch = memory.estimate(info, setup), memory.scratch_bytes(info, setup)
    total = estimate.weights + estimate.kv_cache + scratch
    assert total == pytest.approx(head.buffers.total(), rel=0.05)
    without_features = memory.estimate(replace(info, feature_head=None), setup)
    assert estimate.total - without_features.total >= 2048 * 3 * tiny.WIDTH * 4


def test_a_file_that_aborts_llama_cpp_is_refused_and_harms_no_other(home, models):
    tiny.write(home.paths.models / "a.gguf", "experts", metadata={"llama.expert_used_count": 9})
    bad, *others = home.catalog.models()
    assert "aborts" in bad.problem and all(model.context_memory.scratch for model in others)


@pytest.mark.parametrize(
    ("program", "reason"),
    [("import no_such", "No module named 'no_such'"), ("import os; os.abort()", "as it starts")],
)
def test_a_dry_run_that_fails_is_reported_and_not_cached(home, cli, monkeypatch, program, reason):
    tiny.write(home.paths.models / "a.gguf")
    with monkeypatch.context() as patch:
        patch.setattr("tui.library.measure_memory._child", ChildProcess(["-c", program]))
        assert all(model.usable for model in home.catalog.models())
        (warning,) = cli("ask", "-m", "a", "-n", 1, "--json", "hi").json["warnings"]
        assert "The dry run of a failed" in warning and reason in warning
    assert all(model.context_memory.scratch for model in home.catalog.models())
    assert cli("ask", "-m", "a", "-n", 1, "--json", "hi").json["warnings"] == []


@pytest.mark.parametrize("kind", ["inside", "file"])
def test_a_heads_failed_dry_run_is_not_cached(home, monkeypatch, kind):
    target, head = wired_mtp.write(home.paths.models, kind)
    dry_run = measure_memory._dry_run

    def failing(model, trials, as_head):
        if as_head:
            raise ChildFailed("It took too long.")
        return dry_run(model, trials, as_head)

    with monkeypatch.context() as patch:
        patch.setattr(measure_memory, "_dry_run", failing)
        assert measure_memory.failures(*home.catalog.models())
    model = home.catalog.find(str(head or target))
    assert (model.context_memory if head else model.mtp_memory).scratch
    assert not measure_memory.failures(model)


def test_the_estimate_is_the_same_if_the_dependencies_come_through_pythonpath(tmp_path):
    path = tiny.write(tmp_path / "a.gguf")
    venv.create(tmp_path / "bare", symlinks=True)
    program = (
        "import pathlib, sys; from tui.library.describe import describe; "
        "print(describe(pathlib.Path(sys.argv[1])).context_memory)"
    )
    command = [tmp_path / "bare/bin/python", "-c", program, path]
    folders = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    found = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": folders}, text=True)
    expected = describe(path).context_memory
    assert expected.scratch and found.strip() == str(expected)
