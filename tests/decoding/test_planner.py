"""Time here is the scripted models' own clock, so these figures are the same on every machine."""

import random

import numpy as np
import pytest

from tests.support.machines import Capturing, Mixture, Stalling, Steady, TurningBusy
from tests.support.scripted import CPU, SMALL, Model, babbler, decoder, reciter, write
from tui.config.settings import Sampling
from tui.decoding.costs import CostCurve
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.earlier_replies import EarlierRepliesDrafter
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.protocol import DRAFT, DraftCost, Drafter, neural_proposal
from tui.decoding.drafters.token_recycling import TokenRecyclingDrafter
from tui.decoding.planning.acceptance import AcceptanceModel, neural_feature
from tui.prompt.prompt import Prompt

FLAT = {1: 1.0, 2: 1.0, 4: 1.02, 8: 1.05, 16: 1.1}
STEEP = {1: 1.0, 2: 2.0, 4: 4.0, 8: 8.0}


def prose(seed, count):
    rng = random.Random(seed)
    return [rng.randrange(1, 900) for _ in range(count)]


def speed(costs, error):
    target = Model(babbler(0, 200, 9), costs=costs)
    made = decoder(target, Model(babbler(0, 200, 9, error)), lookup=True)
    return write(made, [1, 2, 3], temperature=0, max_tokens=400)[2].tokens_per_second


@pytest.mark.parametrize("costs", [CPU, FLAT, STEEP])
@pytest.mark.parametrize("error", [0, 0.3, 0.6, 1])
def test_it_is_never_much_slower_than_plain(costs, error):
    assert speed(costs, error) > 0.97


MACHINES = {
    "noisy": lambda costs: Steady(costs, noise=0.25),
    "turning busy": lambda costs: TurningBusy(costs, noise=0.05, spell=150),
    "capturing graphs": lambda costs: Capturing(costs, 0.02, building=0.4, capturing=0.6),
    "waking experts": lambda costs: Mixture(costs, noise=0.05),
}


def gain(machine, error, calibration):
    """Over plain decoding for as long, on the same machine."""
    target = Model(babbler(0, 200, 9), n_ctx=1024, costs=calibration)
    target.timing, plain = machine(), machine()
    made = decoder(target, Model(babbler(0, 200, 9, error), n_ctx=1024), lookup=True)
    tokens = len(write(made, [1, 2, 3], temperature=0, max_tokens=600)[0])
    now = plain_tokens = 0
    while now < target.clock[0]:
        now, plain_tokens = now + plain([1], now), plain_tokens + 1
    return tokens / plain_tokens


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("costs", [CPU, FLAT, STEEP])
@pytest.mark.parametrize("error", [0.3, 0.6, 1])
def test_it_is_never_much_slower_on_a_machine_that_misleads(machine, costs, error):
    assert gain(lambda: MACHINES[machine](costs), error, costs) > 0.97


@pytest.mark.parametrize("share", [0.02, 0.03, 0.05, 0.1])
def test_stalls_do_not_end_the_drafting(share):
    undisturbed = gain(lambda: Steady(CPU, 0.04), 0.1, CPU)
    assert gain(lambda: Stalling(CPU, 0.04, share), 0.1, CPU) > 0.95 * undisturbed > 1.3


def test_one_slow_pass_changes_no_cost_but_a_second_does():
    curve = CostCurve(CPU)
    for width in (1, 4) * 20:
        curve.observe(width, CPU[width])
    for expected in (CPU[4], 3 * CPU[4]):
        curve.observe(4, 3 * CPU[4])
        assert curve(4) == pytest.approx(expected, rel=0.1)
        curve.observe(1, CPU[1])


def test_a_width_that_seemed_very_dear_is_not_believed_to_be_for_good():
    curve = CostCurve(CPU)
    for width in (1, 4) * 20:
        curve.observe(width, CPU[width] * (4 if width > 1 else 1))
    assert curve(4) > 3 * CPU[4] and CPU[4] < curve.corrected(0.5)[4] < 1.25 * CPU[4]
    for _ in range(300):
        curve.observe(1, CPU[1])
    assert curve.estimates([4])[0] < 1.5 * CPU[4]


@pytest.mark.parametrize("costs", [CPU, FLAT, STEEP])
@pytest.mark.parametrize("error", [0.1, 0.6, 1])
def test_a_wrong_calibration_is_soon_corrected(costs, error):
    told = gain(lambda: Steady(costs, 0.08), error, costs)
    for factor in (0.7, 1.3):
        wrong = {width: cost * factor if width > 1 else cost for width, cost in costs.items()}
        assert gain(lambda: Steady(costs, 0.08), error, wrong) > max(0.97, 0.93 * told)


def test_a_change_of_width_is_charged_only_where_it_costs():
    def surcharge(timing):
        costs, rng = CostCurve(FLAT), random.Random(0)
        for _ in range(60):
            width = rng.choice([1, 2, 4])
            for _ in range(rng.randint(1, 4)):
                costs.observe(width, timing([1] * width, 0))
        costs.observe(4, timing([1] * 4, 0))
        changing, staying = costs.estimates([2, 4])
        return changing / staying

    assert surcharge(Steady(FLAT, 0.05)) == pytest.approx(1, abs=0.06)
    assert surcharge(Capturing(FLAT, 0.05, building=0.4, capturing=0)) == pytest.approx(
        1.35, abs=0.1
    )


def test_a_short_reply_does_not_pay_for_the_drafts_reading_of_a_long_prompt():
    def run(tokens):
        draft = Model(babbler(0, 200, 9, 0.2), n_ctx=2048)
        made = decoder(Model(babbler(0, 200, 9), n_ctx=2048), draft)
        stats = write(made, [1 + t % 199 for t in prose(0, 150)], temperature=0, max_tokens=tokens)[
            2
        ]
        return stats.tokens_per_second, len(draft.held)

    assert run(4) == (pytest.approx(1), 0)
    assert run(20)[0] > 0.97
    assert run(900)[1] > 1040  # a long one earns it the whole text


@pytest.mark.parametrize(("slowness", "is_run"), [(1, True), (5, False)])
def test_what_lookup_gains_does_not_pay_for_a_drafts_prefill(slowness, is_run):
    prompt = prose(0, 100)
    text = [*prompt, *(t for at in range(0, 88, 3) for t in (*prompt[at : at + 3], 900))]
    draft = Model(reciter(text, 901))
    made = decoder(Model(reciter(text, 901), costs=CPU), draft, lookup=True)
    costs = {width: slowness * seconds for width, seconds in SMALL.items()}
    draft.timing, made.setup.drafters[-1]._costs.curve = Steady(costs), CostCurve(costs)
    write(made, prompt)
    assert bool(draft.passes) == is_run


def test_a_draft_that_is_not_asked_is_said_to_rest():
    def paused(error):
        made = decoder(Model(babbler(0, 200, 9)), Model(babbler(0, 200, 9, error)))
        events = made.generate(Prompt("", [1, 2, 3]), Sampling(temperature=0, max_tokens=100))
        return [getattr(event, "draft_paused", False) for event in events]

    assert not any(paused(0))
    assert all(paused(1)[-20:-1])


def test_a_paused_draft_is_left_out_of_most_rounds(monkeypatch):
    lengths, commit = [], ModelDrafter.commit

    def recording(drafter, tokens):
        lengths.append(len(tokens))
        commit(drafter, tokens)

    monkeypatch.setattr(ModelDrafter, "commit", recording)
    made = decoder(Model(babbler(0, 200, 9), costs=STEEP), Model(babbler(0, 200, 9, 0.5)))
    write(made, [1, 2, 3], temperature=0, max_tokens=200)
    assert 50 <= len(lengths) < 80 and lengths[-1] > 195


@pytest.mark.parametrize(("stalled", "recovered_after"), [(3, 0), (40, 3000)])
def test_a_draft_whose_passes_stall_is_not_given_up_for_good(stalled, recovered_after):
    def later_speed(slow_passes):
        draft = Model(babbler(0, 200, 9, 0.1), n_ctx=4096)
        made = decoder(Model(babbler(0, 200, 9), n_ctx=4096), draft)
        write(made, [1, 2], temperature=0, max_tokens=40)
        usual, factors = draft.timing, iter([12] * slow_passes)
        draft.timing = lambda tokens, now: next(factors, 1) * usual(tokens, now)
        write(made, [3, 4], temperature=0, max_tokens=20)
        draft.timing = usual
        write(made, [5, 6], temperature=0, max_tokens=recovered_after or 1)
        return write(made, [7, 8], temperature=0, max_tokens=100)[2].tokens_per_second

    assert later_speed(stalled) > 0.9 * later_speed(0) > 1.2


def test_a_drafter_that_is_sure_of_its_wrong_guesses_is_soon_believed_less():
    acceptance, feature = AcceptanceModel(), neural_feature(neural_proposal(1, 1.0), None)
    assert acceptance.probability(feature) > 0.95
    for hit in [True, False, True, True] * 8:
        acceptance.learn(feature, hit)
    assert acceptance.probability(feature) == pytest.approx(0.75, abs=0.07)


def test_the_draft_judges_a_run_of_hints_in_one_pass():
    prompt = prose(0, 40)
    text = [*prompt, *(t for start in range(0, 36, 4) for t in (*prompt[start : start + 4], 900))]
    draft = Model(reciter(text, 901))
    stats = write(decoder(Model(reciter(text, 901), costs=FLAT), draft, lookup=True), prompt)[2]
    assert stats.by_source["draft"][1] > len(draft.passes)


def test_other_replies_are_quoted_but_their_rejected_words_never_show():
    earlier = prose(1, 60)
    text = [1, 2, *earlier[:30], *prose(2, 30)]
    made, recall = decoder(Model(reciter(text, 900))), EarlierRepliesDrafter()
    recall.index([earlier])
    made.use([recall])
    events = list(made.generate(Prompt("", [1, 2]), Sampling(temperature=0)))
    assert 20 < events[-1].stats.accepted < events[-1].stats.drafted
    assert not any(token.rejected for event in events for token in getattr(event, "tokens", ()))
    recall.index([])
    assert write(made, [1, 2])[2].drafted == 0


def test_what_followed_a_wrong_guess_is_guessed_after_its_correction():
    recycling, tokens = TokenRecyclingDrafter(), [1, 2]
    recycling.begin(tokens, None, None)
    recycling.observe([2, 3, 4], np.eye(9)[[3, 5, 6]])  # 3 was right, and 4 should have been 5
    tokens += [3, 5]
    recycling.commit(tokens)
    assert recycling.propose(tokens)[0].token == 6
    assert recycling.propose([*tokens, 4])[0].token == 6 and recycling.propose([*tokens, 7]) == []


def test_it_gains_what_the_machine_allows():
    assert speed(CPU, 0) > 1.8
    assert speed(FLAT, 0) > 3


def test_it_keeps_to_the_widths_that_it_is_given():
    target = Model(babbler(0), costs={1: 1.0, 3: 1.1})
    write(decoder(target, Model(babbler(0))), [1], max_tokens=50)
    assert set(target.passes) == {1, 3}


def test_it_starts_guessing_again_when_prose_turns_into_a_copy():
    prompt = prose(0, 100)
    text = [*prompt, *prose(1, 200), *prompt]
    stats = write(decoder(Model(reciter(text, 900)), lookup=True), prompt)[2]
    assert stats.by_source["lookup"][1] > 75


def test_a_rested_draft_is_tried_again():
    def counter(known_from):
        return lambda tokens: 50.0 * (np.arange(1600) == tokens[-1] + 1 + (tokens[-1] < known_from))

    made = decoder(Model(counter(0), n_ctx=1500), Model(counter(300), n_ctx=1500))
    assert write(made, [1], temperature=0)[2].accepted > 300


def test_costs_follow_live_timings():
    costs = CostCurve({1: 1.0, 4: 2.0})
    for _ in range(300):
        costs.observe(1, 2.0)
        costs.observe(4, 7.0)
    assert (costs(1), costs(4)) == pytest.approx((2, 7), rel=0.05)


def test_a_plain_pass_is_timed_again_when_it_seems_slower_than_a_wide_one():
    costs = CostCurve({1: 1.0, 4: 1.2})
    for width, seconds in [(1, 2.0)] * 5 + [(4, 1.2)] * 12:  # a busy spell, and its end
        costs.observe(width, seconds)
    assert costs(1) > costs(4) and costs.needs_plain_pass


@pytest.mark.parametrize("stall", [0, 30, 300])
def test_a_stall_doesnt_inflate_the_estimated_speed_up(stall):
    target = Model(babbler(0, 200, 9))
    steady = target.timing
    target.timing = lambda tokens, now: steady(tokens, now) + stall * (len(target.passes) == 5)
    made = decoder(target, Model(babbler(0, 200, 9)))
    stats = write(made, [1, 2, 3], temperature=0, max_tokens=60)[2]
    over_unstalled_plain = stats.tokens_per_second * CPU[1]
    assert stats.speedup == pytest.approx(over_unstalled_plain, rel=0.15)


def test_widths_that_were_timed_at_a_bad_moment_are_tried_and_learned():
    made = decoder(Model(babbler(0), costs=FLAT), Model(babbler(0)))
    made.target.costs = CostCurve({1: 1.0, 2: 1.1, 4: 9.0, 8: 20.0, 16: 40.0})
    assert write(made, [1, 2, 3], temperature=0, max_tokens=400)[2].tokens_per_second > 2.5
    assert made.target.costs(4) == pytest.approx(FLAT[4], rel=0.1)


def test_lookup_prefers_the_longer_match_and_forgets_what_was_edited_away():
    lookup, tokens = LookupDrafter(), [1, 2, 3, 4, 9, 3, 5, 1, 2, 3]
    lookup.begin(tokens, None, None)
    assert lookup.propose(tokens)[0].token == 4
    lookup.begin([1, 2, 3], None, None)
    assert lookup.propose([1, 2, 3]) == []


class BlockDrafter(Drafter):
    """Proposes the next `size` tokens of a text for one price."""

    source, neural = DRAFT, True

    def __init__(self, text, size, seconds, clock):
        self.text, self.size, self.seconds, self.clock = text, size, seconds, clock
        self.calls = []

    def cost(self, tokens):
        return DraftCost(self.seconds, self.seconds, np.inf, self.size)

    def propose(self, tokens, lookahead=()):
        self.calls.append(len(tokens))
        self.clock[0] += self.seconds
        return [neural_proposal(t, 1.0) for t in self.text[len(tokens) : len(tokens) + self.size]]


def with_blocks(size, seconds, wrong_every=0, fixed=None):
    text = random.Random(0).sample(range(1, 900), 202)
    guessed = [1 if wrong_every and at % wrong_every == 0 else t for at, t in enumerate(text)]
    made = decoder(Model(reciter(text, 900), costs=FLAT), fixed=fixed)
    blocks = BlockDrafter(guessed, size, seconds, made.model.clock)
    made.use([blocks])
    tokens, _, stats = write(made, text[:2], temperature=0)
    assert tokens == text[2:]
    return stats, blocks.calls


def test_a_block_of_draft_tokens_takes_one_call():
    stats, calls = with_blocks(7, 0.1, fixed=7)
    assert stats.accepted == stats.drafted > 170 and set(np.diff(calls)) == {8}


def test_a_price_that_one_token_cannot_repay_is_paid_for_a_block():
    assert with_blocks(1, 1.0)[0].drafted == 0
    assert with_blocks(7, 1.0)[0].tokens_per_second > 3


@pytest.mark.parametrize("wrong_every", [1, 2, 5])
def test_a_block_drafter_that_errs_changes_no_text_and_loses_little(wrong_every):
    assert with_blocks(7, 0.15, wrong_every)[0].tokens_per_second > 0.97


def test_a_drafter_that_proposes_nothing_is_soon_paused():
    text = random.Random(0).sample(range(1, 900), 400)
    made = decoder(Model(reciter(text, 900)))
    silent = BlockDrafter([], 1, 0.1, made.model.clock)
    made.use([silent])
    assert write(made, text[:2], temperature=0)[2].tokens_per_second > 0.97
    assert 0 < len(silent.calls) < 100
