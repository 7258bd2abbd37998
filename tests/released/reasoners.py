"""Tiny GGUF models that each write one fixed reply with reasoning, under greedy sampling.

Their layers add nothing, so the output matrix alone maps a token to the next one.
"""

import re

import numpy as np

from tui.selftest import tiny

# Each piece is one token.
REPLIES = {
    "think": ("<think>", "\nPeru,", " so Lima.\n", "</think>", "\n\nLima:\n", "```\n1535\n```"),
    # Its reasoning spells </think> in ordinary tokens, which doesn't end the reasoning.
    "spelling": (
        *("<think>", "\nThe tag ", "</th", "ink>", " ends it,", " I recall.\n", "</think>"),
        *("\n\nWrite ", "</t", "hink>", " last."),
    ),
    "mistral": ("[THINK]", "Two and two,", " so four.", "[/THINK]", "Four."),
    # gpt-oss's channels. It needs --presence-penalty 2, since two of its tokens occur twice.
    "harmony": (
        *("<|channel|>", "analysis", "<|message|>", "A greeting.", "<|end|>", "<|start|>"),
        *("assistant", "<|channel|>", "final", "<|message|>", "Hello!"),
    ),
}
_MARKER = re.compile(r"<[^<>]+>|\[/?THINK\]")
_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4
_END_OF_TURN = "<|im_end|>"
# Without these in the vocabulary, llama.cpp takes <|end|> for the end of the turn.
_HARMONY_ENDS = ("<|return|>", "<|call|>")


def _token_type(token):
    if not _MARKER.fullmatch(token):
        return _NORMAL
    return _USER_DEFINED if token in ("<think>", "</think>") else _CONTROL


def _write(path, pieces):
    letters = tiny.byte_tokens()
    reply = ["".join(letters[byte] for byte in piece.encode()) for piece in pieces]
    distinct = list(dict.fromkeys(reply))
    tokens = tiny.vocabulary([*distinct, *(_HARMONY_ENDS if "<|end|>" in reply else ())])

    # The embeddings are one-hot. Every token outside the reply shares dimension 0.
    dimension = {token: index for index, token in enumerate(distinct, 1)}
    # A reply that is continued is tokenized again, into bytes. It can resume after its comma.
    dimension[","] = next((dimension[token] for token in distinct if token.endswith(",")), 0)
    embeddings = np.eye(tiny.WIDTH, dtype=np.float32)[[dimension.get(t, 0) for t in tokens]]
    output = np.zeros_like(embeddings)
    for last, following in zip([None, *reply], [*reply, _END_OF_TURN], strict=True):
        column = output[:, dimension.get(last, 0)]
        # The norm multiplies by 8: a token's first successor gets a logit of 40, its second 39.
        column[tokens.index(following)] = 4.875 if column.any() else 5

    tensors = {
        name: values if "norm" in name else np.zeros_like(values)
        for name, values in tiny.tensors_of("dense", len(tokens))
    }
    tensors |= {"token_embd.weight": embeddings, "output.weight": output}
    facts = {f"llama.{key}": value for key, value in tiny.facts_of("dense", 1024).items()}
    facts |= tiny.tokenizer(tokens)
    facts["tokenizer.ggml.token_type"] = [_token_type(token) for token in tokens]
    tiny.save(path, "llama", facts, tensors.items(), quantized=True)


def write_all(folder):
    for name, pieces in REPLIES.items():
        _write(folder / f"{name}.gguf", pieces)
