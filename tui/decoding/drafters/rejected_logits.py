"""A logit bias for a draft model, from what the target predicted after rejected draft tokens.

Verification has no use for those predictions, but they tell what the target is about to say. A
token that it expected there often comes a little earlier or later, or after the same token again.
That depends on the models and the text, so the bias is used only while it corrects more guesses
than it spoils.
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tui.config.settings import Sampling
from tui.decoding.model import Logits
from tui.decoding.sampling import Sampler

# In logits, for a token of which the target was certain. They are from a softmax regression of the
# target's picks on the prompts of `benchmarks/tuning.toml`.
_NEARBY_BIAS, _SUCCESSOR_BIAS = 1.7, 1.6
_DISTANCE_DECAY, _MAX_DISTANCE = 0.84, 16  # for each position between the prediction and its use
_MAX_LEAD = 6  # guesses that the bias corrects, less those that it spoils
_MIN_PROBABILITY = 0.01
_KEPT_PREDICTIONS = 256

Probabilities = dict[int, float]  # by the target's token ids


class _Prediction(NamedTuple):
    position: int
    previous: int  # the draft token that it follows
    probabilities: Probabilities


class RejectedLogits:
    """A draft model's drafter passes its `begin`, `observe` and `commit` on to this."""

    def __init__(self) -> None:
        self._lead = 0  # it outlasts a reply
        self.begin([], Sampler(Sampling(temperature=0), 0))

    def begin(self, tokens: list[int], sampler: Sampler) -> None:
        self._sampler = sampler
        self._committed = len(tokens)
        self._rejected: deque[_Prediction] = deque(maxlen=_KEPT_PREDICTIONS)
        # Of this round: the target's predictions, and by position the guess without and with bias.
        self._predictions: list[_Prediction] = []
        self._guesses: dict[int, tuple[int, int]] = {}

    def bias(self, tokens: list[int], candidates: Probabilities) -> Logits:
        """What to add to the logit of each of the draft model's candidates after this text."""
        biases = self._biases(tokens, candidates)
        self._guesses.pop(len(tokens), None)
        if len(candidates) > 1 and biases.any():
            ids = np.array(list(candidates), np.intp)
            logits = np.log(list(candidates.values())).astype(np.float32)
            unbiased = self._sampler.draft_among(ids, logits, tokens)
            biased = self._sampler.draft_among(ids, logits + biases, tokens)
            if unbiased and biased:
                self._guesses[len(tokens)] = unbiased[0], biased[0]
        return biases if self._lead > 0 else np.zeros_like(biases)

    def _biases(self, tokens: list[int], candidates: Probabilities) -> Logits:
        nearby, successor = dict.fromkeys(candidates, 0.0), dict.fromkeys(candidates, 0.0)
        length, last = len(tokens), tokens[-1]
        first = length - _MAX_DISTANCE
        for position, previous, predicted in self._rejected:
            if position >= first and (distance := abs(position - length)) <= _MAX_DISTANCE:
                _keep_highest(nearby, predicted, _NEARBY_BIAS * _DISTANCE_DECAY**distance)
            if previous == last:
                _keep_highest(successor, predicted, _SUCCESSOR_BIAS)
        return np.array([nearby[token] + successor[token] for token in candidates], np.float32)

    def observe(self, verified: Sequence[int], logits: Logits) -> None:
        self._predictions = [
            _Prediction(self._committed + index, verified[index], likely_tokens(logits[index]))
            for index in range(1, len(logits))
        ]

    def commit(self, tokens: list[int]) -> None:
        for position, (unbiased, biased) in self._guesses.items():
            if position < len(tokens):
                lead = self._lead + (biased == tokens[position]) - (unbiased == tokens[position])
                self._lead = min(max(lead, -_MAX_LEAD), _MAX_LEAD)
        # The target picked no token from a prediction that lies beyond the text's end.
        self._rejected += (each for each in self._predictions if each.position >= len(tokens))
        self._predictions, self._guesses, self._committed = [], {}, len(tokens)


def likely_tokens(logits: Logits) -> Probabilities:
    best = logits.max()
    ids = np.flatnonzero(logits > best + math.log(_MIN_PROBABILITY))
    weights = np.exp(logits[ids] - best)
    probabilities = weights / weights.sum()
    likely = probabilities > _MIN_PROBABILITY
    return dict(zip(ids[likely].tolist(), probabilities[likely].tolist(), strict=True))


def _keep_highest(biases: dict[int, float], predicted: Probabilities, if_certain: float) -> None:
    for token in biases.keys() & predicted.keys():
        biases[token] = max(biases[token], if_certain * math.sqrt(predicted[token]))
