"""The chance that a guess is right, learned as the replies go by."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tui.decoding.drafters.protocol import Proposal

# Log-odds to start from, fitted by `python -m benchmarks.replay fit`.
_ASK_PRIOR = (1.0, 1.2, 1.8, 2.3)  # by the strength of the hint
_AGREEMENT_PRIOR = 0.3
_NO_HINT = -3.0
_PARTIAL_PRIOR = -0.5  # for an answer that rests on part of the text, and for each step of strength
_UNSEEN_PRIOR = 2.0

_CASE_RATE = 0.04
_SOURCE_RATE = 0.02
_MOOD_RATE = 0.2
_MOOD_FADE = 0.93
_LIMIT = 6.0


class Feature(NamedTuple):
    """A kind of guess. A hint is a proposal that came free, and an answer one that was paid for."""

    source: str
    name: str
    prior: float
    telling: bool = True  # whether its outcome says something new about the source


def _strength(hint: Proposal | None) -> int:
    """From 0 to 3."""
    return sum(hint.prior > step for step in (-1.0, 0.0, 1.0)) if hint else 0


def hint_case(hint: Proposal) -> Feature:
    return Feature(hint.source, hint.kind, hint.prior)


def ask_case(source: str, hint: Proposal | None) -> Feature:
    """The guess that asking will lead to, before the answer is known."""
    prior = max(_ASK_PRIOR[_strength(hint)], (hint.prior if hint else _NO_HINT) + 0.3)
    return Feature(source, f"ask {_strength(hint)}", prior, telling=False)


def answer_case(answer: Proposal, hint: Proposal | None) -> Feature:
    strength = _strength(hint)
    if hint and hint.token == answer.token:
        name, shift = f"{answer.kind} with {strength}", _AGREEMENT_PRIOR
    else:
        name, shift = f"{answer.kind} against {strength}", -0.1 * strength
    if answer.partial and not (hint and hint.token == answer.token):
        shift += _PARTIAL_PRIOR * (1 + strength)
    return Feature(answer.source, name, answer.prior + shift)


def contested_case(answer: Proposal, hint: Proposal) -> Feature:
    """The hint, where the answer says otherwise."""
    name = f"contested {_strength(answer)} {_strength(hint)}"
    prior = 0.7 * hint.prior - 2.7 - 0.55 * answer.prior
    if answer.partial:  # the hint may quote text that it hasn't read
        name, prior = f"{name} unseen", prior + _UNSEEN_PRIOR
    return Feature(hint.source, name, prior, telling=False)


class AcceptanceModel:
    """Online logistic regression on three terms, each learning at its own pace: the kind of guess,
    how good its source is for this pair, and how the source has done over the last few tokens.
    """

    def __init__(self, learned: Mapping[str, float] | None = None) -> None:
        self.learned = {
            key: value for key, value in (learned or {}).items() if abs(value) <= _LIMIT
        }
        self._mood: dict[str, float] = defaultdict(float)

    def chance(self, case: Feature) -> float:
        learned = self.learned.get(case.name, 0.0) + self.standing(case.source)
        return 1 / (1 + math.exp(-case.prior - learned - self._mood[case.source]))

    def standing(self, source: str) -> float:
        """In log-odds, how much better than usual its guesses are."""
        return self.learned.get(source, 0.0)

    def learn(self, case: Feature, hit: bool) -> None:
        surprise = hit - self.chance(case)
        self._shift(case.name, _CASE_RATE * surprise)
        if case.telling:
            self._shift(case.source, _SOURCE_RATE * surprise)
            self._mood[case.source] += _MOOD_RATE * surprise

    def reassess(self, source: str, outcomes: list[bool]) -> None:
        """Weigh a batch of answers as a fresh opinion of their source."""
        if not outcomes:
            return
        hits = sum(outcomes)
        opinion = math.log((hits + 0.25) / (len(outcomes) - hits + 0.25)) - _ASK_PRIOR[0]
        # A short sample can show that a source is poor, but hardly that it is better than usual.
        known = self.learned.get(source)
        opinion = min(opinion + 1.0, 0.0)
        self.learned[source] = opinion if known is None else (known + opinion) / 2

    def forgive(self, first_opinion: Mapping[str, float]) -> None:
        """One hard text must not bench a good source in later runs, too short for a retrial."""
        for source, opinion in first_opinion.items():
            self.learned[source] = max(self.standing(source), opinion - 0.5)

    def fade(self, tokens: int) -> None:
        for source in self._mood:
            self._mood[source] *= _MOOD_FADE**tokens

    def _shift(self, key: str, step: float) -> None:
        self.learned[key] = max(-_LIMIT, min(_LIMIT, self.learned.get(key, 0.0) + step))
