"""Tiny rerankers of both kinds, with random weights."""

import numpy as np

from tui.selftest import tiny

TEMPLATE = "<|im_start|>Q: {query}\nD: {document}<|im_end|>\n"


def _random(shapes, seed):
    for name, shape in shapes.items():
        yield name, tiny.random_values(name, shape, seed, 0).astype(np.float32)


def write_encoder(path, seed=0):
    """Like most published ones, it names no pooling."""
    tokens, width = tiny.vocabulary(), tiny.WIDTH
    layer = tiny.attention() | {"ffn_up": (tiny.WIDE, width), "ffn_down": (width, tiny.WIDE)}
    layer |= dict.fromkeys(("attn_output_norm", "layer_output_norm"), (width,))
    parts = {f"blk.{n}.{name}": shape for n in range(tiny.LAYERS) for name, shape in layer.items()}
    parts |= {"token_embd_norm": (width,), "cls": (width, width), "cls.output": (1, width)}
    shapes = {f"{name}.weight": shape for name, shape in parts.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in parts.items()}
    shapes |= {"token_embd.weight": (len(tokens), width), "position_embd.weight": (64, width)}
    facts = {f"bert.{key}": value for key, value in tiny.facts_of("dense", 64).items()}
    facts |= {"bert.attention.causal": False, "bert.attention.layer_norm_epsilon": 1e-5}
    special = {"token_type_count": 1, "seperator_token_id": 1}
    special |= {f"add_{name}_token": True for name in ("bos", "eos", "sep")}
    facts |= tiny.tokenizer(tokens) | {f"tokenizer.ggml.{k}": v for k, v in special.items()}
    return tiny.save(path, "bert", facts, _random(shapes, seed))


def write_decoder(path, seed=0):
    """Like Qwen3's, which has a template and says yes or no."""
    tokens, width = tiny.vocabulary(), tiny.WIDTH
    layer = tiny.layer_shapes("dense", 0) | tiny.attention(norms=True) | {"attn_norm": (width,)}
    parts = {f"blk.{n}.{name}": shape for n in range(tiny.LAYERS) for name, shape in layer.items()}
    parts |= {"token_embd": (len(tokens), width), "output_norm": (width,), "cls.output": (2, width)}
    own = tiny.facts_of("dense", 64) | {"pooling_type": 4, "classifier.output_labels": ["y", "n"]}
    facts = {f"qwen3.{key}": value for key, value in own.items()}
    facts |= tiny.tokenizer(tokens) | {"tokenizer.chat_template.rerank": TEMPLATE}
    shapes = {f"{name}.weight": shape for name, shape in parts.items()}
    return tiny.save(path, "qwen3", facts, _random(shapes, seed))
