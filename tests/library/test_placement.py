import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tui.errors import DeckError
from tui.library.info import ModelInfo, Shape, Vocabulary
from tui.library.placement import Device, plan, smaller_context
from tui.settings import Load

GB = 1 << 30


def model(gigabytes, layers, cache):
    shape = Shape(
        (int(gigabytes * 0.9 * GB / layers),) * layers,
        (cache,) * layers,
        input_bytes=int(gigabytes * 0.05 * GB),
        output_bytes=int(gigabytes * 0.05 * GB),
        embedding=4096,
        feed_forward=14336,
    )
    return ModelInfo(
        name="m", path="m", context=32768, shape=shape, vocabulary=Vocabulary("", 152064)
    )


DRAFT, MEDIUM, LARGE, HUGE = (
    model(0.5, 24, 256),
    model(8.4, 48, 2048),
    model(18.5, 64, 2048),
    model(40, 80, 2048),
)


def card(index, free, total):
    return Device(f"CUDA{index}", "gpu", int(free * GB), total * GB)


def test_one_8_gb_card_takes_the_draft_and_as_many_layers_as_fit():
    made = plan(MEDIUM, DRAFT, [card(0, 7.6, 8)], 32 * GB, Load())
    used = made.target.device_bytes["CUDA0"] + made.draft.device_bytes["CUDA0"]
    assert str(made.draft) == "all on CUDA0" and 0 < made.target.offloaded < 49
    assert 6.85 * GB < used <= 7.1 * GB


def test_two_24_gb_cards_are_both_used_only_when_needed():
    cards = [card(0, 23.6, 24), card(1, 23.6, 24)]
    assert len(plan(MEDIUM, DRAFT, cards, 32 * GB, Load()).target.layers) == 1
    split = plan(HUGE, DRAFT, cards, 32 * GB, Load()).target
    assert split.offloaded == 81 and min(split.layers.values()) > 35


def test_a_card_half_used_by_someone_else_counts_what_is_free():
    whole, half = (plan(LARGE, DRAFT, [card(0, free, 24)], 32 * GB, Load()) for free in (23.6, 12))
    assert whole.target.offloaded == 65 and 28 < half.target.offloaded < 36


def test_unified_memory_is_counted_once():
    made = plan(LARGE, DRAFT, [Device("MTL0", "unified", 27 * GB, 27 * GB)], 30 * GB, Load())
    assert str(made.target) == "all on MTL0" and 21 * GB < made.ram_needed < 23 * GB


def test_without_a_gpu_a_smaller_context_is_offered():
    arguments = (MEDIUM, DRAFT, [], int(9.9 * GB), Load())
    assert str(plan(*arguments).target) == "all on CPU" and not plan(*arguments).fits
    assert smaller_context(*arguments) == 4096


@pytest.mark.parametrize(
    ("load", "target", "draft"),
    [
        (Load(gpu_layers=10, draft_gpu_layers=0, devices=("cuda1",)), {"CUDA1": 10}, {}),
        (Load(tensor_split=(3, 1)), {"CUDA0": 37, "CUDA1": 12}, {"CUDA0": 25}),
        (Load(devices=("none",)), {}, {}),
    ],
)
def test_overrides(load, target, draft):
    made = plan(MEDIUM, DRAFT, [card(0, 23.6, 24), card(1, 23, 24)], 32 * GB, load)
    assert (made.target.layers, made.draft.layers) == (target, draft)


def test_a_quantized_cache_leaves_room_for_more_layers():
    f16, q4 = (
        plan(MEDIUM, None, [card(0, 7.6, 8)], 0, Load(cache_type=t)) for t in ("f16", "q4_0")
    )
    assert q4.target.offloaded > f16.target.offloaded


def test_the_draft_never_goes_to_a_worker():
    made = plan(MEDIUM, DRAFT, [Device("RPC0", "remote", 64 * GB, 64 * GB)], 32 * GB, Load())
    assert (made.target.layers, made.draft.layers) == ({"RPC0": 49}, {})


def test_an_unknown_device_lists_the_real_ones():
    with pytest.raises(DeckError, match="CUDA0, none"):
        plan(MEDIUM, None, [card(0, 8, 8)], 0, Load(devices=("CUDA7",)))


@given(st.lists(st.floats(0, 24), max_size=4), st.sampled_from([MEDIUM, LARGE, HUGE]))
def test_no_device_is_ever_overfilled(free, target):
    cards = [card(index, gigabytes, 24) for index, gigabytes in enumerate(free)]
    made = plan(target, DRAFT, cards, 0, Load())
    for each in cards:
        assert sum(p.device_bytes.get(each.name, 0) for p in (made.target, made.draft)) <= each.free


def test_learned_positions_end_at_the_trained_context():
    old = replace(DRAFT, context=1024, shape=replace(DRAFT.shape, learned_positions=True))
    assert plan(old, None, [], 0, Load(ctx_size=4096)).target.n_ctx == 1024
