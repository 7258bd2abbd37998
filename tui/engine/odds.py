"""The chance that a guess is right, learned as the replies go by."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tui.engine.drafters.protocol import DRAFT, LOOKUP, Proposal

# Log-odds to start from, fitted by `python -m benchmarks.replay fit`.
_LOOKUP_PRIOR = (  # by length of match: places disagree, one place, places agree
    *(-2.0, -1.1, -0.4),
    *(-1.4, -0.4, 0.5),
    *(-0.6, 0.3, 0.9),
    *(-0.5, 0.8, 1.0),
    *(0.0, 1.3, 1.7),
    *(0.0, 1.6, 2.2),
    *(0.3, 2.4, 2.6),
)
_DRAFT_PRIOR = (-1.8, -1.5, -0.7, -0.5, 0.1, 0.6, 1.3, 1.9, 3.0, 3.9)
_ASK_PRIOR = (0.8, 1.3, 2.0, 2.3)  # by the strength of lookup's guess
_AGREEMENT_PRIOR = 0.5

_CASE_RATE = 0.04
_SOURCE_RATE = 0.02
_MOOD_RATE = 0.2
_MOOD_FADE = 0.93
_LIMIT = 6.0
_LOSING_STREAK = 12  # small steps would take hundreds of tokens to give up on a draft


class Case(NamedTuple):
    """A kind of guess."""

    source: str
    name: str
    prior: float


def _lookup_prior(hint: Proposal | None) -> float:
    return _LOOKUP_PRIOR[hint.evidence] if hint else -3.0


def _strength(hint: Proposal | None) -> int:
    """How good lookup's guess is, from 0 to 3."""
    return sum(_lookup_prior(hint) > step for step in (-1.0, 0.0, 1.0))


def lookup_case(hint: Proposal) -> Case:
    return Case(LOOKUP, f"lookup {hint.evidence}", _lookup_prior(hint))


def ask_case(hint: Proposal | None) -> Case:
    """The guess that asking the draft will lead to, before its answer is known."""
    prior = max(_ASK_PRIOR[_strength(hint)], _lookup_prior(hint) + 0.3)
    return Case(DRAFT, f"ask {_strength(hint)}", prior)


def draft_case(own: Proposal, hint: Proposal | None) -> Case:
    prior, strength = _DRAFT_PRIOR[own.evidence], _strength(hint)
    if hint and hint.token == own.token:
        return Case(DRAFT, f"agreed {own.evidence} {strength}", prior + _AGREEMENT_PRIOR)
    return Case(DRAFT, f"draft {own.evidence} {strength}", prior - 0.1 * strength)


def contested_case(own: Proposal, hint: Proposal) -> Case:
    """Lookup's guess, where the draft says otherwise."""
    prior = 0.7 * _lookup_prior(hint) - 1.5 - 0.35 * own.evidence
    return Case(LOOKUP, f"contested {own.evidence // 3} {_strength(hint)}", prior)


class Odds:
    """Online logistic regression on three terms, each learning at its own pace: the kind of guess,
    how good its source is for this pair, and how the source has done over the last few tokens.
    """

    def __init__(self, learned: Mapping[str, float] | None = None) -> None:
        self.learned = {
            key: value for key, value in (learned or {}).items() if abs(value) <= _LIMIT
        }
        self._mood = {DRAFT: 0.0, LOOKUP: 0.0}
        self._misses = 0

    def chance(self, case: Case) -> float:
        learned = self.learned.get(case.name, 0.0) + self.learned.get(case.source, 0.0)
        return 1 / (1 + math.exp(-case.prior - learned - self._mood[case.source]))

    def learn(self, case: Case, hit: bool, alone: bool = False) -> None:
        """With `alone`, the outcome says nothing new about the source."""
        surprise = hit - self.chance(case)
        self._shift(case.name, _CASE_RATE * surprise)
        if not alone:
            self._shift(case.source, _SOURCE_RATE * surprise)
            self._mood[case.source] += _MOOD_RATE * surprise
        if not alone and case.source == DRAFT:
            self._misses = 0 if hit else self._misses + 1
            if self._misses and self._misses % _LOSING_STREAK == 0:
                self.reassess([False] * _LOSING_STREAK)

    def reassess(self, outcomes: list[bool]) -> None:
        """Weigh a batch of the draft's guesses as a fresh opinion of it."""
        if not outcomes:
            return
        hits = sum(outcomes)
        opinion = math.log((hits + 0.25) / (len(outcomes) - hits + 0.25)) - _ASK_PRIOR[0]
        # A short sample can show that a draft is poor, but hardly that it is better than usual.
        known = self.learned.get(DRAFT)
        opinion = min(opinion + 1.0, 0.0)
        self.learned[DRAFT] = opinion if known is None else (known + opinion) / 2

    def forgive(self, first_opinion: Mapping[str, float]) -> None:
        """One hard text must not bench a good draft in later runs, too short for a retrial."""
        if DRAFT in first_opinion:
            self.learned[DRAFT] = max(self.learned.get(DRAFT, 0.0), first_opinion[DRAFT] - 0.5)

    def fade(self, tokens: int) -> None:
        for source in self._mood:
            self._mood[source] *= _MOOD_FADE**tokens

    def _shift(self, key: str, step: float) -> None:
        self.learned[key] = max(-_LIMIT, min(_LIMIT, self.learned.get(key, 0.0) + step))
