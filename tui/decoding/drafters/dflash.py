"""Drafting with a DFlash, DFlash2 or DSpark head, which guesses a whole block in one forward pass.

The target's features for the committed text are injected into the head's KV cache. The head then
runs the last committed token (the anchor) followed by mask tokens. It can do that once a round,
since the target has no features for draft tokens.

In the head's cost curve, width 1 stands for one block, and `MAX_WIDTH` for injecting that many
tokens' features.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tui.config.settings import MAX_WIDTH
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.protocol import DraftCost, Proposal, neural_proposal
from tui.decoding.drafters.trained_head import HeadDrafter
from tui.decoding.hidden_states import HiddenStates, States
from tui.decoding.model import DFlash2Head, DFlashHead, Logits
from tui.decoding.sampling import Ids, Sampler

_Guess = tuple[int, float]  # a token, and the confidence in it


class Block(Protocol):
    """The result of one pass. `draft` is the round's draft so far."""

    def follows(self, draft: list[int]) -> bool:
        """Whether its later guesses are of use after this draft."""

    def guess(self, draft: list[int], sampler: Sampler, tokens: list[int]) -> _Guess | None: ...


class _LogitsBlock(NamedTuple):
    logits: Logits  # a row for each guess
    confidences: States | None  # DSpark's estimate that each greedy guess is accepted
    greedy: list[int] | None  # for DSpark, whose every row assumes the greedy guesses before it

    def follows(self, draft: list[int]) -> bool:
        return not self.greedy or draft == self.greedy[: len(draft)]

    def guess(self, draft: list[int], sampler: Sampler, tokens: list[int]) -> _Guess:
        token, confidence = sampler.draft(self.logits[depth := len(draft)], tokens)
        if self.confidences is not None and self.greedy and token == self.greedy[depth]:
            confidence = float(self.confidences[depth])
        return token, confidence


class _Lattice(NamedTuple):
    """DFlash2's selector scores a few candidates for each guess, given the guess before."""

    candidates: Ids  # by guess
    scores: Logits  # by guess, by the candidate before, and by candidate

    def follows(self, draft: list[int]) -> bool:
        return not draft or draft[-1] in self.candidates[len(draft) - 1 : len(draft)]

    def guess(self, draft: list[int], sampler: Sampler, tokens: list[int]) -> _Guess | None:
        depth = len(draft)
        before = self.candidates[depth - 1].tolist().index(draft[-1]) if draft else 0
        return sampler.draft_among(self.candidates[depth], self.scores[depth, before], tokens)


class DFlashDrafter(HeadDrafter):
    _max_inline = MAX_WIDTH  # all that a round can add

    def __init__(self, head: DFlashHead, features: HiddenStates, costs: DrafterCosts) -> None:
        super().__init__(costs)
        self._head = head
        self._features = features
        self._block: Block | None = None  # this round's

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        super().begin(tokens, sampler, self._features)

    def commit(self, tokens: list[int]) -> None:
        super().commit(tokens)
        self._block = None

    def _clear(self) -> None:
        self._head.truncate(0)

    def _prefill_start(self, allowance: float) -> int:
        return max(super()._prefill_start(allowance), 1)

    def _prefill_to(self, end: int) -> None:
        while end - self._cached_to >= MAX_WIDTH:
            with self._costs.timing(MAX_WIDTH):
                self._inject_to(self._cached_to + MAX_WIDTH)
        self._inject_to(end)

    def _inject_to(self, end: int) -> None:
        while (start := self._cached_to) < end:
            stop = min(end, start + self._head.batch)
            self._head.truncate(start - 1)
            self._head.inject(self._hidden.rows(start - 1, stop - 1), start - 1)
            self._cached_to = stop

    @property
    def _block_length(self) -> int:
        """The length that the head was trained for, or less at the context's end."""
        return min(self._head.block, self._head.n_ctx - self._last)

    def _guesses_left(self, tokens: list[int]) -> int:
        """How many of the block's guesses come after this round's draft so far."""
        draft = tokens[len(self._committed) :]
        if self._block and not self._block.follows(draft):
            return 0
        return max(self._block_length - self._head.first_guess - len(draft), 0)

    def cost(self, tokens: list[int]) -> DraftCost:
        if not (left := self._guesses_left(tokens)):
            return DraftCost(np.inf, np.inf, np.inf)
        if self._block:
            return DraftCost(0.0, np.inf, np.inf, left)
        return DraftCost(self._costs.curve(1), self._costs.curve(1), np.inf, left)

    def propose(self, tokens: list[int], lookahead: Sequence[int] = ()) -> list[Proposal]:
        """One guess for each call, so that only the rows that the planner wants are sampled."""
        if self._block is None and self._guesses_left(tokens):
            with self._costs.timing(1):
                self._inject_to(self._last + 1)
                self._block = self._run_block(self._committed[-1], self._last, self._block_length)
        if self._block is None or not self._guesses_left(tokens):
            return []
        guess = self._block.guess(tokens[len(self._committed) :], self._sampler, tokens)
        return [neural_proposal(*guess, partial=self._cached_from > 1)] if guess else []

    def _run_block(self, anchor: int, start: int, length: int) -> Block:
        logits, confidences = self._head.draft(anchor, start, length)
        greedy = logits.argmax(axis=1).tolist() if self._head.is_markov else None
        # Copies, as a pass for another sequence would overwrite them.
        return _LogitsBlock(
            logits.copy(), None if confidences is None else confidences.copy(), greedy
        )


class DFlash2Drafter(DFlashDrafter):
    _head: DFlash2Head

    def _run_block(self, anchor: int, start: int, length: int) -> Block:
        return _Lattice(*self._head.lattice(anchor, start, length))
