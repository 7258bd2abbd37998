"""Tiny checkpoints in Hugging Face's format, and their forward pass in numpy."""

import json
import struct

import numpy as np

from tui.selftest import tiny

WIDTH, WIDE, HEADS, KV_HEADS, HEAD = 64, 96, 4, 2, 16
_GRANITE_SCALES = {
    "attention_multiplier": 0.125,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.5,
    "logits_scaling": 2,
}
# The config.json keys in which each architecture differs from the tiny Llama.
SMOLLM3 = {
    "architectures": ["SmolLM3ForCausalLM"],
    "num_hidden_layers": 4,
    "no_rope_layers": [1, 1, 1, 0],
    "rope_theta": 5e4,
    "tie_word_embeddings": True,
}
GRANITE = {"architectures": ["GraniteForCausalLM"], **_GRANITE_SCALES}
GRANITE_MOE = {
    "architectures": ["GraniteMoeForCausalLM"],
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    **_GRANITE_SCALES,
}
GRANITE_4 = {
    "architectures": ["GraniteMoeHybridForCausalLM"],
    "intermediate_size": 32,  # the size of an expert, so unused
    "shared_intermediate_size": WIDE,
    "layer_types": ["attention"],
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    **_GRANITE_SCALES,
}


def weights(layers=1):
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
    shapes |= {f"model.layers.{i}.{name}": layer[name] for i in range(layers) for name in layer}
    # Multiples of 1/64 are exact in BF16 and in F16.
    draw = lambda shape: rng.integers(-16, 16, shape) / 64 + (len(shape) == 1)  # noqa: E731
    return {f"{name}.weight": draw(shape).astype(np.float32) for name, shape in shapes.items()}


def stored_weights(config):
    """The weights under the names that the architecture's checkpoints use."""
    layers = config.get("num_hidden_layers", 1)
    tensors = weights(layers)
    if config.get("tie_word_embeddings"):
        del tensors["lm_head.weight"]
    is_mixture = "num_experts_per_tok" in config
    if is_mixture or "shared_intermediate_size" in config:
        for prefix in (f"model.layers.{layer}" for layer in range(layers)):
            gate, up, down = (
                tensors.pop(f"{prefix}.mlp.{name}_proj.weight") for name in ("gate", "up", "down")
            )
            mlp = f"{prefix}.{'block_sparse_moe' if is_mixture else 'shared_mlp'}"
            if is_mixture:
                tensors[f"{mlp}.router.layer.weight"], gate, up, down = mixture(gate, up, down)
            tensors[f"{mlp}.input_linear.weight"] = np.concatenate([gate, up], axis=-2)
            tensors[f"{mlp}.output_linear.weight"] = down
    return tensors


def mixture(gate, up, down):
    """A router, and four experts that are each another shuffle of a dense layer."""
    shuffled = (np.stack([np.roll(w, n, axis=0) for n in range(4)]) for w in (gate, up, down))
    return up[:4], *shuffled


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
    tokens, tensors = tiny.vocabulary(), stored_weights(config)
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


def logits(tokens, **config):
    """The forward pass by transformers' conventions, in which RoPE pairs the halves of a head."""
    layers = config.get("num_hidden_layers", 1)
    tensors = weights(layers)
    positions = np.arange(len(tokens)) / config.get("rope_scaling", {}).get("factor", 1)
    angles = positions[:, None] * config.get("rope_theta", 1e4) ** (-np.arange(0, HEAD, 2) / HEAD)
    attention_scale = config.get("attention_multiplier", HEAD**-0.5)
    residual_scale = config.get("residual_multiplier", 1)

    def norm(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight

    def heads(x):
        split = x.reshape(len(tokens), -1, HEAD).swapaxes(0, 1)
        return split.repeat(HEADS // len(split), axis=0)

    def rotate(x):
        (a, b), cos, sin = np.split(x, 2, -1), np.cos(angles), np.sin(angles)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    embeddings = tensors["model.embed_tokens.weight"]
    x = embeddings[tokens] * config.get("embedding_multiplier", 1)
    for layer, uses_rope in enumerate(config.get("no_rope_layers", [1] * layers)):
        w = {name.split(".")[-2]: tensors[name] for name in tensors if f".{layer}." in name}
        q, k, v = (heads(norm(x, w["input_layernorm"]) @ w[f"{name}_proj"].T) for name in "qkv")
        if uses_rope:
            q, k = rotate(q), rotate(k)
        scores = np.tril(np.exp(q @ k.swapaxes(1, 2) * attention_scale))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(tokens), -1)
        x = x + mixed @ w["o_proj"].T * residual_scale
        normed = norm(x, w["post_attention_layernorm"])
        experts, shares = [w[f"{name}_proj"][None] for name in ("gate", "up", "down")], 1
        if used := config.get("num_experts_per_tok"):
            router, *experts = mixture(*(matrix[0] for matrix in experts))
            odds = np.exp(router @ normed.T)
            odds *= odds >= np.sort(odds, axis=0)[-used]
            shares = (odds / odds.sum(axis=0))[..., None]
        gate, up = (normed @ matrix.swapaxes(1, 2) for matrix in experts[:2])
        outputs = (gate / (1 + np.exp(-gate)) * up) @ experts[2].swapaxes(1, 2)
        x = x + (shares * outputs).sum(axis=0) * residual_scale
    output = embeddings if config.get("tie_word_embeddings") else tensors["lm_head.weight"]
    return norm(x, tensors["model.norm.weight"]) @ output.T / config.get("logits_scaling", 1)
