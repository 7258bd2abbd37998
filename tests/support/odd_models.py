"""Tiny models that behave in a chosen way."""

import numpy as np

from tui.selftest.tiny import (
    CHATML,
    WIDTH,
    byte_tokens,
    facts_of,
    save,
    tensors_of,
    tokenizer,
    vocabulary,
)

# Metadata that passes the library's check, which skips the tokenizer, and fails a real load.
FAILS_LATE = {"tokenizer.ggml.pre": "unheard-of"}


def write_reciter(path, pieces, template=CHATML, added=("<think>", "</think>")):
    """A model that writes these tokens in order, and then ends its turn.

    Each token has one successor, so the pieces must differ. Any token that isn't among them is
    followed by the first. `added` are the pieces that are special tokens.
    """
    spelt = ["".join(byte_tokens()[byte] for byte in piece.encode()) for piece in pieces]
    tokens = list(dict.fromkeys(vocabulary([*added, *spelt])))
    chain = [tokens.index(piece) for piece in spelt]
    assert len(set(chain)) == len(chain) < WIDTH
    tensors = dict(tensors_of("dense", len(tokens)))
    for name, values in tensors.items():
        if any(part in name for part in ("attn_output", "ffn_down", "token_embd", "output.")):
            values[:] = 0
    steps = np.zeros(len(tokens), int)
    steps[chain] = 1 + np.arange(len(chain))
    tensors["token_embd.weight"][np.arange(len(tokens)), steps] = 1
    tensors["output.weight"][[*chain, tokens.index("<|im_end|>")], np.arange(len(chain) + 1)] = 8
    facts = {f"llama.{key}": value for key, value in facts_of("dense", 1024).items()}
    facts |= tokenizer(tokens, template)
    for name in added:
        facts["tokenizer.ggml.token_type"][tokens.index(name)] = 4  # user-defined
    return save(path, "llama", facts, tensors.items())
