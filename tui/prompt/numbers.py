"""Numbers in a spelling that a grammar lacks, such as 3e-4 where the schema has a bound.

llguidance takes a bounded number or an integer only as a plain decimal. Cutting another spelling
short would change its value. So it is written aside, and the grammar then gets its plain form.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer

CHARACTERS = b"0123456789+-.eE"
_PIECE = re.compile(rb"([ \t\n:,\[=]*)([-+.eE0-9]+)")
_START = re.compile(rb"-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?(?:(?<!\.)[eE][-+]?[0-9]{0,3})?)?")
_BEFORE_A_VALUE = re.compile(r'(?s)(?:(?:[^"]|"(?:[^"\\]|\\.)*+")*[:,\[])?\s*[-+.eE0-9]*')
_MAX_LENGTH, _MAX_EXPONENT = 28, 300
_EXPONENTS = sorted(range(-30, 31), key=abs)  # those that are tried for a number that has none yet
_AFTER_A_NUMBER = (b",", b"}", b"]", b" ", b"\n", b"<")


def is_numeric(piece: bytes) -> bool:
    return bool(_PIECE.fullmatch(piece))


def ends_at_a_value(json_text: str) -> bool:
    """Whether the start of a JSON text ends where a number is, or may be."""
    return bool(_BEFORE_A_VALUE.fullmatch(json_text))


class Number:
    def __init__(self, before: LLMatcher, tokenizer: LLTokenizer, written: bytes) -> None:
        """`before` has consumed all up to the number."""
        self.written = written
        self._is_new = True  # `written` includes the token that is about to be taken
        self._before = before
        self._tokenizer = tokenizer

    @classmethod
    def ending_in(
        cls, piece: bytes, matcher: LLMatcher, tokenizer: LLTokenizer, consumed: Sequence[int]
    ) -> Number | None:
        """The number that `piece` would start or extend, if that may still become valid."""
        tail, count = piece, 0
        while count < len(consumed) and not tail.strip(CHARACTERS):
            count += 1
            tail = tokenizer.decode_bytes([consumed[-count]]) + tail
        lead = tail.rstrip(CHARACTERS)
        if count and tokenizer.is_special_token(consumed[-count]):
            count, tail, lead = count - 1, tail[len(lead) :], b""
        before = matcher.deep_copy()
        if count:
            before.rollback(count)
        if not before.consume_tokens(tokenizer.tokenize_bytes(lead)):
            return None
        number = cls(before, tokenizer, tail[len(lead) :])
        return number if number.may_add(b"") else None

    def may_add(self, piece: bytes) -> bool:
        longer = self.written + piece
        if not _START.fullmatch(longer):
            return False
        wholes = _completions(longer.decode().lower())
        return any(len(whole) <= _MAX_LENGTH and self._after(whole) for whole in wholes)

    def take(self, token: int) -> bool:
        """False if the token comes after the number."""
        piece = self._tokenizer.decode_bytes([token])
        if self._is_new:
            self._is_new = False
        elif piece and piece[0] in CHARACTERS:
            self.written += piece
        else:
            return False
        return True

    def allowed(self, mask_of: Callable[[LLMatcher], NDArray[np.bool_]]) -> NDArray[np.bool_]:
        """One more character, or whatever may follow the number."""
        ended = self.ended()
        mask = mask_of(ended) if ended else np.zeros_like(mask_of(self._before))
        for token, piece in _numeric_tokens(self._tokenizer).items():
            mask[token] = len(piece) == 1 and self.may_add(piece)
        return mask

    def ended(self) -> LLMatcher | None:
        """The matcher after the number, if that is valid as it stands."""
        return self._after(self.written.decode()) if self.written[-1:].isdigit() else None

    def _after(self, number: str) -> LLMatcher | None:
        value, tokenize = Decimal(number).normalize() + 0, self._tokenizer.tokenize_bytes
        if abs(value.adjusted()) > _MAX_EXPONENT:
            return None
        tokens = tokenize(f"{value:f}".encode())
        if self._before.validate_tokens(tokens) < len(tokens):
            return None
        (after := self._before.deep_copy()).consume_tokens(tokens)
        may_end = any(after.validate_tokens(tokenize(end)[:1]) for end in _AFTER_A_NUMBER)
        return after if may_end or after.is_accepting() else None


@functools.lru_cache(maxsize=2)
def _numeric_tokens(tokenizer: LLTokenizer) -> dict[int, bytes]:
    pieces = ((token, tokenizer.decode_bytes([token])) for token in range(tokenizer.vocab_size))
    return {token: piece for token, piece in pieces if piece and piece[0] in CHARACTERS}


def _completions(start: str) -> Iterator[str]:
    """Some whole numbers that begin so."""
    mantissa, has_exponent, exponent = start.partition("e")
    if exponent[-1:].isdigit():
        yield from (
            start + d for d in ("", *"0123456789") if _START.fullmatch((start + d).encode())
        )
        return
    signs = {"-": (-1, 0), "+": (0, 1), "": (-1, 0, 1)}[exponent]
    powers = [power for power in _EXPONENTS if (power > 0) - (power < 0) in signs]
    for digit in ("",) if has_exponent else ("", *"0123456789"):
        if (mantissa + digit)[-1:].isdigit() and _START.fullmatch((mantissa + digit).encode()):
            yield from (f"{mantissa}{digit}e{power}" for power in powers)
