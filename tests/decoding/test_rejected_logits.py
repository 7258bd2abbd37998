"""What the target predicted after a rejected token steers a draft model's later guesses."""

import numpy as np
import pytest

from tests.support import scripted, vocabs
from tui.config.settings import Sampling
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.cross_tokenizer import CrossTokenizerDrafter
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.rejected_logits import RejectedLogits
from tui.decoding.drafters.retokenizer import PieceTable
from tui.decoding.sampling import Sampler
from tui.prompt.prompt import Prompt
from tui.prompt.vocab import encode_mid_text

GREEDY = Sampler(Sampling(temperature=0), 0)


def certain_of(*tokens, size=16):
    return (50.0 * np.eye(size)[list(tokens)]).astype(np.float32)


def reject(drafter, logits, text, draft=(2, 3)):
    """One round after the text [1]."""
    drafter.observe([1, *draft], logits)
    drafter.commit(text)


def after_a_round(logits, text):
    """In an earlier reply the bias would have corrected a guess, so it is in use."""
    rejected = RejectedLogits()
    rejected.begin([1], GREEDY)
    reject(rejected, certain_of(9, 7, 8), [1, 9])
    assert not rejected.bias([1, 9], {5: 0.6, 7: 0.4}).any()
    rejected.commit([1, 9, 7])
    rejected.begin([1], GREEDY)
    reject(rejected, logits, text)
    return rejected


def biases(rejected, text):
    candidates = dict.fromkeys(range(16), 1 / 16)
    return {token: bias for token, bias in enumerate(rejected.bias(text, candidates)) if bias}


@pytest.mark.parametrize(
    ("text", "favoured"), [([1, 9], {7, 8}), ([1, 2, 7], {8}), ([1, 2, 3, 8], set())]
)
def test_only_predictions_after_a_rejected_token_count(text, favoured):
    assert set(biases(after_a_round(certain_of(9, 7, 8), text), text)) == favoured


def test_a_prediction_fades_with_distance_and_returns_after_the_same_token():
    rejected = after_a_round(certain_of(9, 7, 8), [1, 9])
    near = biases(rejected, [1, 9])
    assert near[7] > near[8] > biases(rejected, [1, 9, 9, 9, 9])[8] > 0
    assert biases(rejected, [1, *[9] * 40]) == {}
    assert set(biases(rejected, [1, *[9] * 40, 3])) == {8}


def test_the_bias_is_dropped_when_it_spoils_guesses_and_returns_when_it_would_correct_them():
    rejected, text = after_a_round(certain_of(9, 7, 8), [1, 9]), [1, *[9] * 40, 3]

    def is_used_before(picked):
        is_used = rejected.bias(text, {5: 0.6, 8: 0.4}).any()
        text.extend([picked, 3])
        rejected.commit(text)
        return is_used

    assert [is_used_before(5) for _ in range(20)] == [True] + [False] * 19
    assert [is_used_before(8) for _ in range(20)] == [False] * 7 + [True] * 13


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0.0])
def test_logits_that_favour_nothing_give_no_bias(value):
    assert biases(after_a_round(np.full((3, 500), value, np.float32), [1, 9]), [1, 9]) == {}


@pytest.mark.parametrize("other_tokenizer", [False, True])
@pytest.mark.parametrize(("lead", "is_swayed"), [(1.0, True), (2.5, False)])
def test_it_sways_a_draft_model_that_is_unsure(tmp_path, other_tokenizer, lead, is_swayed):
    path = vocabs.write_bpe(tmp_path / "vocab.gguf", [" one", " two", " river", " sea"])
    with vocabs.opened(path) as vocab:
        one, two, river, sea = encode_mid_text(vocab, " one two river sea")
        logits = np.full(vocab.size, -20.0)
        logits[[river, sea]] = lead, 0
        model, table = scripted.Model(lambda tokens: logits), PieceTable(vocab)
        costs = DrafterCosts(scripted.SMALL, lambda: 1, lambda: model.clock[0])
        drafter = (
            CrossTokenizerDrafter(model, table, table, scripted.own_prompt, costs)
            if other_tokenizer
            else ModelDrafter(model, vocab.size, costs)
        )
        drafter.prepare(Prompt("", [1]))

        def second_guess(predicted):
            """In a new reply, " one" is rejected. The target goes on with " two sea"."""
            drafter.begin([1], GREEDY, None)
            reject(drafter, certain_of(two, predicted, size=vocab.size), [1, two], [one])
            [proposal] = drafter.propose([1, two])
            drafter.commit([1, two, sea])
            return proposal.token

        assert second_guess(sea) == river  # the bias has yet to prove itself
        assert second_guess(sea) == (sea if is_swayed else river)
        assert second_guess(one) == river
