"""A tiny Llama checkpoint as Hugging Face stores one, and its forward pass in numpy."""

import json
import struct

import numpy as np

from tests.support import tiny

WIDTH, WIDE, HEADS, KV_HEADS, HEAD = 64, 96, 4, 2, 16


def weights():
    size, rng = len(tiny.vocabulary()), np.random.default_rng(0)
    shapes = {"model.embed_tokens": (size, WIDTH), "model.norm": (WIDTH,), "lm_head": (size, WIDTH)}
    layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (KV_HEADS * HEAD, WIDTH),
        "self_attn.v_proj": (KV_HEADS * HEAD, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "mlp.gate_proj": (WIDE, WIDTH),
        "mlp.up_proj": (WIDE, WIDTH),
        "mlp.down_proj": (WIDTH, WIDE),
    }
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    # Multiples of 1/64 are exact in BF16 and in F16.
    draw = lambda shape: rng.integers(-16, 16, shape) / 64 + (len(shape) == 1)  # noqa: E731
    return {f"{name}.weight": draw(shape).astype(np.float32) for name, shape in shapes.items()}


def safetensors(tensors):
    header, body = {}, b""
    for name, values in tensors.items():
        data = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
        body += data
    encoded = json.dumps(header).encode()
    return struct.pack("<Q", len(encoded)) + encoded + body


def repository(sharded=False, tokenizer=None, **config):
    tokens, tensors = tiny.vocabulary(), weights()
    documents = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "hidden_size": WIDTH,
            "intermediate_size": WIDE,
            "num_hidden_layers": 1,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "vocab_size": len(tokens),
            **config,
        },
        "tokenizer.json": {
            "model": {
                "type": "BPE",
                "vocab": {token: index for index, token in enumerate(tokens)},
                "merges": tiny.MERGES,
            },
            "added_tokens": [
                {"id": index, "content": name, "special": True}
                for index, name in enumerate(tiny.CONTROLS)
            ],
            "pre_tokenizer": {"type": "ByteLevel"},
            **(tokenizer or {}),
        },
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "chat_template": tiny.CHATML},
    }
    places = {n: f"part{i % 2}" if sharded else "model" for i, n in enumerate(tensors)}
    places = {name: f"{place}.safetensors" for name, place in places.items()}
    if sharded:
        documents["model.safetensors.index.json"] = {"weight_map": places}
    return {name: json.dumps(value).encode() for name, value in documents.items()} | {
        file: safetensors({name: tensors[name] for name in tensors if places[name] == file})
        for file in set(places.values())
    }


def logits(tokens):
    """The model by Hugging Face's conventions, which rotate the two halves of each head."""
    w = {name.split(".")[-2]: values for name, values in weights().items()}
    angles = np.arange(len(tokens))[:, None] * 10000.0 ** (-np.arange(0, HEAD, 2) / HEAD)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w[name]

    def heads(x):
        split = x.reshape(len(tokens), -1, HEAD).swapaxes(0, 1)
        return split.repeat(HEADS // len(split), axis=0)

    def rotate(x):
        (a, b), cos, sin = np.split(x, 2, -1), np.cos(angles), np.sin(angles)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = w["embed_tokens"][tokens]
    q, k, v = (heads(norm(x, "input_layernorm") @ w[f"{name}_proj"].T) for name in "qkv")
    scores = np.tril(np.exp(rotate(q) @ rotate(k).swapaxes(1, 2) / HEAD**0.5))
    mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(tokens), -1)
    x = x + mixed @ w["o_proj"].T
    gate, up = (norm(x, "post_attention_layernorm") @ w[f"{n}_proj"].T for n in ("gate", "up"))
    x = x + (gate / (1 + np.exp(-gate)) * up) @ w["down_proj"].T
    return norm(x, "norm") @ w["lm_head"].T
