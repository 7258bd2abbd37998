"""The context that `serve` takes, and the memory that is left for speed."""

import functools

import pytest
from msgspec.structs import replace

from tests.support.starter_shapes import pairs
from tui.config.settings import LoadSettings
from tui.library import measure_memory, session_context
from tui.library.describe import describe
from tui.library.devices import Device
from tui.library.info import ImageEncoder, ModelInfo
from tui.library.measure_memory import can_quantize_cache
from tui.library.placement import plan
from tui.selftest import tiny

GB = 1 << 30
PAIRS, CARDS = pairs(), (6, 8, 12, 16, 24)


@pytest.fixture(autouse=True)
def no_dry_run(monkeypatch):
    monkeypatch.setattr(measure_memory, "can_quantize_cache", lambda model: True)


def cards(gigabytes):
    free = int((gigabytes - 0.5) * GB)
    return [Device("CUDA0", "gpu", free, int(gigabytes * GB))] if gigabytes else []


def chosen(name, gigabytes, ram=32, **given):
    (target, draft), devices = PAIRS[name], cards(gigabytes)
    planner = functools.partial(plan, target, draft, devices, int(ram * GB))
    return session_context.choose(32768, target, planner, devices, LoadSettings(**given), given)


def test_the_starters_get_an_agents_context_on_common_cards():
    made = {(name, size): chosen(name, size) for name in PAIRS for size in CARDS}
    contexts = [each.plan.target.n_ctx for each in made.values()]
    assert len(contexts) == 35 and contexts.count(32768) >= 30 and min(contexts) >= 16384
    for (_, size), each in made.items():
        assert each.plan.fits and each.plan.on("CUDA0") <= cards(size)[0].usable_bytes


def test_where_it_is_free_nothing_else_changes():
    made = chosen("Qwen 9B", 16)
    assert made.settings == {"load.ctx_size": 32768} and not made.cost


def test_a_few_experts_move_before_precision_or_losslessness_is_given_up():
    made = chosen("Qwen 35B", 12)
    assert made.changes == {"ctx_size": 32768}
    assert "the experts of" in made.cost and "% of its speed" in made.cost


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize(
    "given", [{"cache_type": "f16"}, {"swa_full": True}, {"ctx_size": 4096}, {"gpu_layers": 20}]
)
def test_what_the_user_has_set_stays(name, given):
    for size in CARDS:
        made = chosen(name, size, **given)
        assert not given.keys() & made.changes.keys()
        assert made.plan.on("CUDA0") <= max(cards(size)[0].usable_bytes, made.usual.on("CUDA0"))


def test_a_cache_is_quantized_only_if_llama_cpp_allows_it(monkeypatch, tmp_path):
    assert "q8_0" in chosen("Qwen 27B", 16).cost
    monkeypatch.setattr(measure_memory, "can_quantize_cache", lambda model: False)
    assert "cache_type" not in chosen("Qwen 27B", 16).changes
    narrow = dict.fromkeys(("llama.attention.head_count", "llama.attention.head_count_kv"), 4)
    assert can_quantize_cache(describe(tiny.write(tmp_path / "usual.gguf")))
    odd = describe(tiny.write(tmp_path / "odd.gguf", metadata=narrow))
    assert odd.usable and not can_quantize_cache(odd)


@pytest.mark.parametrize(("ram", "n_ctx"), [(16, 32768), (4.6, 16384), (3, 8192)])
def test_on_a_cpu_the_ram_decides(ram, n_ctx):
    made = chosen("Qwen 4B", 0, ram)
    assert made.plan.target.n_ctx == n_ctx and "cache_type" not in made.changes


@pytest.mark.parametrize(
    ("name", "card", "ram", "depth"),
    [("Qwen 4B", 0, 16, 5), ("Qwen 4B", 0, 4, 3), ("Qwen 35B", 0, 64, 7), ("Qwen 27B", 12, 32, 4)],
)
def test_rollback_states_take_only_memory_that_is_spare(name, card, ram, depth):
    assert plan(*PAIRS[name], cards(card), ram * GB, LoadSettings()).target.rollback == depth


@pytest.mark.parametrize(("card", "device"), [(12, "CUDA0"), (8, None)])
def test_the_projector_gets_vram_that_the_weights_and_the_margin_leave(card, device):
    blind, encoder = PAIRS["Qwen 9B"][0], ImageEncoder(0, False)
    projector = ModelInfo(name="p", path="p", size_bytes=GB, encoder=encoder)
    seeing, without = (
        plan(model, None, cards(card), 32 * GB, LoadSettings())
        for model in (replace(blind, projector=projector), blind)
    )
    assert seeing.target.projector_device == device and seeing.target.is_all_on_gpu
    assert seeing.ram_needed - without.ram_needed == (0 if device else GB)
    assert not device or seeing.on(device) + 2 * GB <= cards(card)[0].usable_bytes
