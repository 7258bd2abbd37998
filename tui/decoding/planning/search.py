"""One round's draft. At each position: take a free proposal, run the neural drafter, or stop."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tui.decoding.drafters.protocol import Drafter, Proposal
from tui.decoding.planning.acceptance import (
    AcceptanceModel,
    Feature,
    contested_feature,
    expected_feature,
    free_feature,
    neural_feature,
)
from tui.decoding.planning.draft_value import Continuation, DraftValue

# Tuned with `python -m benchmarks.replay`.
_COPY_CONTINUES = 0.75  # the probability that a copy goes on, once it has gone on for a while
_LOOKAHEAD_USE = 0.7  # the share of correct lookahead tokens whose logits get used
_MAX_LOOKAHEAD = 6
_FIXED_THRESHOLD = 0.8  # at a fixed draft length, a free proposal this likely needs no neural one


@dataclass(frozen=True, slots=True)
class DraftToken:
    token: int
    source: str
    probability: float  # of acceptance
    private: bool
    # Each feature that was weighed, with the token that it predicted, to learn from afterwards.
    predictions: tuple[tuple[Feature, int], ...]
    neural_token: int | None  # the neural drafter's proposal, if it made one


class DrafterCall(NamedTuple):
    """The search yields this just before it calls `propose`, so that passes can be batched."""

    drafter: Drafter
    tokens: list[int]
    lookahead: list[int]


@dataclass
class NeuralRun:
    """The neural drafter, with its limits and progress in this round."""

    drafter: Drafter
    slowdown: float  # of the machine, since the drafter was timed
    prefill_allowance: float  # seconds for its whole prefill, past which it skips text
    prefill_chunk: float  # seconds of prefill in this round
    amortized_calls: float  # the prefill's cost is spread over this many calls
    is_retry: bool
    companions: int  # the calls, its own included, that are expected to share its next pass
    was_run: bool = False
    is_prefilled: bool = False


def _still_drafting(sequences: int) -> int:
    """Of the sequences that share a draft model's pass, about a third go on to the next."""
    return (sequences + 2) // 3


class DraftSearch:
    def __init__(
        self,
        acceptance: AcceptanceModel,
        value: DraftValue,
        free: Sequence[Drafter],
        neural: NeuralRun | None,
        fixed: bool,
    ) -> None:
        """With `fixed`, drafting goes on whatever its value."""
        self._acceptance = acceptance
        self._value = value
        self._free = free
        self._neural = neural
        self._fixed = fixed
        self._block: list[Proposal] = []  # neural proposals from this position on, already paid for

    def next_token(
        self, tokens: list[int], first: bool
    ) -> Generator[DrafterCall, None, DraftToken | None]:
        """None if going on has less value than verifying the draft as it is."""
        free = self._best_free(tokens)
        by_free, by_neural = self._values(tokens, free)
        must_run = first and self._neural is not None and self._neural.is_retry
        if not (self._fixed or must_run) and max(by_free, by_neural) <= self._value.best:
            return None
        if not self._block:
            if not self._neural or (by_neural < by_free and not must_run):
                return self._choose(None, free)
            self._block = yield from self._run_neural(self._neural, tokens, free)
        if not self._block:  # its prefill isn't finished, so the rest of this round does without
            self._neural = None
            return (yield from self.next_token(tokens, first))
        chosen = self._choose(self._block[0], free)
        # The rest of a block was drafted to follow its own tokens.
        followed = chosen is not None and chosen.token == chosen.neural_token
        self._block = self._block[1:] if followed else []
        return chosen

    def _best_free(self, tokens: list[int]) -> Proposal | None:
        proposals = [p for drafter in self._free for p in drafter.propose(tokens)[:1]]
        for drafter in self._free:
            proposals = [kept for p in proposals if (kept := drafter.review(tokens, p))]
        return max(proposals, key=self._probability, default=None)

    def _probability(self, free: Proposal | None) -> float:
        return self._acceptance.probability(free_feature(free)) if free else 0.0

    def _values(self, tokens: list[int], free: Proposal | None) -> tuple[float, float]:
        """The round's best value if the next token is the free proposal, and if it is neural."""
        value, neural, probability = self._value, self._neural, self._probability(free)
        if self._fixed:
            return probability, _FIXED_THRESHOLD if neural else 0.0
        continues = max(probability, min(_COPY_CONTINUES, probability + 0.25))
        copying = [Continuation(continues)] if free else []
        if neural is None:
            return value.best_after(probability, copying), -1.0
        drafter, slowdown = neural.drafter, neural.slowdown
        cost = drafter.cost(tokens)
        usual = self._acceptance.probability(expected_feature(drafter.source, None))
        later = cost.next * drafter.batch_discount(_still_drafting(neural.companions))
        calling = Continuation(
            usual, value.price(later * slowdown + drafter.call_seconds), cost.block
        )
        by_free = value.best_after(probability, [*copying, calling]) if free else -1.0
        prepaid = (len(self._block) or cost.block) - 1
        continuations = [*copying, calling._replace(prepaid=prepaid)]
        if self._block:
            known = self._acceptance.probability(neural_feature(self._block[0], free))
            return by_free, value.best_after(known, continuations)
        now = cost.now * drafter.batch_discount(neural.companions)
        price = value.price(now * slowdown + drafter.call_seconds)
        if not neural.is_prefilled and (
            prefill := drafter.prefill_seconds(neural.prefill_allowance)
        ):
            # The prefill's cost is amortized only if the drafter will pay in later rounds too,
            # which may have nothing to copy.
            will_pay = value.best_after_neural(usual, continuations[-1:]) > value.best + price
            price += value.price(prefill * slowdown) / (neural.amortized_calls if will_pay else 1)
        expected = self._acceptance.probability(expected_feature(drafter.source, free))
        return by_free, value.best_after_neural(expected, continuations) - price

    def _run_neural(
        self, neural: NeuralRun, tokens: list[int], free: Proposal | None
    ) -> Generator[DrafterCall, None, list[Proposal]]:
        drafter, neural.was_run = neural.drafter, True
        if not neural.is_prefilled:
            neural.is_prefilled = drafter.prefill(neural.prefill_allowance, neural.prefill_chunk)
        if not neural.is_prefilled:
            return []
        lookahead = self._lookahead(drafter, tokens, free)
        yield DrafterCall(drafter, tokens, lookahead)
        neural.companions = _still_drafting(neural.companions)
        return drafter.propose(tokens, lookahead)

    def _lookahead(self, drafter: Drafter, tokens: list[int], free: Proposal | None) -> list[int]:
        """The free proposals from here on, while each is expected to save more than it costs."""
        cost, length, used = drafter.cost(tokens), len(tokens), _LOOKAHEAD_USE
        while free and cost.now and len(tokens) - length < _MAX_LOOKAHEAD:
            used *= self._probability(free)
            if used * cost.next <= cost.per_lookahead:
                break
            tokens.append(free.token)
            free = self._best_free(tokens)
        lookahead = tokens[length:]
        del tokens[length:]
        return lookahead

    def _choose(self, neural: Proposal | None, free: Proposal | None) -> DraftToken | None:
        """The likelier of the two proposals."""
        candidates: list[tuple[Feature, Proposal]] = []
        if neural:
            candidates.append((neural_feature(neural, free), neural))
            if free and free.token != neural.token:
                candidates.append((contested_feature(neural, free), free))
        elif free:
            candidates.append((free_feature(free), free))
        if not candidates:
            return None
        feature, chosen = max(candidates, key=lambda pair: self._acceptance.probability(pair[0]))
        predictions = [(weighed, proposal.token) for weighed, proposal in candidates]
        if neural and free:
            predictions.append((free_feature(free), free.token))
        if neural:
            predictions.append((expected_feature(neural.source, free), chosen.token))
        return DraftToken(
            chosen.token,
            chosen.source,
            self._acceptance.probability(feature),
            chosen.private,
            tuple(predictions),
            neural.token if neural else None,
        )
