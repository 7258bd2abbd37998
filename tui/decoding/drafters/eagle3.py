"""Drafting with an EAGLE-3 head.

It drafts token by token, as an MTP head does, with two differences. Its input state for committed
text is an encoding of the target's features. And it takes token p with the state of position p - 1
at position p - 1, so it has no entry for the first token.
"""

from collections.abc import Sequence

from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.mtp import MtpDrafter
from tui.decoding.hidden_states import HiddenStates, States
from tui.decoding.model import Eagle3Head
from tui.decoding.sampling import Sampler


class Eagle3Drafter(MtpDrafter):
    _head: Eagle3Head

    def __init__(self, head: Eagle3Head, features: HiddenStates, costs: DrafterCosts) -> None:
        super().__init__(head, head.n_vocab, costs)
        self._features = features

    def begin(self, tokens: list[int], sampler: Sampler, hidden: HiddenStates) -> None:
        super().begin(tokens, sampler, self._features)

    def _prefill_start(self, allowance: float) -> int:
        return max(super()._prefill_start(allowance), 1)

    def _input(
        self, tokens: Sequence[int], states: States, start: int
    ) -> tuple[Sequence[int], States, int]:
        """`states` are the target's features for committed tokens, and else the head's own."""
        self._head.truncate(start - 1)
        return tokens, self._head.encode(states) if start <= self._last else states, start - 1
