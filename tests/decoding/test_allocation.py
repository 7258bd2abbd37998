import pytest

from tui.decoding.costs import CostCurve
from tui.decoding.planning.allocation import Bid, allocate

SURE, FAIR, POOR = [0.98] * 6, [0.7] * 6, [0.2] * 6
CPU = {1: 1.0, 4: 1.05, 8: 1.3, 16: 2.4, 32: 4.8}


def lengths(*drafts, costs=CPU, places=28):
    return allocate([Bid(draft, 1.5) for draft in drafts], CostCurve(costs), places)


@pytest.mark.parametrize(
    ("places", "expected"), [(0, [0, 0, 0]), (5, [0, 5, 0]), (8, [0, 6, 2]), (11, [1, 6, 4])]
)
def test_each_further_place_goes_to_the_likeliest_guess(places, expected):
    assert lengths(POOR, SURE, FAIR, costs={1: 1.0, 32: 1.0}, places=places) == expected


def test_under_load_each_sequence_guesses_less():
    assert lengths(FAIR)[0] > max(lengths(*[FAIR] * 4)) > max(lengths(*[FAIR] * 12)) == 0


def test_a_draft_of_fixed_length_is_verified_whatever_it_costs():
    assert allocate([Bid(POOR, 1.5, True), Bid(POOR, 1.5)], CostCurve(CPU), 28) == [6, 0]
