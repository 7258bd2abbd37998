"""Which tokens a JSON schema allows next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from llguidance import LLMatcher

Ids = NDArray[np.intp]


class Constraint:
    """Each `history` holds the prompt too. Until the answer begins, anything is allowed.

    Guesses have a matcher of their own, so nothing that they do to it can change the reply.
    """

    def __init__(self, matcher: "LLMatcher") -> None:
        self.start: int | None = None  # where the answer begins
        self._matcher = matcher
        self._scout = matcher.deep_copy()
        self._scouted: list[int] = []

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped() and self._matcher.is_accepting()

    def allowed(self) -> Ids | None:
        """For the target's next pick."""
        if self.start is None:
            return None
        ids = _allowed(self._matcher)
        self._require_sound(len(ids) > 0)
        return ids

    def push(self, token: int) -> None:
        if self.start is not None:
            self._require_sound(self._matcher.consume_token(token))

    def _require_sound(self, went_on: bool) -> None:
        from tui.prompt.schema import unenforceable

        if not went_on or self._matcher.is_error():
            raise unenforceable(self._matcher.get_error() or "the model has no token that fits")

    def _scout_to(self, history: Sequence[int]) -> bool:
        """False where the schema has nothing to say."""
        if self.start is None:
            return False
        answer, scouted = list(history[self.start :]), self._scouted
        kept = min(len(answer), len(scouted))
        while answer[:kept] != scouted[:kept]:
            kept -= 1
        self._scout.rollback(len(scouted) - kept)
        self._scouted = answer[: kept + self._scout.try_consume_tokens(answer[kept:])]
        return len(self._scouted) == len(answer) and not self._scout.is_error()

    def allowed_after(self, history: Sequence[int]) -> Ids | None:
        return _allowed(self._scout) if self._scout_to(history) else None

    def allows(self, history: Sequence[int], token: int) -> bool:
        return not self._scout_to(history) or self._scout.validate_tokens([token]) == 1

    def forced_after(self, history: Sequence[int]) -> int | None:
        forced = self._scout.compute_ff_tokens() if self._scout_to(history) else []
        return forced[0] if forced else None


def _allowed(matcher: "LLMatcher") -> Ids:
    bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    return np.flatnonzero(np.unpackbits(bits, bitorder="little").view(np.bool_))
