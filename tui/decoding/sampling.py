"""Sampling that no drafter can influence.

A token is the argmax of the logits plus Gumbel noise, which is an exact sample from the softmax.
The noise depends only on the seed, the position and the token's id, not on the caller or on the
order of calls. A drafter that uses the same noise tends to pick the token that the target will
pick.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tui.config.settings import Sampling
from tui.decoding.constraint import Constraint, Mask
from tui.decoding.model import Logits

Ids = NDArray[np.intp]
_Scores = NDArray[np.float64]

_MASK = (1 << 64) - 1
_GOLDEN, _MIX_1, _MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_COLUMNS = 1024
_CHUNK = 8192  # tokens whose random bits stay in the processor's cache
_LUCKY_BITS, _USUAL_NOISE = np.uint64(255 << 56), 5.55  # just over -log(-log(255 / 256))
_MAX_LOGIT_GAP = 7.0  # logits further below the best are ignored in a draft token's confidence
_MIN_TEMPERATURE = 1e-4


def _mix(value: int) -> int:
    """SplitMix64's finalizer."""
    value = (value ^ value >> 30) * _MIX_1 & _MASK
    value = (value ^ value >> 27) * _MIX_2 & _MASK
    return value ^ value >> 31


def _random_bits(seed: int, position: int, ids: Ids) -> NDArray[np.uint64]:
    stream = _mix(_mix(seed + _GOLDEN & _MASK) + position * _GOLDEN & _MASK)
    bits = ids.astype(np.uint64)
    bits *= np.uint64(_GOLDEN)
    bits += np.uint64(stream)
    for shift, factor in ((30, _MIX_1), (27, _MIX_2)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits


def noise(seed: int, position: int, ids: Ids) -> _Scores:
    uniform = ((_random_bits(seed, position, ids) >> np.uint64(12)) + 0.5) * 2.0**-52
    return np.asarray(-np.log(-np.log(uniform)))


class Sampler:
    """In llama.cpp's order: grammar, logit bias, penalties, top-k, top-p, min-p, temperature."""

    def __init__(
        self,
        settings: Sampling,
        seed: int,
        constraint: Constraint | None = None,
        logit_bias: Mapping[int, float] | None = None,
    ) -> None:
        self.constraint = constraint
        self._bias = logit_bias or {}
        self._biased_ids = np.fromiter(self._bias, np.intp)
        self._biases = np.fromiter(self._bias.values(), np.float32)
        self._settings = settings
        self._seed = seed
        self._greedy = settings.temperature < _MIN_TEMPERATURE or settings.top_k == 1
        self._penalizes = settings.repeat_last_n > 0 and (
            settings.repeat_penalty != 1 or settings.presence_penalty or settings.frequency_penalty
        )

    def pick(self, logits: Logits, history: Sequence[int]) -> int:
        """The target's next token. `history` is the prompt and the reply so far."""
        mask = self.constraint.allowed() if self.constraint else None
        logits, allowed = _apply_mask(self._adjusted(logits, history), mask)
        if self._greedy:
            return int(_ids(logits.argmax(0, keepdims=True), allowed)[0])
        ids, scores = self._scores(logits, allowed, len(history))
        return int(ids[scores.argmax()])

    def draft(self, logits: Logits, history: Sequence[int]) -> tuple[int, float]:
        """Like `pick`, but `history` may end in draft tokens. Also returns a confidence, 0 to 1."""
        mask = self.constraint.allowed_after(history) if self.constraint else None
        logits, allowed = _apply_mask(self._adjusted(logits, history), mask)
        return self._draft(logits, allowed, len(history))

    def draft_among(
        self, ids: Ids, logits: Logits, history: Sequence[int]
    ) -> tuple[int, float] | None:
        """`draft`, where only these tokens have logits. None if a schema allows none of them."""
        mask = self.constraint.allowed_after(history) if self.constraint else None
        if mask is not None:
            ids, logits = ids[mask[ids]], logits[mask[ids]]
        if not len(ids):
            return None
        if self._bias:
            logits = logits + np.array([self._bias.get(t, 0) for t in ids.tolist()], np.float32)
        if self._penalizes:
            seen = Counter(history[-self._settings.repeat_last_n :])
            counts = np.array([seen[token] for token in ids.tolist()], np.float32)
            logits = np.where(counts > 0, self._with_penalties(logits, counts), logits)
        return self._draft(logits, ids, len(history))

    def _draft(self, logits: Logits, allowed: Ids | None, position: int) -> tuple[int, float]:
        best = logits.argmax(0, keepdims=True)
        if logits[best[0]] == -np.inf:  # a schema allows no token of a cut vocabulary
            return int(_ids(best, allowed)[0]), 0.0
        if self._greedy:
            rivals = logits[logits > logits[best] - _MAX_LOGIT_GAP] - logits[best]
            return int(_ids(best, allowed)[0]), 1 / max(float(np.exp(rivals).sum()), 1)
        ids, scores = self._scores(logits, allowed, position)
        gaps = (scores - scores.max()) * min(self._settings.temperature, 1)
        return int(ids[scores.argmax()]), 1 / max(float(np.exp(gaps).sum()), 1)

    def _adjusted(self, logits: Logits, history: Sequence[int]) -> Logits:
        if self._bias:
            logits, known = logits.copy(), self._biased_ids < len(logits)
            logits[self._biased_ids[known]] += self._biases[known]
        if not self._penalizes:
            return logits
        settings = self._settings
        recent = history[-settings.repeat_last_n :]
        seen = Counter(token for token in recent if 0 <= token < len(logits))
        ids = np.fromiter(seen, np.intp, len(seen))
        counts = np.fromiter(seen.values(), np.float32, len(seen))
        logits = logits.copy()
        logits[ids] = self._with_penalties(logits[ids], counts)
        return logits

    def _with_penalties(self, logits: Logits, counts: Logits) -> Logits:
        """The logits of tokens that the recent text holds `counts` times."""
        settings, scaled = self._settings, logits.copy()
        scaled *= np.where(logits > 0, 1 / settings.repeat_penalty, settings.repeat_penalty)
        scaled -= counts * settings.frequency_penalty
        scaled -= settings.presence_penalty
        return scaled

    def _scores(self, logits: Logits, allowed: Ids | None, position: int) -> tuple[Ids, _Scores]:
        indices = self.candidates(logits)
        if len(indices) > _CHUNK:
            indices = self._contenders(logits, indices, allowed, position)
        ids = _ids(indices, allowed)
        if len(ids) == 1:  # a common case, in which noise can't change the pick
            return ids, np.zeros(1)
        scaled = logits[indices].astype(np.float64) / self._settings.temperature
        return ids, scaled + noise(self._seed, position, ids)

    def _contenders(self, logits: Logits, indices: Ids, allowed: Ids | None, position: int) -> Ids:
        """A few of many candidates, among which is the pick.

        Only 1 token in 256 has noise above `_USUAL_NOISE`, which its random bits show before any
        logarithm is taken. Any other must have a high logit to beat the top token's score.
        """
        best = logits.argmax(0, keepdims=True)
        margin = _USUAL_NOISE - float(noise(self._seed, position, _ids(best, allowed))[0])
        floor = np.float32(logits[best[0]] - max(margin, 0) * self._settings.temperature)
        floor = np.nextafter(floor, np.float32(-np.inf))
        kept = []
        for start in range(0, len(indices), _CHUNK):
            part = indices[start : start + _CHUNK]
            is_lucky = _random_bits(self._seed, position, _ids(part, allowed)) >= _LUCKY_BITS
            kept.append(part[is_lucky | (logits[part] >= floor)])
        return np.concatenate(kept)

    def candidates(self, logits: Logits) -> Ids:
        """The ids that survive the filters. Only a few of the logits are ever sorted."""
        settings = self._settings
        shortlist = (
            top_k_superset(logits, settings.top_k) if 0 < settings.top_k < len(logits) else None
        )
        best = float((logits if shortlist is None else logits[shortlist]).max(initial=-math.inf))
        if not math.isfinite(best):
            return np.array([logits.argmax()])
        floor = best + math.log(settings.min_p) if settings.min_p else -math.inf
        if shortlist is not None:
            ids = _ranked(logits, shortlist)[: settings.top_k]
            mass = np.exp(logits[ids] - best, dtype=np.float64).cumsum()
            total = float(mass[-1])
        elif settings.top_p < 1:
            total = float(np.exp(logits - best).sum(dtype=np.float64))
            # All tokens below this level together hold less than what top-p leaves out.
            negligible = best + math.log((1 - settings.top_p) * total / len(logits))
            ids = _ranked(logits, np.flatnonzero(logits >= min(best, max(floor, negligible))))
            mass = np.exp(logits[ids] - best, dtype=np.float64).cumsum()
        else:
            return np.flatnonzero(logits >= floor)
        if settings.top_p < 1:
            ids = ids[: mass.searchsorted(settings.top_p * total) + 1]
        return ids[logits[ids] >= floor]


def _apply_mask(logits: Logits, mask: Mask | None) -> tuple[Logits, Ids | None]:
    """The logits that the mask allows, and their token ids if those differ from their indices.

    A draft model's vocabulary may lack some or all of the allowed tokens.
    """
    if mask is None or not (count := np.count_nonzero(mask := mask[: len(logits)])):
        return logits, None
    if count < len(mask) // 2:
        ids = np.flatnonzero(mask)
        return logits[ids], ids
    logits = logits[: len(mask)].copy()  # most tokens are allowed, as inside a string
    logits[np.flatnonzero(~mask)] = -np.inf
    return logits, None


def _ids(indices: Ids, allowed: Ids | None) -> Ids:
    return indices if allowed is None else allowed[indices]


def _ranked(logits: Logits, ids: Ids) -> Ids:
    return ids[np.argsort(-logits[ids], kind="stable")]


def top_k_superset(logits: Logits, k: int) -> Ids:
    """A few ids, in ascending order, that include the top k. It scans the logits once.

    With the logits laid out as a table, the k-th largest column maximum is a lower bound on the top
    k, so only the columns that reach it are scanned again.
    """
    if k > _COLUMNS // 2 or len(logits) < 2 * _COLUMNS:
        return np.flatnonzero(logits >= np.partition(logits, -k)[-k])
    whole = len(logits) // _COLUMNS * _COLUMNS
    table = logits[:whole].reshape(-1, _COLUMNS)
    maxima = table.max(axis=0)
    floor = np.partition(maxima, -k)[-k]
    columns = np.flatnonzero(maxima >= floor)
    rows, indices = np.divmod(np.flatnonzero(table[:, columns] >= floor), max(len(columns), 1))
    rest = whole + np.flatnonzero(logits[whole:] >= floor)
    return np.concatenate((rows * _COLUMNS + columns[indices], rest))
