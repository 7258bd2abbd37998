"""A loaded model's tokenizer."""

import ctypes
import functools
import itertools
import re
from typing import Any

from tui.base.errors import DeckError
from tui.native.runtime import api

_CONTROL, _USER_DEFINED, _UNKNOWN = 1 << 3, 1 << 4, 1 << 0
_LSTRIP, _RSTRIP = 1 << 7, 1 << 8
# Some tokenizers split text with std::regex, which recurses for each character of a word and
# overflows the stack at about 30,000. So longer runs are cut into pieces first.
_LONGEST_RUN = 4096
_RUN = re.compile(rf"\S{{1,{_LONGEST_RUN}}}|\s{{1,{_LONGEST_RUN}}}")


class NativeVocab:
    def __init__(self, model: Any) -> None:
        self._handle = api.llama_model_get_vocab(model)
        if api.llama_vocab_type(self._handle) == api.LLAMA_VOCAB_TYPE_NONE:
            raise DeckError("The model has no tokenizer, so it can't read text.")
        self.size: int = api.llama_vocab_n_tokens(self._handle)
        self.bos = self._optional(api.llama_vocab_bos(self._handle))
        self.eos = self._optional(api.llama_vocab_eos(self._handle))
        self.wants_bos = bool(api.llama_vocab_get_add_bos(self._handle)) and self.bos is not None
        self._by_regex = api.llama_vocab_type(self._handle) == api.LLAMA_VOCAB_TYPE_BPE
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

    def encode(self, text: str) -> list[int]:
        """Tokenize without parsing control tokens, and without adding BOS or EOS."""
        runs = _RUN.finditer(text) if self._by_regex else ()
        cuts = [run.end() for run in runs if len(run[0]) == _LONGEST_RUN]
        pieces = itertools.pairwise([0, *cuts, len(text)])
        return [token for start, end in pieces for token in self._encode(text[start:end])]

    def _encode(self, text: str) -> list[int]:
        data = text.encode(errors="replace")
        capacity = len(data) + 8
        while True:
            tokens = (api.llama_token * capacity)()
            count = api.llama_tokenize(
                self._handle, data, len(data), tokens, capacity, False, False
            )
            if count >= 0:
                return list(tokens[:count])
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
