"""Guessing with a trained multi-token prediction (MTP) head.

At position p a head reads token p with the hidden state of position p - 1, and gives its guess for
token p + 1 and a state for position p. For the text that stands, the states are the target's. Past
it, the head feeds on its own.
"""

from collections.abc import Sequence

import numpy as np

from tui.config.settings import Sampling
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.protocol import (
    DRAFT,
    NEAR,
    SMALLEST_WINDOW,
    Cost,
    Drafter,
    Proposal,
    graded,
)
from tui.decoding.hidden_states import HiddenStates, States
from tui.decoding.kv_cache import shared_prefix
from tui.decoding.model import Head, Logits
from tui.decoding.sampling import Sampler


class MtpDrafter(Drafter):
    source = DRAFT

    def __init__(self, head: Head, target_vocabulary: int, meter: DrafterCosts) -> None:
        self._head = head
        self._meter = meter
        self._vocabulary = min(head.n_vocab, target_vocabulary)
        self._sampler = Sampler(Sampling(temperature=0), 0)
        self._hidden = HiddenStates()
        self._text: list[int] = []  # that stands
        self._first = self._read = 0  # the positions that it holds, read with the target's states
        self._states: list[States] = []  # its own of this round, from the text's last token on

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._sampler, self._hidden = sampler, hidden
        kept = shared_prefix(self._text, tokens)
        del self._text[kept:]
        self._read = min(self._read, kept, len(tokens) - 1)
        self.commit(tokens)

    def commit(self, tokens: list[int]) -> None:
        self._text += tokens[len(self._text) :]
        self._states = []

    @property
    def _last(self) -> int:
        return len(self._text) - 1

    def _start(self, allowance: float) -> int:
        """The position to read on from. It can't read a token whose state is no longer kept."""
        if self._head.shares_cache:
            return self._last
        affordable = max(self._meter.tokens_in(allowance / self._head.chain), SMALLEST_WINDOW)
        oldest = self._hidden.first + 1 if self._hidden.first else 0
        return min(max(self._read, oldest, self._last - affordable), self._last)

    def backlog(self, allowance: float | None) -> float:
        unread = self._last - self._start(np.inf if allowance is None else allowance)
        return self._head.chain * self._meter.reading(unread) if unread > NEAR else 0.0

    def catch_up(self, allowance: float, seconds: float) -> bool:
        if not self._hidden.first < self._last <= self._hidden.end:
            return False  # the target's next pass will bring a state
        start = self._start(allowance)
        if start != self._read or start <= self._first:
            self._head.truncate(0)
            self._first = self._read = start
        if self._last - start > NEAR:
            piece = max(self._meter.tokens_in(seconds / self._head.chain), SMALLEST_WINDOW)
            self._read_to(min(self._last, start + piece))
        return self._last - self._read <= NEAR

    def _read_to(self, end: int) -> None:
        while (start := self._read) < end:
            stop = min(end, start + self._head.batch)
            for layer in range(self._head.chain):
                self._pass(self._text[start:stop], self._inputs(start, stop), start, False, layer)
            self._read = stop

    def _inputs(self, start: int, end: int) -> States:
        """The target's states for the tokens at these positions. The very first has none."""
        rows = self._hidden.rows(max(start - 1, 0), end - 1)
        return rows if start else np.concatenate((np.zeros((1, self._head.width), "f4"), rows))

    def cost(self, tokens: list[int]) -> Cost:
        costs, depth = self._meter.costs, len(tokens) - len(self._text)
        if 1 < self._head.chain <= depth:
            return Cost(np.inf, np.inf, np.inf)
        return Cost(costs(1) * (depth + 1 - len(self._states)), costs(1), np.inf)

    def propose(self, tokens: list[int], ahead: Sequence[int] = ()) -> Proposal | None:
        depth = len(tokens) - len(self._text)
        if 1 < self._head.chain <= depth:
            return None
        del self._states[depth:]
        while True:  # it needs its own state for each guess before, whoever made that
            logits = self._step(tokens, len(self._states))
            if len(self._states) > depth:
                return graded(*self._sampler.guess(logits[: self._vocabulary], tokens))

    def _step(self, tokens: list[int], depth: int) -> Logits:
        head, last = self._head, self._last
        end = last + depth + 1
        if head.shares_cache:  # trained to make all of a round's guesses at one position
            state = self._states[-1] if depth else self._inputs(last, end)
            logits, state = self._pass(tokens[end - 1 : end], state, last, True)
        elif head.chain > 1:  # each layer has its own cache, which lacks the guesses so far
            self._read_to(last)
            states = np.concatenate((self._inputs(last, last + 1), *self._states))
            logits, state = self._pass(tokens[last:end], states, last, True, depth)
        elif depth:
            logits, state = self._pass(tokens[end - 1 : end], self._states[-1], end - 1, True)
        else:
            self._read_to(last - NEAR)
            start = min(self._read, last)
            logits, state = self._pass(tokens[start:end], self._inputs(start, end), start, True)
            self._read = end
        self._states.append(state[-1:].copy())
        return logits[-1]  # type: ignore[no-any-return]

    def _pass(
        self, tokens: Sequence[int], states: States, start: int, guessing: bool, layer: int = 0
    ) -> tuple[Logits, States]:
        self._head.truncate(start)
        known = [token if token < self._head.n_vocab else 0 for token in tokens]
        with self._meter.timing(len(tokens)):
            return self._head.decode(known, states, start, guessing, layer)
