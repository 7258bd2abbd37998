"""When a GPU's passes are padded by default, on timings like CUDA's."""

import pytest

from tests.decoding.test_exactness import KERNELS, Rounding, Words
from tests.support.machines import Capturing
from tests.support.scripted import Model, Rig, Vocab, babbler, drafter, write
from tui.config.settings import Sampling, Speculation
from tui.decoding import probe
from tui.prompt.prompt import Prompt

FLAT = {1: 1.0, 2: 1.01, 3: 1.02, 4: 1.03, 6: 1.05, 8: 1.07, 16: 1.3, 32: 1.6}
BENDING = {1: 1.0, 2: 1.02, 3: 1.04, 4: 1.06, 6: 1.4, 8: 1.8, 16: 2.0, 32: 2.4}
STEEP = {1: 1.0, 2: 1.15, 3: 1.3, 4: 1.45, 6: 1.9, 8: 2.4, 16: 2.6, 32: 3.0}
ONLY_TWO = {1: 1.0, 2: 1.05, 3: 1.15, 4: 1.16, 6: 1.17, 8: 1.18, 16: 1.3, 32: 1.6}
BY_WIDTH = KERNELS["by width"]


def exact_to_three(start, width, place):
    return BY_WIDTH(start, width, place) if width > 3 else KERNELS["by cells"](start, width, place)


def card(costs, kernel=BY_WIDTH, exact=None, draft=False, slots=1, probed=True, **options):
    model = Rounding(kernel, costs=costs, **options)
    model.timing = Capturing(costs, noise=0.01, building=0.5, capturing=0.3)
    rig = Rig(model, Vocab(), slots=slots, on_gpu=True)
    rig.use([drafter(Model(babbler(0), 4096), rig)] if draft else [])
    rig.target.use(Speculation(exact=exact))
    if probed:
        run_probe(rig)
    return rig


def run_probe(rig):
    model, paddings = rig.model, rig.losslessness.paddings_to_probe(is_all_on_gpu=True)
    twin = model.sequence(0)
    found = probe.Probe(twin, Words(), model.costs, paddings, rig.target.clock).run(lambda _: None)
    rig.losslessness.note_probe(found)
    rig.target.use(rig.losslessness.speculation)


@pytest.mark.parametrize(
    ("costs", "kernel", "exact", "padded", "lossless"),
    [
        (FLAT, BY_WIDTH, None, 8, True),
        (BENDING, BY_WIDTH, None, 4, True),
        (STEEP, BY_WIDTH, None, None, False),
        (ONLY_TWO, BY_WIDTH, None, None, False),  # it is cheap, but would cut the drafts short
        (ONLY_TWO, BY_WIDTH, True, 8, True),
        (FLAT, BY_WIDTH, False, None, False),
        (FLAT, KERNELS["by place"], None, None, False),
        (FLAT, exact_to_three, None, 8, True),
        (STEEP, exact_to_three, None, None, True),
        (STEEP, exact_to_three, True, None, True),
        (FLAT, KERNELS["by cells"], None, None, True),
    ],
)
def test_the_width_follows_from_its_cost(costs, kernel, exact, padded, lossless):
    losslessness = card(costs, kernel, exact).losslessness
    assert (losslessness.padded_width, losslessness.is_promised) == (padded, lossless)


def test_a_hybrid_is_padded_no_further_than_it_can_roll_back():
    assert card(FLAT, rewindable=False, rollback=4).losslessness.padded_width == 5


@pytest.mark.parametrize("length", [10, 245])
def test_one_seed_gives_one_text_with_or_without_a_draft(length):
    (plain, _, alone), (drafted, _, stats) = (
        write(card(FLAT, draft=draft), [1] * length, max_tokens=60) for draft in (False, True)
    )
    assert drafted == plain and stats.accepted and stats.exact and alone.exact


def test_later_timings_do_not_change_the_choice():
    rig = card(FLAT, draft=True)
    first = write(rig, [1] * 10, max_tokens=40)[0]
    rig.target.set_calibration(card(STEEP).target.calibration)
    assert write(rig, [1] * 10, max_tokens=40)[0] == first and rig.losslessness.padded_width == 8


@pytest.mark.parametrize(("costs", "is_cleared"), [(FLAT, False), (STEEP, True)])
def test_a_plain_reply_before_the_probe_is_lossless_only_if_nothing_gets_padded(costs, is_cleared):
    rig = card(costs, probed=False)
    assert rig.losslessness.awaits_probe and not write(rig, [1] * 10, max_tokens=5)[2].exact
    run_probe(rig)
    assert rig.losslessness.holds_for(rig.target.cache, was_preempted=False) == is_cleared


@pytest.mark.parametrize(("costs", "shares"), [(FLAT, True), (BENDING, False)])
def test_requests_share_passes_only_where_turns_would_cost_a_tenth(costs, shares):
    rig, sampling = card(costs, slots=2), Sampling(seed=0, max_tokens=20)
    jobs = [rig.add(Prompt("", [n] * 9), sampling, lambda event: None).job for n in (1, 2)]
    while rig.scheduler.running or rig.scheduler.waiting:
        rig.step()
    assert [job.result().stats.exact for job in jobs] == [not shares] * 2
    assert rig.model.passes[-2] == (2 if shares else 4)
    assert write(rig, [3] * 9, max_tokens=20)[2].exact
