"""How the planner prices a head that guesses a block in one pass."""

import numpy as np
import pytest

from tui.config.settings import Sampling
from tui.decoding.costs import CostCurve, DrafterCosts
from tui.decoding.drafters.dflash import DFlashDrafter
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.planning.planner import DraftSetup, Planner
from tui.decoding.sampling import Sampler
from tui.prompt.prompt import Prompt

GREEDY = Sampler(Sampling(temperature=0), 0)


class CountingHead:
    """Guesses that the text counts upwards."""

    n_ctx, batch, first_guess = 100, 32, 1

    def __init__(self, guesses, is_markov=False):
        self.block, self.is_markov, self.blocks_run = guesses + 1, is_markov, 0

    def inject(self, features, start):
        pass

    def truncate(self, length):
        return True

    def draft(self, anchor, start, length):
        self.blocks_run += 1
        return 20 * np.eye(64, dtype=np.float32)[anchor + 1 : anchor + length], None


def drafter_for(head, tokens):
    """A block costs as much as a pass of the target."""
    features = HiddenStates()
    features.add(len(tokens) - 1, np.zeros((len(tokens) - 1, 1), np.float32))
    return DFlashDrafter(head, features, DrafterCosts({1: 1.0, 32: 0.1}, lambda: 1.0))


@pytest.mark.parametrize(("guesses", "drafted"), [(1, 0), (7, 7)])
def test_a_pass_that_is_too_dear_for_one_guess_pays_for_a_block(guesses, drafted):
    head, tokens = CountingHead(guesses), [1, 2, 3]
    setup = DraftSetup([drafter_for(head, tokens)])
    setup.acceptance.reassess("draft", [True] * 16)
    planner, costs = Planner(Prompt("", []), GREEDY), CostCurve({1: 1.0, 16: 1.1})
    planner.use(setup)
    list(planner.drafting(tokens, 1, range(1, 17), 50, lambda token: False, costs, 1))
    assert [each.token for each in planner.draft] == list(range(4, 4 + drafted))
    assert head.blocks_run == bool(drafted)


@pytest.mark.parametrize("is_markov", [False, True])
def test_only_dspark_stops_where_the_draft_leaves_its_own_guesses(is_markov):
    head, tokens = CountingHead(3, is_markov), [1, 2, 3]
    drafter = drafter_for(head, tokens)
    drafter.begin(tokens, GREEDY, HiddenStates())
    assert drafter.prefill(1, 1)

    def after(*draft):
        return [proposal.token for proposal in drafter.propose([*tokens, *draft])]

    assert (after(4), after(4, 5), after(4, 5, 6)) == ([5], [6], [])
    assert after(9) == ([] if is_markov else [5])
    assert head.blocks_run == 1 and drafter.cost([*tokens, 4]).now == 0
