"""Constrained decoding: which tokens a JSON schema, or the grammar of tool calls, allows next."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tui.prompt import numbers
from tui.prompt.schema_rewrite import Unenforceable

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

    from tui.prompt.tools.block_reader import CallPatterns
    from tui.prompt.tools.call_parser import Pieces

Mask = NDArray[np.bool_]

_CONTINUATIONS = (b":", b'"', b"1")  # after a key, and the start of a string or a number
_BEFORE_A_VALUE = (b'":', b'": ', b'": "')


class CallRules(NamedTuple):
    patterns: "CallPatterns"
    required: bool  # the answer is calls
    or_json: bool  # the answer is calls, or JSON that fits a schema
    parallel: bool


class Constraint:
    """Any token is allowed until the grammar begins. Every `history` includes the prompt.

    A schema or a required call begins it with the answer. Otherwise the opening of a call does,
    and the call's end releases it. Drafting uses a separate copy of the matcher, so that it can't
    change the reply.
    """

    def __init__(
        self, matcher: "LLMatcher", tokenizer: "LLTokenizer", calls: CallRules | None = None
    ) -> None:
        self.calls = calls
        self.holds_answer = calls is None or calls.required or calls.or_json
        self.start: int | None = None  # where the grammar began
        self._unused = self._matcher = self._draft_matcher = matcher
        self._tokenizer = tokenizer
        self._draft_tokens: list[int] = []
        self._consumed: list[int] = []  # since the grammar began
        self._number: numbers.Number | None = None  # that is being written aside

    def _after(self, written: "Pieces") -> "LLMatcher | None":
        matcher = self._unused.deep_copy()
        tokens = [
            token
            for piece in written
            for token in (
                self._tokenizer.tokenize_str(piece) if isinstance(piece, str) else [piece]
            )
        ]
        return matcher if matcher.consume_tokens(tokens) else None

    def begin(self, start: int, written: "Pieces" = ()) -> None:
        """Hold the tokens from `start` on. `written` is the opening of a call, just before it."""
        if matcher := self._after(written):
            self.start, self._matcher, self._consumed = start, matcher, []
            self._draft_matcher, self._draft_tokens = matcher.deep_copy(), []

    def release(self) -> None:
        self.start = None

    def accepts(self, written: "Pieces") -> bool:
        matcher = self._after(written)
        return matcher is not None and matcher.is_accepting()

    @property
    def complete(self) -> bool:
        is_held = self.start is not None and self._number is None
        return is_held and self._matcher.is_stopped() and self._matcher.is_accepting()

    def respell(self, wanted: int, marker: bytes, json_text: Callable[[], str | None]) -> list[int]:
        """The next tokens, if the model's favourite is barred only for its spelling.

        Barring it would change a value: a string that holds a `marker`, or a number such as 3e-4.
        """
        tokenizer, matcher = self._tokenizer, self._matcher
        piece = tokenizer.decode_bytes([wanted])
        if self._number:
            return [wanted] if piece and self._number.may_add(piece) else []
        if not (marker or numbers.is_numeric(piece)) or matcher.validate_tokens([wanted]):
            return []
        if marker:
            letters = tokenizer.tokenize_bytes(marker)
            return letters if matcher.validate_tokens(letters) == len(letters) else []
        if (text := json_text()) is not None and numbers.ends_at_a_value(text):
            self._number = numbers.Number.ending_in(piece, matcher, tokenizer, self._consumed)
        return [wanted] if self._number else []

    def allowed(self) -> Mask | None:
        """The mask for the target's next token, or None while any is allowed."""
        if self.start is None:
            return None
        mask = self._number.allowed(_allowed) if self._number else _allowed(self._matcher)
        self._check_matcher(bool(mask.any()))
        return mask

    def push(self, token: int) -> None:
        if self.start is None or (self._number and self._number.take(token)):
            return
        if self._number:
            self._matcher, self._number = self._number.ended() or self._matcher, None
        self._consumed.append(token)
        self._check_matcher(self._matcher.consume_token(token))

    def _check_matcher(self, advanced: bool) -> None:
        if not advanced or self._matcher.is_error():
            raise Unenforceable(self._matcher.get_error() or "the model has no token that fits")

    def _sync_draft_matcher(self, history: Sequence[int]) -> bool:
        """Move the draft matcher to the end of `history`.

        False if the grammar hasn't begun, or if `history` already violates the schema.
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
