"""Races with made-up timings, judged after every run as the app's are."""

import numpy as np
import pytest

from tui.bench.race import Timing
from tui.bench.score import outcome
from tui.engine.draft import HEAD, LOOKUP, OFF
from tui.message.stats import Stats

DRAFTS = (OFF, LOOKUP, HEAD)


def judged(speeds, noise, cases, rng):
    timings = []
    for run in range(12):
        for case in range(cases):
            for draft, speed in zip(DRAFTS, speeds, strict=False):
                timed = speed * np.exp(noise * rng.standard_t(5))
                timings.append(Timing(draft, case, "w", run, Stats(9, 1, 1, timed, 1), ()))
        if (result := outcome(timings, DRAFTS)).is_clear:
            break
    return result, run + 1


@pytest.mark.parametrize("sides", [2, 3])
@pytest.mark.parametrize(("noise", "cases"), [(0.02, 1), (0.1, 1), (0.1, 2), (0.13, 1)])
def test_equal_sides_seldom_have_a_winner(sides, noise, cases):
    rng = np.random.default_rng(0)
    results = [judged([1] * sides, noise, cases, rng)[0] for _ in range(100)]
    assert sum(result.is_clear for result in results) <= 5


def test_a_wide_lead_is_clear_at_once_and_a_narrow_one_takes_more_runs():
    rng = np.random.default_rng(0)
    (wide, few), (narrow, more) = (judged(s, 0.04, 2, rng) for s in ([1, 1.2, 2], [1, 1, 1.12]))
    assert wide.tied == narrow.tied == (HEAD,) and few == 1 < more


def test_of_level_drafts_the_lightest_is_chosen():
    result, _ = judged([1, 2, 2.01], 0.04, 2, np.random.default_rng(0))
    assert (result.tied, result.choice) == ((LOOKUP, HEAD), LOOKUP)
