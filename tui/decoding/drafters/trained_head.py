"""What the drafters for all trained heads share: keeping the head's KV cache up with the text.

Entry p of the head's KV cache is computed from the target's state for position p - 1. To draft
after the token at position p, the head needs the entries up to p.
"""

import abc

import numpy as np

from tui.config.settings import Sampling
from tui.decoding.caches.kv_cache import shared_prefix
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.protocol import DRAFT, MAX_INLINE_PREFILL, MIN_WINDOW, Drafter
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler


class HeadDrafter(Drafter):
    source = DRAFT
    neural = True
    _max_inline = MAX_INLINE_PREFILL  # this many missing entries are left to the next `propose`

    def __init__(self, costs: DrafterCosts, passes: int = 1) -> None:
        """A batch of the prefill takes `passes` forward passes."""
        self._costs = costs
        self._passes = passes
        self._sampler = Sampler(Sampling(temperature=0), 0)
        self._hidden = HiddenStates()
        self._committed: list[int] = []
        # The entries in the head's KV cache that were computed from the target's states.
        self._cached_from = self._cached_to = 0

    @abc.abstractmethod
    def _clear(self) -> None:
        """Empty the head's KV cache."""

    @abc.abstractmethod
    def _prefill_to(self, end: int) -> None:
        """Compute the entries from `_cached_to` up to `end`, and advance `_cached_to`."""

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        self._sampler, self._hidden = sampler, hidden
        kept = shared_prefix(self._committed, tokens)
        del self._committed[kept:]
        self._cached_to = min(self._cached_to, kept, len(tokens) - 1)
        self.commit(tokens)

    def commit(self, tokens: list[int]) -> None:
        self._committed += tokens[len(self._committed) :]

    @property
    def _last(self) -> int:
        """The position of the last committed token."""
        return len(self._committed) - 1

    def _prefill_start(self, allowance: float) -> int:
        """The prefill can't start before the oldest state that the target has kept."""
        affordable = self._costs.prefill_tokens(allowance / self._passes)
        window = max(affordable, MIN_WINDOW, self._max_inline)
        oldest = self._hidden.first + 1 if self._hidden.first else 0
        return min(max(self._cached_to, oldest, self._last - window), self._last)

    def prefill_seconds(self, allowance: float | None) -> float:
        missing = self._last - self._prefill_start(np.inf if allowance is None else allowance)
        if missing <= self._max_inline:
            return 0.0
        return self._passes * self._costs.prefill_seconds(missing)

    def prefill(self, allowance: float, seconds: float) -> bool:
        if not self._hidden.first < self._last <= self._hidden.end:
            return False  # the target's next pass will give the state that is needed
        start = self._prefill_start(allowance)
        if start != self._cached_to or start <= self._cached_from:
            self._clear()
            self._cached_from = self._cached_to = start
        if self._last - start > self._max_inline:
            chunk = max(self._costs.prefill_tokens(seconds / self._passes), MIN_WINDOW)
            self._prefill_to(min(self._last, start + chunk))
        return self._last - self._cached_to <= self._max_inline
