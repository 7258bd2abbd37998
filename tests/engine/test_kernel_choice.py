"""Which kernels a model gets, and what happens when ours can't be used."""

import ctypes
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.runs import ask, on_target, running
from tui.base.errors import DeckError
from tui.config.settings import LoadSettings
from tui.engine.events import Notice
from tui.engine.hardware import Hardware
from tui.engine.kernels import KernelChoice
from tui.engine.loader import Loader
from tui.library.describe import describe
from tui.library.placement import Placement
from tui.native import kernel_checks, kernel_library
from tui.native.kernel_checks import speed_over_stock
from tui.native.quantize import quantize
from tui.selftest import tiny

pytestmark = [pytest.mark.usefixtures("usable_kernels"), pytest.mark.cpu]


def chosen(home, path, **load):
    with running(home, path, **load) as runner:
        assert ask(runner, "hi").text
        notices = [event.text for event in runner.heard if isinstance(event, Notice)]
        return runner.pairing.target.kernels, " ".join(notices)


@pytest.mark.parametrize(("first", "expected"), [(0.5, "stock"), (0.95, "own"), (2.0, "own")])
def test_the_faster_kernels_are_measured_once_and_kept(home, models, monkeypatch, first, expected):
    speeds = [2.5 - first, first]
    monkeypatch.setattr(kernel_checks, "speed_over_stock", lambda _: speeds.pop())
    assert chosen(home, models["big"]) == chosen(home, models["small"]) == (expected, "")
    assert len(speeds) == 1
    assert [chosen(home, models["big"], kernels=k)[0] for k in ("own", "stock")] == ["own", "stock"]


def test_the_speed_trial_runs_each_side_on_its_own_kernels(monkeypatch):
    compute, claimed = kernel_checks.Graph.compute, []

    def watched(*arguments):
        with kernel_library.enabled(True):
            compute(*arguments)
            claimed.append(kernel_library.uncovered() is None)

    monkeypatch.setattr(kernel_checks.Graph, "compute", watched)
    assert speed_over_stock(12) > 0
    assert claimed[:4] == [False, True, False, True]


def test_a_model_of_a_type_with_no_kernel_keeps_llama_cpps(home, tmp_path):
    quantize(tiny.write(tmp_path / "m.gguf"), tmp_path / "q.gguf", "Q4_1", 1)
    assert chosen(home, tmp_path / "q.gguf") == ("stock", "")


def test_a_model_too_large_to_pack_is_mapped_and_says_so(home, models, monkeypatch):
    monkeypatch.setattr("tui.engine.loader.read_memory", lambda: SimpleNamespace(free=1))
    kernels, notice = chosen(home, models["big"], kernels="own")
    assert kernels == "stock" and "too large for the free RAM" in notice


def test_a_model_wholly_on_a_gpu_is_left_alone(home, models):
    choice, said = KernelChoice(home.paths.kernel_speeds), []
    big, placement = home.catalog.find("big"), Placement(64, 3, {"CUDA0": 3}, on_gpu=True)
    assert not choice.use_own_kernels(big, placement, True, "auto", said.append) and not said
    assert not choice.use_own_kernels(big, placement, True, "own", said.append) and "GPU" in said[0]


def test_kernels_that_give_wrong_answers_fail_the_self_test(home, cli, models, monkeypatch):
    compute = kernel_checks.Graph.compute
    calls = iter(range(100))
    monkeypatch.setattr(kernel_checks, "problem", kernel_checks.problem.__wrapped__)
    monkeypatch.setattr(kernel_checks.Graph, "compute", lambda *a: compute(*a) * (1 + next(calls)))
    assert chosen(home, models["big"]) == ("stock", "")
    assert "self-test" in chosen(home, models["big"], kernels="own")[1]
    assert any("self-test" in problem for problem in cli("doctor", "--json").json["problems"])


def test_a_library_that_is_not_the_llama_cpp_they_know_is_refused(tmp_path, monkeypatch):
    # A copy, since a failed attempt overwrites what the loaded library knows of ggml.
    (tmp_path / "copy.so").write_bytes(kernel_library.PATHS["AVX2"].read_bytes())
    monkeypatch.setattr(kernel_library, "PATHS", {"AVX2": tmp_path / "copy.so"})
    with pytest.raises(DeckError, match=r"doesn't match them \(ggml_"):
        kernel_library._attach(ctypes.CDLL("libm.so.6"))


def test_threads_that_start_together_attach_the_kernels_once():
    program = """
import concurrent.futures, time
from tui.native import kernel_library, runtime
kernel_library.install = lambda _: (print("attached"), time.sleep(0.2))
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    for _ in range(4):
        pool.submit(runtime.start)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "attached\n"


def test_a_damaged_library_is_refused(tmp_path, monkeypatch):
    (tmp_path / "bad.so").write_text("not a library")
    monkeypatch.setattr(kernel_library, "PATHS", {"AVX2": tmp_path / "bad.so"})
    with pytest.raises(DeckError, match="can't be loaded"):
        kernel_library._attach(None)


def test_the_flag_the_setting_and_the_reports(home, cli, models):
    asking = ("ask", "-m", "big", "-n", 2, "--json", "hi")
    assert cli(*asking).json["kernels"] == cli("doctor", "--json").json["kernels"] == "own"
    home.paths.config.write_text('[load]\nkernels = "stock"')
    assert cli(*asking).json["kernels"] == cli("doctor", "--json").json["kernels"] == "stock"
    assert cli(*asking, "--kernels", "own").json["kernels"] == "own"
    refused = cli(*asking, "--kernels", "fast")
    assert refused.status == 2 and "auto, own or stock" in refused.err


@pytest.mark.parametrize(
    ("kind", "load", "mapped"),
    [
        ("unified", {}, True),
        ("gpu", {}, True),
        ("gpu", {"cpu_experts": 1}, False),
        (None, {}, False),
    ],
)
def test_a_file_is_mapped_unless_its_weights_get_copied(
    home, models, monkeypatch, kind, load, mapped
):
    loader, model = (
        Loader(Hardware(KernelChoice(home.paths.kernel_speeds)), print),
        describe(models["big"]),
    )
    monkeypatch.setattr(kernel_checks, "is_repacked", lambda weight_type: True)
    monkeypatch.setattr(Hardware, "first_gpu", lambda *_: kind and SimpleNamespace(kind=kind))
    assert (
        loader._options(model, Placement(64, 3, **load), LoadSettings(kernels="stock")).mmap
        == mapped
    )


def test_llama_cpp_is_asked_which_types_it_repacks():
    assert kernel_checks.is_repacked("Q4_0") and not kernel_checks.is_repacked("F16")


@pytest.mark.parametrize(
    ("backend", "cache", "listed"),
    [("CUDA", "q8_0", False), ("CUDA", "f16", True), ("Vulkan", "q8_0", True)],
)
def test_on_cuda_a_quantized_cache_gets_no_lists_of_cells(
    home, models, monkeypatch, backend, cache, listed
):
    monkeypatch.setattr(Hardware, "backends", lambda *_: {backend})
    with running(home, models["big"], cache_type=cache) as runner:
        log = on_target(runner, lambda target: target.model.context.log.lines)
        assert any("disabling kv_rows" in line for line in log) != listed and ask(runner, "hi").text
    assert "LLAMA_KV_ROWS_DISABLE" not in os.environ
