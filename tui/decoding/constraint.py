"""Constrained decoding: which tokens a JSON schema allows next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

Mask = NDArray[np.bool_]

_CONTINUATIONS = (b":", b'"', b"1")  # after a key, and the start of a string or a number
_BEFORE_A_VALUE = (b'":', b'": ', b'": "')


class Constraint:
    """Every `history` includes the prompt. Any token is allowed until the answer begins.

    Drafting uses a separate copy of the matcher, so that it can't change the reply.
    """

    def __init__(self, matcher: "LLMatcher", tokenizer: "LLTokenizer") -> None:
        self.start: int | None = None  # where the answer begins
        self._matcher = matcher
        self._tokenizer = tokenizer
        self._draft_matcher = matcher.deep_copy()
        self._draft_tokens: list[int] = []

    @property
    def complete(self) -> bool:
        return self._matcher.is_stopped() and self._matcher.is_accepting()

    def allowed(self) -> Mask | None:
        """The mask for the target's next token, or None before the answer begins."""
        if self.start is None:
            return None
        mask = _allowed(self._matcher)
        self._check_matcher(bool(mask.any()))
        return mask

    def push(self, token: int) -> None:
        if self.start is not None:
            self._check_matcher(self._matcher.consume_token(token))

    def _check_matcher(self, advanced: bool) -> None:
        from tui.prompt.schema import unenforceable

        if not advanced or self._matcher.is_error():
            raise unenforceable(self._matcher.get_error() or "the model has no token that fits")

    def _sync_draft_matcher(self, history: Sequence[int]) -> bool:
        """Move the draft matcher to the end of `history`.

        False if the answer hasn't begun, or if `history` already violates the schema.
        """
        if self.start is None:
            return False
        answer, consumed = list(history[self.start :]), self._draft_tokens
        shared = min(len(answer), len(consumed))
        while answer[:shared] != consumed[:shared]:
            shared -= 1
        self._draft_matcher.rollback(len(consumed) - shared)
        self._draft_tokens = answer[
            : shared + self._draft_matcher.try_consume_tokens(answer[shared:])
        ]
        return len(self._draft_tokens) == len(answer) and not self._draft_matcher.is_error()

    def allowed_after(self, history: Sequence[int]) -> Mask | None:
        return _allowed(self._draft_matcher) if self._sync_draft_matcher(history) else None

    def allows(self, history: Sequence[int], token: int) -> bool:
        return (
            not self._sync_draft_matcher(history)
            or self._draft_matcher.validate_tokens([token]) == 1
        )

    def forced_after(self, history: Sequence[int]) -> int | None:
        forced = (
            self._draft_matcher.compute_ff_tokens() if self._sync_draft_matcher(history) else []
        )
        return forced[0] if forced else None

    def likely_after(self, history: Sequence[int]) -> int | None:
        """The likely next token, where the forced bytes may merge with the text after them."""
        forced = (
            self._draft_matcher.compute_ff_bytes() if self._sync_draft_matcher(history) else b""
        )
        for continuation in _CONTINUATIONS if forced else ():
            tokens = self._tokenizer.tokenize_bytes(forced + continuation)
            if tokens and self._draft_matcher.validate_tokens(tokens) == len(tokens):
                return None if continuation.isdigit() and len(tokens) == 1 else tokens[0]
        return None

    def at_value_start(self, history: Sequence[int]) -> bool:
        ending = self._tokenizer.decode_bytes(list(history[-4:]))
        return self.start is not None and ending.endswith(_BEFORE_A_VALUE)


def _allowed(matcher: "LLMatcher") -> Mask:
    bits = np.frombuffer(matcher.compute_bitmask(), np.uint8)
    return np.unpackbits(bits, bitorder="little").view(np.bool_)
