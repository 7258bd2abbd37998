import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scripted import Model, babbler, decoder, write
from tui.config.settings import Sampling
from tui.decoding.sampling import Sampler, noise

UNFILTERED = {"top_k": 0, "top_p": 1, "min_p": 0}


@pytest.mark.parametrize("temperature", [0.7, 1.5])
def test_speculative_replies_follow_the_targets_distribution(temperature):
    logits = np.array([-99, 2, 1.5, 1, 0, 0, -1, 0.5])
    target = Model(lambda _: logits, n_ctx=8000)
    made = decoder(target, Model(babbler(3, 8), n_ctx=64), fixed=2)
    tokens, _, stats = write(made, [1], 7, temperature=temperature, max_tokens=4000, **UNFILTERED)
    expected = np.exp(logits[1:] / temperature)
    expected *= len(tokens) / expected.sum()
    chi_square = ((np.bincount(tokens)[1:] - expected) ** 2 / expected).sum()
    assert 0 < stats.accepted < stats.drafted
    assert chi_square < 22.5  # 6 degrees of freedom, p = 0.001


@given(
    st.integers(0, 99),
    st.sampled_from([10, 5000]),
    st.sampled_from([0, 2, 40, 900]),
    st.sampled_from([0.3, 0.95, 1]),
    st.sampled_from([0, 0.05, 1]),
)
def test_the_filters_keep_what_a_full_sort_would(seed, size, top_k, top_p, min_p):
    logits = (3 * np.random.default_rng(seed).normal(size=size)).astype(np.float32)
    ids = np.argsort(-logits)[: top_k or None]
    chances = np.exp(logits[ids] - logits.max(), dtype=np.float64)
    before = (chances.cumsum() - chances) / chances.sum()
    expected = ids[((before < top_p) | (top_p == 1)) & (chances >= min_p)]
    sampler = Sampler(Sampling(top_k=top_k, top_p=top_p, min_p=min_p), 0)
    assert sorted(sampler.candidates(logits)) == sorted(expected)


@pytest.mark.parametrize(
    ("penalty", "pick"),
    [
        ({}, 0),
        ({"repeat_penalty": 1.5}, 2),
        ({"presence_penalty": 0.5}, 0),
        ({"frequency_penalty": 0.5}, 2),
        ({"repeat_penalty": 1.5, "repeat_last_n": 1}, 0),
    ],
)
def test_penalties(penalty, pick):
    sampler = Sampler(Sampling(temperature=0, **penalty), 0)
    assert sampler.pick(np.array([4, 3.9, 3.2], np.float32), [0, 0, 1, 1]) == pick


@pytest.mark.parametrize("size", [10, 5000])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0])
def test_broken_logits_still_give_a_token(size, value):
    assert 0 <= Sampler(Sampling(), 0).pick(np.full(size, value, np.float32), []) < size


@pytest.mark.parametrize("temperature", [0.2, 1, 30])
def test_among_a_whole_vocabulary_the_pick_is_that_of_making_all_the_noise(temperature):
    rng, ids = np.random.default_rng(0), np.arange(30_000)
    for seed in range(60):
        logits = (rng.normal(size=len(ids)) * rng.choice([0.1, 3])).astype(np.float32)
        sampler = Sampler(Sampling(temperature=temperature, **UNFILTERED), seed)
        scores = logits.astype(np.float64) / temperature + noise(seed, 2, ids)
        assert sampler.pick(logits, [1, 2]) == scores.argmax()


def test_the_noise_is_that_of_earlier_releases():
    assert noise(7, 3, np.array([0, 1, 50_000])).round(9).tolist() == [
        1.190645657,
        0.147125827,
        0.790632536,
    ]
