"""Tokenizers with no weights, run by the real llama.cpp."""

import contextlib
import os

from tui.native.runtime import api
from tui.native.vocab import NativeVocab
from tui.selftest import tiny

_UNKNOWN, _CONTROL, _NORMAL, _BYTE = 2, 3, 1, 6


@contextlib.contextmanager
def opened(path):
    params = api.llama_model_default_params()
    params.vocab_only = True
    model = api.llama_model_load_from_file(os.fsencode(path), params)
    try:
        yield NativeVocab(model)
    finally:
        api.llama_model_free(model)


def write_bpe(path, words):
    """Byte-level BPE with Llama 3's pre-tokenizer, in which each word is one token."""
    letters, tokens, merges = tiny.byte_tokens(), tiny.vocabulary(), list(tiny.MERGES)
    for word in words:
        spelt = "".join(letters[byte] for byte in word.encode())
        for end in range(2, len(spelt) + 1):
            if spelt[:end] not in tokens:
                tokens.append(spelt[:end])
                merges.append(f"{spelt[: end - 1]} {spelt[end - 1]}")
    metadata = {"tokenizer.ggml.pre": "llama-bpe", "tokenizer.ggml.merges": merges}
    return tiny.write(path, tokens=tokens, metadata=metadata, weights=False)


def write_sentencepiece(path, pieces):
    """`pieces` are the likeliest first, with ▁ for a space. Other text falls back to bytes."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    metadata = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.pre": "default",
        "tokenizer.ggml.scores": [-float(index) for index in range(len(tokens))],
        "tokenizer.ggml.token_type": [_UNKNOWN, _CONTROL, _CONTROL]
        + [_BYTE] * 256
        + [_NORMAL] * len(pieces),
        "tokenizer.ggml.bos_token_id": 1,
    }
    return tiny.write(path, tokens=tokens, metadata=metadata, weights=False)
