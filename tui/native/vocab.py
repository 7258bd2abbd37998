"""A loaded model's tokenizer."""

import ctypes
import functools
import itertools
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tui.base.errors import DeckError, UsageError
from tui.native.runtime import api

_CONTROL, _USER_DEFINED, _UNKNOWN = 1 << 3, 1 << 4, 1 << 0
_BYTE = 1 << 5
_LSTRIP, _RSTRIP = 1 << 7, 1 << 8
# Some tokenizers split text with std::regex, which recurses for each character of a match and
# overflows the stack. So a longer stretch in which no match has to end is cut into pieces first.
_LONGEST_STRETCH = 4096
# A match may span words, or punctuation and line breaks, but none runs on through these pairs.
_TO_LAST_BREAK = re.compile(r".*(?:[!-@\[-`{-~] |[^\W_][\t\r\n]|\n[^\s/])", re.DOTALL)
_TO_LAST_WORD = re.compile(r".*\S(?= \S)", re.DOTALL)
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_]) (?=[^\W\d_])")
_SHORTEST_SHARE, _SEAM = 4096, 128  # characters: for a thread, and checked on each side of a cut
_THREADS = min(os.cpu_count() or 1, 8)
_tokenizers = ThreadPoolExecutor(_THREADS, "tokenizer")


def _safe_pieces(text: str) -> Iterator[str]:
    """Ordinary text stays whole. A cut goes between two words if it can."""
    start = checked = 0
    while (end := checked + _LONGEST_STRETCH) < len(text):
        if found := _TO_LAST_BREAK.match(text, checked, end):
            checked = found.end()
        else:
            found = _TO_LAST_WORD.match(text, checked, end)
            checked = found.end() if found else end
            yield text[start:checked]
            start = checked
    yield text[start:]


class NativeVocab:
    """The only way into llama.cpp's tokenizer. Several threads may use it at once."""

    def __init__(self, model: Any) -> None:
        self._handle = api.llama_model_get_vocab(model)
        if api.llama_vocab_type(self._handle) == api.LLAMA_VOCAB_TYPE_NONE:
            raise DeckError("The model has no tokenizer, so it can't read text.")
        self.size: int = api.llama_vocab_n_tokens(self._handle)
        self.bos = self._optional(api.llama_vocab_bos(self._handle))
        self.eos = self._optional(api.llama_vocab_eos(self._handle))
        self.wants_bos = bool(api.llama_vocab_get_add_bos(self._handle)) and self.bos is not None
        self._by_regex = api.llama_vocab_type(self._handle) == api.LLAMA_VOCAB_TYPE_BPE
        self._alphabet = self._limited_alphabet()
        self.adds_space_prefix = b"".join(map(self.piece, self.encode("a"))).startswith(b" ")

    @functools.cached_property
    def suppressed(self) -> list[int]:
        """Tokens that the model's metadata says must never be sampled."""
        count = ctypes.c_int32()
        tokens = api.llama_vocab_get_suppress_tokens(self._handle, ctypes.byref(count))
        return [tokens[index] for index in range(count.value) if 0 <= tokens[index] < self.size]

    @functools.cached_property
    def infill_marks(self) -> dict[str, int]:
        """The fill-in-the-middle tokens that the model has."""
        getters = {
            "prefix": api.llama_vocab_fim_pre,
            "suffix": api.llama_vocab_fim_suf,
            "middle": api.llama_vocab_fim_mid,
            "repository": api.llama_vocab_fim_rep,
            "file": api.llama_vocab_fim_sep,
        }
        found = {name: self._optional(get(self._handle)) for name, get in getters.items()}
        return {name: token for name, token in found.items() if token is not None}

    def _optional(self, token: int) -> int | None:
        return token if 0 <= token < self.size else None

    def _limited_alphabet(self) -> frozenset[str] | None:
        """All that a SentencePiece vocabulary can read, if it has no token for some byte."""
        if api.llama_vocab_type(self._handle) != api.LLAMA_VOCAB_TYPE_SPM:
            return None
        tokens = range(self.size)
        for_bytes = (t for t in tokens if api.llama_vocab_get_attr(self._handle, t) & _BYTE)
        found = [self.piece(token) for token in itertools.islice(for_bytes, 256)]
        if len(found) == 256:
            return None
        names = (*found, *(api.llama_vocab_get_text(self._handle, token) for token in tokens))
        return frozenset(name.decode(errors="ignore").replace("▁", " ") for name in names)

    def encode(self, text: str) -> list[int]:
        """Tokenize without parsing control tokens, and without adding BOS or EOS."""
        if self._alphabet and (unknown := set(text) - self._alphabet):  # llama.cpp would abort
            raise UsageError(f"The model has no token for the character U+{ord(min(unknown)):04X}.")
        if not self._by_regex:
            return self._encode(text)
        first, *others = (part for piece in _safe_pieces(text) for part in self._shares(piece))
        later = _tokenizers.map(self._encode, others)
        return list(itertools.chain(self._encode(first), *later))

    def _shares(self, text: str) -> Iterator[str]:
        """Parts for several threads. A cut goes between words, where it changes no token."""
        start, count = 0, min(len(text) // _SHORTEST_SHARE, _THREADS)
        for share in range(1, count):
            at = share * len(text) // count
            if found := _BETWEEN_WORDS.search(text, at, at + _SHORTEST_SHARE // 2):
                cut = found.start()
                before, after = text[cut - _SEAM : cut], text[cut : cut + _SEAM]
                if self._encode(before + after) == self._encode(before) + self._encode(after):
                    yield text[start:cut]
                    start = cut
        yield text[start:]

    def encode_enclosed(self, text: str) -> list[int]:
        """`encode`, between the special tokens that the model expects around a whole text."""
        tokens, ends = self.encode(text), self._encode("", add_special=True)
        first = 1 if self.wants_bos or len(ends) > 1 else 0
        return [*ends[:first], *tokens, *ends[first:]]

    def _encode(self, text: str, add_special: bool = False) -> list[int]:
        data = text.encode(errors="replace")
        capacity = len(data) + 8
        while True:
            tokens = (api.llama_token * capacity)()
            count = api.llama_tokenize(
                self._handle, data, len(data), tokens, capacity, add_special, False
            )
            if count >= 0:
                found: list[int] = tokens[:count]
                return found
            capacity = -count

    def piece(self, token: int) -> bytes:
        """The bytes that a token stands for. A control token gives its name."""
        capacity = 64
        while True:
            buffer = ctypes.create_string_buffer(capacity)
            count = api.llama_token_to_piece(self._handle, token, buffer, capacity, 0, True)
            if count >= 0:
                return buffer.raw[:count]
            capacity = -count

    @functools.cached_property
    def pieces(self) -> list[bytes]:
        """Every token's piece, by id."""
        return [self.piece(token) for token in range(self.size)]

    def ends_turn(self, token: int) -> bool:
        return bool(api.llama_vocab_is_eog(self._handle, token))

    def is_control(self, token: int) -> bool:
        return bool(api.llama_vocab_get_attr(self._handle, token) & (_CONTROL | _UNKNOWN))

    def strips(self, token: int) -> tuple[bool, bool]:
        """Whether a special token strips the white space on its left, and on its right."""
        attributes = api.llama_vocab_get_attr(self._handle, token)
        return bool(attributes & _LSTRIP), bool(attributes & _RSTRIP)

    @functools.cached_property
    def specials(self) -> dict[str, int]:
        """Special tokens by their text, which is matched before ordinary tokenization."""
        attributes, special = api.llama_vocab_get_attr, _CONTROL | _USER_DEFINED | _UNKNOWN
        names = {
            api.llama_vocab_get_text(self._handle, token).decode(errors="replace"): token
            for token in range(self.size)
            if attributes(self._handle, token) & special
        }
        names.pop("", None)
        return names
