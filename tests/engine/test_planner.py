"""Time here is the scripted models' own clock, so these figures are the same on every machine."""

import random

import numpy as np
import pytest

from tests.support.scripted import CPU, Model, babbler, decoder, reciter, write
from tui.engine.costs import CostCurve
from tui.engine.drafters.lookup import Lookup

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


def test_widths_that_were_timed_at_a_bad_moment_are_tried_and_learned():
    made = decoder(Model(babbler(0), costs=FLAT), Model(babbler(0)))
    made.planner.costs = CostCurve({1: 1.0, 2: 1.1, 4: 9.0, 8: 20.0, 16: 40.0})
    assert write(made, [1, 2, 3], temperature=0, max_tokens=400)[2].tokens_per_second > 2.5
    assert made.planner.costs(4) == pytest.approx(FLAT[4], rel=0.1)


def test_lookup_prefers_the_longer_match_and_forgets_what_was_edited_away():
    lookup, tokens = Lookup(), [1, 2, 3, 4, 9, 3, 5, 1, 2, 3]
    lookup.begin(tokens, None)
    assert lookup.propose(tokens).token == 4
    lookup.begin([1, 2, 3], None)
    assert lookup.propose([1, 2, 3]) is None
