"""Carrying text between two tokenizers, a few tokens at a time."""

import bisect
import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tui.prompt.vocab import Vocab, encode_mid_text

# The last few tokens of a text may change as the text grows. Those before them are left alone.
TAIL_TOKENS, MAX_TAIL_TOKENS = 4, 24
_MEMO_SIZE = 4096
_AFTER_ANY_TEXT = b"\xff"  # UTF-8 never holds this byte


class PieceTable:
    """A vocabulary's text tokens, sorted by their bytes. It also tokenizes half a character."""

    def __init__(self, vocab: Vocab) -> None:
        self.vocab = vocab
        self.pieces = list(vocab.pieces)
        for token in vocab.specials.values():
            if vocab.is_control(token):
                self.pieces[token] = b""
        order = sorted(range(vocab.size), key=self.pieces.__getitem__)
        self._sorted = [self.pieces[token] for token in order]
        self._ids = np.array(order)
        self.encode = functools.lru_cache(_MEMO_SIZE)(self._encode)

    def text(self, tokens: Sequence[int]) -> bytes:
        """Control tokens have no text."""
        return b"".join(self.pieces[token] for token in tokens)

    def extensions(self, piece: bytes) -> NDArray[np.intp]:
        """The tokens whose text starts with this piece and is longer."""
        start = bisect.bisect_right(self._sorted, piece)
        end = bisect.bisect_right(self._sorted, piece + _AFTER_ANY_TEXT, start)
        return self._ids[start:end]

    def _encode(self, data: bytes) -> tuple[int, ...]:
        """Tokenize bytes from the middle of a text, which may start or end inside a character."""
        tokens: list[int] = []
        while data:
            try:
                return (*tokens, *encode_mid_text(self.vocab, data.decode()))
            except UnicodeDecodeError as error:
                if error.start:
                    tokens += encode_mid_text(self.vocab, data[: error.start].decode())
                    data = data[error.start :]
                token, length = self._longest_match(data[: error.end - error.start])
                tokens += token
                data = data[length:]
        return tuple(tokens)

    def _longest_match(self, data: bytes) -> tuple[list[int], int]:
        """The longest token that these bytes start with, and its length. A byte may have none."""
        for length in range(len(data), 0, -1):
            at = bisect.bisect_left(self._sorted, data[:length])
            if self._sorted[at : at + 1] == [data[:length]]:
                return [int(self._ids[at])], length
        return [], 1


class Retokenizer:
    """A growing text in one vocabulary's tokens. Only its tail is ever tokenized again."""

    def __init__(self, table: PieceTable, prefix: Sequence[int]) -> None:
        """`prefix` is tokens that come before the text, and never change."""
        self._table = table
        self.fixed = list(prefix)  # the tokens that can't change any more
        self._tail = b""

    def append(self, data: bytes) -> None:
        self._tail += data
        tokens = self._table.encode(self._tail)
        for count in range(len(tokens) - TAIL_TOKENS, max(len(tokens) - MAX_TAIL_TOKENS, 0), -1):
            head = self._table.text(tokens[:count])
            rest = self._tail[len(head) :]
            if self._tail.startswith(head) and self._table.encode(rest) == tokens[count:]:
                self.fixed += tokens[:count]
                self._tail = rest
                return
        if len(tokens) > MAX_TAIL_TOKENS:  # no cut leaves the tokens as they are
            self.fixed += tokens
            self._tail = b""

    def tail(self, more: bytes = b"") -> tuple[int, ...]:
        """The tokens after the fixed ones, if the text went on with `more`."""
        text = self._tail + more
        # Some tokenizers join newlines at a text's end, but not before a word, as is usual next.
        if text.endswith(b"\n"):
            tokens = self._table.encode(text + b"x")
            if self._table.text(tokens[-1:]) == b"x":
                return tokens[:-1]
        return self._table.encode(text)
