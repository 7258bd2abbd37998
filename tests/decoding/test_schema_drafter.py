"""What a schema tells the planner, over a vocabulary with JSON's usual joined tokens."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import scripted
from tui.config.settings import Sampling
from tui.decoding.constraint import Constraint
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.schema import SchemaDrafter
from tui.decoding.sampling import Sampler
from tui.prompt.schema import Matchers

FIELDS = {
    "name": {"type": "string"},
    "age": {"type": "integer"},
    "paid": {"type": "boolean"},
    "sign": {"enum": ["é", "è"]},
}
RECORD = {"type": "object", "properties": FIELDS, "required": [*FIELDS]}
RECORDS = json.dumps({"type": "array", "items": RECORD | {"additionalProperties": False}})
ANN = '{"name": "Ann", "age": 31, "paid": true, "sign": "é"}'


class Words(scripted.Vocab):
    def __init__(self, *extra):
        joined = [b"name", b"age", b'":', b' "', b'",', b" true", *extra]
        super().__init__([b"<end>", *(bytes([byte]) for byte in range(255)), *joined])
        self.size = len(self._pieces)
        self._longest = re.compile(b"|".join([*map(re.escape, joined), b"(?s:.)"]))

    def encode(self, text):
        return [self._pieces.index(piece) for piece in self._longest.findall(text.encode())]


def constrained(vocab, start=0):
    matchers = Matchers(vocab)
    constraint = Constraint(matchers.matcher(RECORDS), matchers.tokenizer)
    if start is not None:
        constraint.begin(start)
    return constraint


def joined(drafter, vocab, prompt=()):
    drafter.begin(list(prompt), Sampler(Sampling(), 0, constrained(vocab, len(prompt))), None)
    return drafter


@pytest.mark.parametrize(
    ("written", "piece"),
    [
        ('[{"', b"name"),
        ('[{"name', b'":'),
        ('[{"name":', b' "'),
        ('[{"name": "', None),
        ('[{"name": "Ann", "age":', b" "),
        ('[{"name": "Ann", "age": 31, "paid":', None),
        ('[{"name": "Ann", "age": 31, "paid": true, "sign": "', b"\xc3"),
    ],
)
def test_the_way_from_a_key_to_its_value_is_a_free_guess(written, piece):
    vocab = Words()
    proposals = joined(SchemaDrafter(), vocab).propose(vocab.encode(written))
    assert [vocab.piece(proposal.token) for proposal in proposals] == [piece] * bool(piece)


def test_no_digit_is_guessed_where_it_would_share_the_token_of_the_space():
    vocab = Words(b" 1")
    assert joined(SchemaDrafter(), vocab).propose(vocab.encode('[{"name": "Ann", "age":')) == []


@pytest.mark.parametrize(
    ("prompt", "written", "doubted"),
    [
        ("?", f'[{ANN}, {{"name": "', True),
        ("?", f'[{ANN}, {{"name": "Ann", "age": ', True),
        ("?", f'[{ANN}, {{"name": "An', False),
        (f"Correct [{ANN}]", '[{"name": "', False),
    ],
)
def test_a_record_is_not_expected_to_repeat_the_last_ones_values(prompt, written, doubted):
    vocab = Words()
    asked = vocab.encode(prompt)
    tokens, lookup = asked + vocab.encode(written), joined(LookupDrafter(), vocab, asked)
    lookup.commit(tokens)
    (hint,) = lookup.propose(tokens)
    vetted = joined(SchemaDrafter(), vocab, asked).review(tokens, hint)
    assert hint.prior > 0 and vetted.token == hint.token
    assert (vetted.prior < 0) == doubted


def test_a_hint_that_does_not_fit_is_ruled_out():
    vocab = Words()
    asked = vocab.encode('[{"age": 3')
    tokens, lookup = asked + vocab.encode('[{"'), joined(LookupDrafter(), vocab, asked)
    (hint,) = lookup.propose(tokens)
    assert vocab.piece(hint.token) == b"age"
    assert joined(SchemaDrafter(), vocab, asked).review(tokens, hint) is None


@given(
    st.integers(0, 99),
    st.sampled_from(["[", '[{"name": "A', '[{"name": "A", "age": 1']),
    st.sampled_from([{"temperature": 0}, {}, {"top_k": 0}, {"top_k": 0, "top_p": 1, "min_p": 0}]),
)
def test_a_pick_is_as_if_the_other_tokens_had_no_chance(seed, written, settings):
    vocab, sampling = Words(), Sampling(**settings)
    constraint, history = constrained(vocab), vocab.encode(written)
    for token in history:
        constraint.push(token)
    logits = (3 * np.random.default_rng(seed).normal(size=vocab.size)).astype(np.float32)
    fitting = np.where(constraint.allowed()[: vocab.size], logits, -np.inf)
    expected = Sampler(sampling, seed).pick(fitting, history)
    sampler, before = Sampler(sampling, seed, constraint), logits.copy()
    assert sampler.pick(logits, history) == sampler.draft(logits, history)[0] == expected
    assert (logits == before).all()
