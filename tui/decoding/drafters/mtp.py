"""Drafting with a multi-token prediction (MTP) head.

At position p the head takes token p with the hidden state of position p - 1, and gives logits for
token p + 1 and a state for position p. For committed text the states are the target's. For draft
tokens they are the head's own.
"""

from collections.abc import Sequence

import numpy as np

from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.protocol import (
    MAX_INLINE_PREFILL,
    DraftCost,
    DraftPass,
    Proposal,
    neural_proposal,
)
from tui.decoding.drafters.trained_head import HeadDrafter
from tui.decoding.hidden_states import States
from tui.decoding.model import Logits, MtpHead


class MtpDrafter(HeadDrafter):
    def __init__(self, head: MtpHead, target_vocabulary: int, costs: DrafterCosts) -> None:
        super().__init__(costs, passes=head.chain)
        self._head = head
        self._vocabulary = min(head.n_vocab, target_vocabulary)
        self._own_states: list[States] = []  # of this round, from the last committed token on
        self._ready: Logits | None = None  # from a pass that was batched

    def commit(self, tokens: list[int]) -> None:
        super().commit(tokens)
        self._own_states, self._ready = [], None

    def _clear(self) -> None:
        self._head.truncate(0)

    def _prefill_start(self, allowance: float) -> int:
        return self._last if self._head.shares_cache else super()._prefill_start(allowance)

    def _prefill_to(self, end: int) -> None:
        while (start := self._cached_to) < end:
            stop = min(end, start + self._head.batch)
            tokens, states = self._committed[start:stop], self._target_states(start, stop)
            for layer in range(self._head.chain):
                self._forward(tokens, states, start, False, layer)
            self._cached_to = stop

    def _target_states(self, start: int, end: int) -> States:
        """The input states for the tokens at these positions. Position 0 gets zeros."""
        rows = self._hidden.rows(max(start - 1, 0), end - 1)
        return rows if start else np.concatenate((np.zeros((1, self._head.width), "f4"), rows))

    def cost(self, tokens: list[int]) -> DraftCost:
        one_pass, depth = self._costs.curve(1), len(tokens) - len(self._committed)
        if 1 < self._head.chain <= depth:
            return DraftCost(np.inf, np.inf, np.inf)
        return DraftCost(one_pass * (depth + 1 - len(self._own_states)), one_pass, np.inf)

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        depth = len(tokens) - len(self._committed)
        if 1 < self._head.chain <= depth:
            return []
        ready, self._ready = self._ready, None
        if ready is None or len(self._own_states) != depth + 1:
            del self._own_states[depth:]
            # The head needs its own state for each draft token, whoever proposed it.
            while (known := len(self._own_states)) <= depth:
                layer = known if self._head.chain > 1 else 0
                ready = self._keep(self._forward(*self._step(tokens, known), True, layer))
        assert ready is not None
        return [neural_proposal(*self._sampler.draft(ready[: self._vocabulary], tokens))]

    def next_pass(self, tokens: list[int], lookahead: Sequence[int]) -> DraftPass | None:
        head, depth = self._head, len(tokens) - len(self._committed)
        del self._own_states[depth:]
        # In a chain, sequences at different depths would need different layers.
        if head.chain > 1 or len(self._own_states) < depth:
            return None
        step, states, start = self._step(tokens, depth)

        def deliver(result: tuple[Logits, States]) -> None:
            self._ready = self._keep(result).copy()

        part = (head, *self._input(step, states, start))
        return DraftPass(part, len(step), head.decode_batch, self._costs, deliver)

    def batch_discount(self, sequences: int) -> float:
        return self._costs.batch_discount(sequences) if self._head.chain == 1 else 1.0

    def _step(self, tokens: list[int], depth: int) -> tuple[list[int], States, int]:
        """The tokens, states and position of the pass that follows `depth` draft tokens."""
        head, last, own = self._head, self._last, self._own_states
        end = last + depth + 1
        if head.shares_cache:  # such a head is trained to draft a whole round at one position
            return tokens[end - 1 : end], own[-1] if depth else self._target_states(last, end), last
        if head.chain > 1:  # each layer has its own KV cache, which lacks the draft so far
            self._prefill_to(last)
            return (
                tokens[last:end],
                np.concatenate((self._target_states(last, last + 1), *own)),
                last,
            )
        if depth:
            return tokens[end - 1 : end], own[-1], end - 1
        self._prefill_to(last - MAX_INLINE_PREFILL)
        start = min(self._cached_to, last)
        return tokens[start:end], self._target_states(start, end), start

    def _keep(self, result: tuple[Logits, States]) -> Logits:
        """Add one of the head's own states. The round's first pass has filled its KV cache."""
        if not self._own_states and self._head.chain == 1 and not self._head.shares_cache:
            self._cached_to = self._last + 1
        self._own_states.append(result[1][-1:].copy())
        return result[0][-1]  # type: ignore[no-any-return]

    def _input(
        self, tokens: Sequence[int], states: States, start: int
    ) -> tuple[Sequence[int], States, int]:
        """A pass as the head takes it. Its KV cache is cut to where the pass begins."""
        self._head.truncate(start)
        return [token if token < self._head.n_vocab else 0 for token in tokens], states, start

    def _forward(
        self, tokens: Sequence[int], states: States, start: int, outputs: bool, layer: int = 0
    ) -> tuple[Logits, States]:
        with self._costs.timing(len(tokens)):
            return self._head.decode(*self._input(tokens, states, start), outputs, layer)
