import numpy as np

from tui.config.settings import Sampling
from tui.decoding.drafters.cut_vocabulary import CutVocabulary, VocabularyObserver
from tui.decoding.sampling import Sampler


class Rows:
    n_vocab, size, saving = 5000, 400, 0.7

    def __init__(self):
        self.tokens, self.switches = np.arange(self.size), []

    def replace(self, rows, tokens):
        self.tokens[rows] = tokens
        assert len(set(self.tokens)) == self.size

    def use(self, is_cut):
        self.switches.append(is_cut)


def observed(prompt, own_tokens=lambda token: (token,)):
    observer = VocabularyObserver(CutVocabulary(rows := Rows(), own_tokens))
    observer.begin(prompt, None, None)
    return observer, rows


def test_it_gains_the_prompt_the_reply_and_the_targets_likely_tokens():
    observer, rows = observed([-7, 4000, 9999])  # an image's id, and one that the draft lacks
    logits = np.zeros((2, 5000), np.float32)
    logits[0, 4100], logits[1, [4200, 4201, 4202]] = 30, (30, 25, 5)
    observer.observe([9999, 1], logits)
    observer.commit([-7, 4000, 9999, 4300])
    assert sorted(rows.tokens[rows.tokens >= 400]) == [4000, 4100, 4200, 4201, 4300]


def test_another_tokenizers_tokens_are_translated():
    _, rows = observed([1], lambda token: (3000 + token, 4000 + token))
    assert sorted(rows.tokens[rows.tokens >= 400]) == [3001, 4001]


def test_tokens_in_use_and_the_commonest_outlast_any_number_of_others():
    observer, rows = observed(text := [1])
    for token in range(1000, 3000):
        text += [token, 4444, 350]
        observer.commit(text)
        assert {4444, 350, token, *range(100)} <= set(rows.tokens)


def test_the_whole_vocabulary_is_used_until_the_cut_has_learned_the_language():
    observer, rows = observed(text := [1])
    for token in [*range(1000, 1100)] * 3:
        text.append(token)
        observer.commit(text)
        if len(text) == 100:
            assert rows.switches == [True, False]
    assert rows.switches == [True, False, True]


def test_a_guess_has_no_confidence_if_no_token_has_a_logit():
    for temperature in (0, 1):
        sampler = Sampler(Sampling(temperature=temperature), 0)
        assert sampler.draft(np.full(9, -np.inf, np.float32), [1])[1] == 0
