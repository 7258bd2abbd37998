"""Which tokens a JSON schema allows next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

Mask = NDArray[np.bool_]

_SEQUELS = (b":", b'"', b"1")  # after a key, and the start of a string or a number
_BEFORE_A_VALUE = (b'":', b'": ', b'": "')


class Constraint:
    """Each `history` holds the prompt too. Until the answer begins, anything is allowed.

    Guesses have a matcher of their own, so nothing that they do to it can change the reply.
    """

    def __init__(self, matcher: "LLMatcher", tokenizer: "LLTokenizer") -> None:
        self.start: int | None = None  # where the answer begins
        self._matcher = matcher
        self._tokenizer = tokenizer
        self._scout = matcher.deep_copy()
        self._scouted: list[int] = []

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped() and self._matcher.is_accepting()

    def allowed(self) -> Mask | None:
        """For the target's next pick."""
        if self.start is None:
            return None
        mask = _allowed(self._matcher)
        self._require_sound(bool(mask.any()))
        return mask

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

    def allowed_after(self, history: Sequence[int]) -> Mask | None:
        return _allowed(self._scout) if self._scout_to(history) else None

    def allows(self, history: Sequence[int], token: int) -> bool:
        return not self._scout_to(history) or self._scout.validate_tokens([token]) == 1

    def forced_after(self, history: Sequence[int]) -> int | None:
        forced = self._scout.compute_ff_tokens() if self._scout_to(history) else []
        return forced[0] if forced else None

    def likely_after(self, history: Sequence[int]) -> int | None:
        """Where the forced letters may share a token with what follows, the usual such token."""
        forced = self._scout.compute_ff_bytes() if self._scout_to(history) else b""
        for sequel in _SEQUELS if forced else ():
            tokens = self._tokenizer.tokenize_bytes(forced + sequel)
            if tokens and self._scout.validate_tokens(tokens) == len(tokens):
                return None if sequel.isdigit() and len(tokens) == 1 else tokens[0]
        return None

    def at_value_start(self, history: Sequence[int]) -> bool:
        ending = self._tokenizer.decode_bytes(list(history[-4:]))
        return self.start is not None and ending.endswith(_BEFORE_A_VALUE)


def _allowed(matcher: "LLMatcher") -> Mask:
    bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    return np.unpackbits(bits, bitorder="little").view(np.bool_)
