from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tui.base.errors import DeckError
from tui.config.settings import LoadSettings
from tui.engine.draft import LOOKUP
from tui.engine.events import Pairing, PlacedModel
from tui.engine.memory_budget import MemoryBudget
from tui.library.describe import _shape, describe
from tui.library.devices import Device
from tui.library.info import ContextMemory, KVCacheSize, ModelInfo, Shape, Vocabulary
from tui.library.memory import Footprint
from tui.library.placement import offload_less, plan, smaller_context
from tui.monitor.readings import Memory
from tui.selftest import tiny

GB = 1 << 30


def model(gigabytes, layers, cache, experts=0.0, sliding=0):
    """`cache` is KV cache values per layer and token. `sliding` counts sliding-window layers."""
    each = int(gigabytes * 0.9 * GB / layers)
    ends = int(gigabytes * 0.05 * GB)
    shape = Shape((each,) * layers, (int(experts * each),) * layers, ends, ends)
    caches = tuple(
        KVCacheSize(tuple(span), 2 * cache * len(span), sliding_window)
        for span, sliding_window in ((range(sliding), True), (range(sliding, layers), False))
        if span
    )
    scratch = tuple(megabytes << 20 for megabytes in (30, 38, 118, 150))
    context_memory = ContextMemory(caches, scratch, scratch, 1024)
    return ModelInfo(
        name="m",
        parameters=100,
        active_parameters=10 if experts else 100,
        path="m",
        context=32768,
        shape=shape,
        context_memory=context_memory,
        vocabulary=Vocabulary("", 152064),
    )


MIXTURE, SLIDING = model(17, 48, 1024, experts=0.94), model(15, 30, 4096, sliding=25)
DRAFT, MEDIUM, LARGE, HUGE = (
    model(0.5, 24, 256),
    model(8.4, 48, 2048),
    model(18.5, 64, 2048),
    model(40, 80, 2048),
)


def card(index, free, total):
    return Device(f"CUDA{index}", "gpu", int(free * GB), total * GB)


def test_one_8_gb_card_takes_the_draft_and_as_many_layers_as_fit():
    made = plan(MEDIUM, DRAFT, [card(0, 7.6, 8)], 32 * GB, LoadSettings())
    used = made.target.device_bytes["CUDA0"] + made.draft.device_bytes["CUDA0"]
    assert str(made.draft) == "all on CUDA0" and 0 < made.target.offloaded < 49
    assert 6.35 * GB < used <= 6.6 * GB


def test_two_24_gb_cards_are_both_used_only_when_needed():
    cards = [card(0, 23.6, 24), card(1, 23.6, 24)]
    assert len(plan(MEDIUM, DRAFT, cards, 32 * GB, LoadSettings()).target.layers) == 1
    split = plan(HUGE, DRAFT, cards, 32 * GB, LoadSettings()).target
    assert split.offloaded == 81 and min(split.layers.values()) > 35


def test_a_card_half_used_by_someone_else_counts_what_is_free():
    whole, half = (
        plan(LARGE, DRAFT, [card(0, free, 24)], 32 * GB, LoadSettings()) for free in (23.6, 12)
    )
    assert whole.target.offloaded == 65 and 28 < half.target.offloaded < 36


def test_unified_memory_is_counted_once():
    made = plan(
        LARGE, DRAFT, [Device("MTL0", "unified", 27 * GB, 27 * GB)], 30 * GB, LoadSettings()
    )
    assert str(made.target) == "all on MTL0" and 21 * GB < made.ram_needed < 23 * GB


def test_without_a_gpu_a_smaller_context_is_offered():
    arguments = (MEDIUM, DRAFT, [], int(9.9 * GB), LoadSettings())
    assert str(plan(*arguments).target) == "all on CPU" and not plan(*arguments).fits
    assert smaller_context(*arguments) == 4096


@pytest.mark.parametrize(
    ("load", "target", "draft"),
    [
        (LoadSettings(gpu_layers=10, draft_gpu_layers=0, devices=("cuda1",)), {"CUDA1": 10}, {}),
        (LoadSettings(tensor_split=(3, 1)), {"CUDA0": 37, "CUDA1": 12}, {"CUDA0": 25}),
        (LoadSettings(devices=("none",)), {}, {}),
    ],
)
def test_overrides(load, target, draft):
    made = plan(MEDIUM, DRAFT, [card(0, 23.6, 24), card(1, 23, 24)], 32 * GB, load)
    assert (made.target.layers, made.draft.layers) == (target, draft)


def test_a_quantized_kv_cache_leaves_room_for_more_layers():
    f16, q4 = (
        plan(MEDIUM, None, [card(0, 7.6, 8)], 0, LoadSettings(cache_type=t))
        for t in ("f16", "q4_0")
    )
    assert q4.target.offloaded > f16.target.offloaded


def test_the_draft_never_goes_to_a_worker():
    made = plan(
        MEDIUM, DRAFT, [Device("RPC0", "remote", 64 * GB, 64 * GB)], 32 * GB, LoadSettings()
    )
    assert (made.target.layers, made.draft.layers) == ({"RPC0": 49}, {})


def test_an_unknown_device_lists_the_real_ones():
    with pytest.raises(DeckError, match="CUDA0, none"):
        plan(MEDIUM, None, [card(0, 8, 8)], 0, LoadSettings(devices=("CUDA7",)))


@given(
    st.lists(st.floats(0, 24), max_size=4), st.sampled_from([MEDIUM, LARGE, HUGE, MIXTURE, SLIDING])
)
def test_no_device_is_ever_overfilled(free, target):
    cards = [card(index, gigabytes, 24) for index, gigabytes in enumerate(free)]
    made = plan(target, DRAFT, cards, 0, LoadSettings())
    for each in cards:
        assert sum(p.device_bytes.get(each.name, 0) for p in (made.target, made.draft)) <= each.free


def test_learned_positions_end_at_the_trained_context():
    old = replace(DRAFT, context=1024, shape=replace(DRAFT.shape, learned_positions=True))
    assert plan(old, None, [], 0, LoadSettings(ctx_size=4096)).target.n_ctx == 1024


def placed(target, gigabytes, ram=64, **load):
    cards = [card(0, gigabytes, 24)] if gigabytes else []
    return plan(target, None, cards, ram * GB, LoadSettings(**load)).target


def test_a_mixture_leaves_as_few_experts_in_ram_as_need_be():
    made = placed(MIXTURE, 7.6)
    assert str(made) == "dense parts on CUDA0, experts of 36 layers in RAM"
    assert made.offloaded == 49 and 6.3 * GB < made.device_bytes["CUDA0"] <= 6.6 * GB
    assert made.host_bytes > 36 * MIXTURE.shape.expert_bytes[0]
    assert str(placed(MIXTURE, 23.6)) == "all on CUDA0"


def test_dense_parts_leave_only_after_all_experts():
    made = placed(MIXTURE, 3.5)
    assert made.cpu_experts == 48 and 0 < made.offloaded < 49


@pytest.mark.parametrize(
    ("load", "layers", "experts"),
    [({"n_cpu_moe": -1}, 49, 48), ({"n_cpu_moe": 5}, 49, 5), ({"gpu_layers": 20}, 20, 0)],
)
def test_overrides_for_experts(load, layers, experts):
    made = placed(MIXTURE, 23.6, **load)
    assert (made.offloaded, made.cpu_experts) == (layers, experts)
    assert placed(MEDIUM, 23.6, **load).cpu_experts == 0


@pytest.mark.parametrize(
    ("gigabytes", "ram", "load", "ring"),
    [
        (23.6, 64, {"ctx_size": 8192}, False),
        (20, 64, {"ctx_size": 32768}, True),
        (20, 64, {"ctx_size": 32768, "swa_full": True}, False),
        (23.6, 64, {"ctx_size": 8192, "swa_full": False}, True),
        (0, 64, {"ctx_size": 32768}, False),
        (0, 20, {"ctx_size": 32768}, True),
        (0, 1, {"ctx_size": 512}, False),
    ],
)
def test_a_ring_is_used_only_where_a_full_cache_costs_layers_or_does_not_fit(
    gigabytes, ram, load, ring
):
    assert placed(SLIDING, gigabytes, ram, **load).swa_ring == ring


@pytest.mark.parametrize("target", [MEDIUM, MIXTURE, SLIDING])
def test_each_retry_puts_less_on_the_card_until_nothing_is_left(target):
    made, cards = placed(target, 23.6), [card(0, 23.6, 24)]
    while made.offloaded:
        before, made = (
            made,
            plan(target, None, cards, 0, offload_less(LoadSettings(), made, target)).target,
        )
        assert sum(made.device_bytes.values()) < sum(before.device_bytes.values())


def test_a_card_that_two_backends_list_is_one_card():
    twins = [Device(name, "gpu", 8 * GB, 8 * GB, bus="0000:01:00.0") for name in ("CUDA0", "Vk0")]
    assert list(plan(HUGE, None, twins, 0, LoadSettings()).target.layers) == ["CUDA0"]
    assert list(plan(HUGE, None, twins, 0, LoadSettings(devices=("vk0",))).target.layers) == ["Vk0"]
    assert MemoryBudget(tuple(twins), GB).ram_and_vram() == (GB, 8 * GB)


def test_a_replaced_models_unified_memory_counts_as_free():
    loaded = PlacedModel(LARGE, "k", 8192, "", Footprint(), {"MTL0": 21 * GB}, 0, "stock")
    busy = (Device("MTL0", "unified", 6 * GB, 27 * GB),)
    room = MemoryBudget.after_unloading(
        Pairing(loaded), devices=busy, memory=Memory(27 * GB, 36 * GB)
    )
    made = room.plan(LARGE, LOOKUP, LoadSettings())
    assert made.fits and str(made.target) == "all on MTL0"


def test_embeddings_for_each_layer_stay_in_ram_when_the_output_is_tied(tmp_path):
    def described(**more):
        tensors = dict(tiny.tensors_of("dense", 300)) | more
        del tensors["output.weight"]
        facts = {f"llama.{key}": value for key, value in tiny.facts_of("dense", 64).items()}
        return describe(tiny.save(tmp_path / "m.gguf", "llama", facts, tensors.items())).shape

    table = np.zeros((300, 4096), np.float32)
    shapes = described(), described(**{"per_layer_token_embd.weight": table})
    without, with_table = (placed(replace(DRAFT, shape=shape), 24) for shape in shapes)
    assert with_table.device_bytes == without.device_bytes
    assert with_table.host_bytes == without.host_bytes + table.nbytes


@pytest.mark.parametrize(
    ("family", "size", "in_ram"), [("gemma4", 5, 0), ("gemma4", 3, 3), ("gemma3n", 5, 5)]
)
def test_past_4_gib_they_stay_on_disk(family, size, in_ram):
    table = SimpleNamespace(
        name="per_layer_token_embd.weight", size=size * GB, type="Q8_0", elements=1
    )
    header = SimpleNamespace(tensors=[table], number=lambda key: 0)
    assert _shape(header, family).input_bytes == in_ram * GB


@pytest.mark.parametrize("target", [MEDIUM, HUGE])
@pytest.mark.parametrize("free", [(24, 23.8), (23.8, 24)])
def test_gemmas_assistant_goes_where_the_cache_that_it_reads_is(target, free):
    cards = [card(index, gigabytes, 24) for index, gigabytes in enumerate(free)]
    made = plan(target, replace(DRAFT, family="gemma4-assistant"), cards, 64 * GB, LoadSettings())
    assert list(made.draft.layers) == list(made.target.layers)[-1:]
