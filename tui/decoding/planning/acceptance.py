"""The probability that a draft token is accepted, learned online.

A position has up to two proposals: the best from the free drafters, which run no model (prompt
lookup and the schema), and the neural drafter's.
"""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tui.decoding.drafters.protocol import Proposal

# Log-odds to start from, fitted by `python -m benchmarks.replay fit`.
_EXPECTED_PRIORS = (1.0, 1.2, 1.8, 2.3)  # by the strength of the free proposal
_AGREEMENT_PRIOR = 0.3
_NO_FREE_PROPOSAL = -3.0
_PARTIAL_PRIOR = -0.5  # if the neural drafter skipped text; again for each step of strength
_SKIPPED_TEXT_PRIOR = 2.0

_FEATURE_RATE, _QUALITY_RATE, _RECENT_RATE = 0.04, 0.02, 0.2  # learning rates
# In log-odds, a prior near certainty would take hundreds of outcomes to correct. So it is learned
# as a running mean, in which it counts as this many. A lower one isn't: if a few misses could make
# a drafter seem useless, it wouldn't be run again.
_NEAR_CERTAINTY, _PRIOR_OUTCOMES, _MAX_OUTCOMES = 1.5, 12, 100
_RECENT_DECAY = 0.93  # for each token
_MAX_WEIGHT = 6.0


class Feature(NamedTuple):
    """A kind of draft token, which has one learned weight."""

    source: str
    name: str  # the weight is stored under this name
    prior: float
    updates_source: bool = True  # whether its outcome also updates the source's own weights


def _strength(proposal: Proposal | None) -> int:
    """The proposal's prior as a grade from 0 to 3."""
    return bisect.bisect_left((-1.0, 0.0, 1.0), proposal.prior) if proposal else 0


def free_feature(free: Proposal) -> Feature:
    return Feature(free.source, free.kind, free.prior)


def expected_feature(source: str, free: Proposal | None) -> Feature:
    """Predicts, before the neural drafter runs, whether the resulting token is accepted."""
    strength, free_prior = _strength(free), free.prior if free else _NO_FREE_PROPOSAL
    prior = max(_EXPECTED_PRIORS[strength], free_prior + 0.3)
    return Feature(source, f"ask {strength}", prior, updates_source=False)


def neural_feature(neural: Proposal, free: Proposal | None) -> Feature:
    strength = _strength(free)
    if free and free.token == neural.token:
        name, shift = f"{neural.kind} with {strength}", _AGREEMENT_PRIOR
    else:
        name, shift = f"{neural.kind} against {strength}", -0.1 * strength
        if neural.partial:
            shift += _PARTIAL_PRIOR * (1 + strength)
    return Feature(neural.source, name, neural.prior + shift)


def contested_feature(neural: Proposal, free: Proposal) -> Feature:
    """For the free proposal, where the neural drafter proposes another token."""
    name = f"contested {_strength(neural)} {_strength(free)}"
    prior = 0.7 * free.prior - 2.7 - 0.55 * neural.prior
    if neural.partial:  # lookup may be quoting text that the neural drafter has skipped
        name, prior = f"{name} unseen", prior + _SKIPPED_TEXT_PRIOR
    return Feature(free.source, name, prior, updates_source=False)


def _log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))


class AcceptanceModel:
    """Online logistic regression for one pair of target and draft.

    The log-odds are the prior plus three weights, each with its own learning rate: the feature's,
    the source's quality, and the source's results over the last few tokens.
    """

    def __init__(self, weights: Mapping[str, float] | None = None) -> None:
        self.weights = {
            name: weight for name, weight in (weights or {}).items() if abs(weight) <= _MAX_WEIGHT
        }
        self._recent: dict[str, float] = defaultdict(float)
        self._outcomes: Counter[str] = Counter()  # by feature

    def probability(self, feature: Feature) -> float:
        learned = self.weights.get(feature.name, 0.0) + self.quality(feature.source)
        return 1 / (1 + math.exp(-feature.prior - learned - self._recent[feature.source]))

    def quality(self, source: str) -> float:
        """In log-odds, how much better than the priors this source's proposals are."""
        return self.weights.get(source, 0.0)

    def learn(self, feature: Feature, hit: bool) -> None:
        probability = self.probability(feature)
        error = hit - probability
        if feature.prior > _NEAR_CERTAINTY:
            self._outcomes[feature.name] += 1
            step = error / min(_PRIOR_OUTCOMES + self._outcomes[feature.name], _MAX_OUTCOMES)
            self._shift(feature.name, _log_odds(probability + step) - _log_odds(probability))
        else:
            self._shift(feature.name, _FEATURE_RATE * error)
        if feature.updates_source:
            self._shift(feature.source, _QUALITY_RATE * error)
            self._recent[feature.source] += _RECENT_RATE * error

    def reassess(self, source: str, outcomes: list[bool]) -> None:
        """Move a source's quality halfway to a fresh estimate from these outcomes."""
        if not outcomes:
            return
        hits = sum(outcomes)
        estimate = math.log((hits + 0.25) / (len(outcomes) - hits + 0.25)) - _EXPECTED_PRIORS[0]
        # A short sample can show that a source is poor, but hardly that it is better than usual.
        estimate = min(estimate + 1.0, 0.0)
        known = self.weights.get(source)
        self.weights[source] = estimate if known is None else (known + estimate) / 2

    def limit_decline(self, initial: Mapping[str, float]) -> None:
        """Keep each source's quality near its initial estimate, at the start of a run.

        Otherwise one hard text could leave a good drafter paused in later runs that end before
        a retry.
        """
        for source, quality in initial.items():
            self.weights[source] = max(self.quality(source), quality - 0.5)

    def decay(self, tokens: int) -> None:
        for source in self._recent:
            self._recent[source] *= _RECENT_DECAY**tokens

    def _shift(self, name: str, step: float) -> None:
        self.weights[name] = max(-_MAX_WEIGHT, min(_MAX_WEIGHT, self.weights.get(name, 0.0) + step))
