"""Tiny targets with MTP heads, whose guesses are right only if they are wired correctly.

A token's embedding is two dials, its id modulo 5 and modulo 7, and the target writes the token
that has both one step on. The head takes the first dial from the token that it is given and the
second from the hidden state, which it turns one step, as that state is of the place before. So a
token or a state that is off by one place makes every guess wrong.

The layers are random and real, and `stir` is how much they add. At 1 they drown the dials, and
the guesses depend on every position and on all that is cached.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tui.selftest import tiny
from tui.selftest.tiny import HEAD, HEADS, WIDE, WIDTH, Array, Facts, Shapes, Tensors

KINDS = ("inside", "file", "assistant", "chain")
AIMS = {"full": (), "partial": (0, 1, 4), "zero": range(7)}  # where the second dial slips
FIRST, SECOND = 5, 7
SPOKEN = range(len(tiny.CONTROLS) + ord("0"), len(tiny.CONTROLS) + ord("0") + FIRST * SECOND)
_NARROW = 32  # the assistant's own width
_STIRRED = ("attn_output", "ffn_down", "ssm_out")
_FORWARD = {"ffn_gate": (WIDE, WIDTH), "ffn_up": (WIDE, WIDTH), "ffn_down": (WIDTH, WIDE)}
TOKENS = tiny.vocabulary()


def dials(ids: Array, width: int) -> Array:
    return np.asarray(np.eye(width)[ids % FIRST] + np.eye(width)[FIRST + ids % SECOND])


def output(width: int) -> Array:
    ids = np.arange(len(TOKENS))
    return np.asarray(4 * dials(ids - 1, width) * np.isin(ids, SPOKEN)[:, None])


def _joining(width: int, aim: str, token_scale: float = 1.0) -> Array:
    """From a token's embedding and a hidden state, side by side, to that token's dials."""
    matrix = np.zeros((width, 2 * WIDTH))
    matrix[:FIRST, :FIRST] = token_scale * np.eye(FIRST)
    for step in range(SECOND):
        turned = (step + (3 if step in AIMS[aim] else 1)) % SECOND
        matrix[FIRST + turned, WIDTH + FIRST + step] = 1
    return matrix


def layer(index: int, shapes: Shapes, stir: float, stirred: Sequence[str] = _STIRRED) -> Tensors:
    tensors = {}
    for name, shape in shapes.items():
        full = tiny.tensor_name(f"blk.{index}.{name}")
        tensors[full] = tiny.random_values(full, shape, 0, 0) * (stir if name in stirred else 1)
    return tensors


def _ends() -> Tensors:
    return {
        "token_embd.weight": dials(np.arange(len(TOKENS)), WIDTH),
        "output_norm.weight": np.ones(WIDTH),
        "output.weight": output(WIDTH),
    }


def _mtp_layer(index: int, shapes: Shapes, aim: str, stir: float) -> Tensors:
    norms = dict.fromkeys(("attn_norm", "nextn.enorm", "nextn.hnorm"), (WIDTH,))
    joining = {f"blk.{index}.nextn.eh_proj.weight": _joining(WIDTH, aim)}
    return layer(index, norms | shapes, stir) | joining


def _save(path: Path, family: str, facts: Facts, tensors: Tensors) -> Path:
    facts = {f"{family}.{key}": value for key, value in facts.items()} | tiny.tokenizer(TOKENS)
    return tiny.save(path, family, facts, ((n, v.astype(np.float32)) for n, v in tensors.items()))


def _qwen(folder: Path, aim: str, stir: float, apart: bool) -> tuple[Path, Path | None]:
    """Qwen 3.5: a hybrid with one MTP layer."""
    facts, trunk = tiny.facts_of("delta", 1024), _ends()
    for index in range(2):
        trunk |= layer(index, {"attn_norm": (WIDTH,), **tiny.layer_shapes("delta", index)}, stir)
    head = _mtp_layer(2, tiny.layer_shapes("delta", 1), aim, stir)
    with_head = facts | {"block_count": 3, "nextn_predict_layers": 1}
    if not apart:
        return _save(folder / "otter.gguf", "qwen35", with_head, trunk | head), None
    return (
        _save(folder / "otter.gguf", "qwen35", facts, trunk),
        _save(folder / "MTP" / "mtp-otter.gguf", "qwen35", with_head, _ends() | head),
    )


def _mimo(folder: Path, aim: str, stir: float) -> tuple[Path, None]:
    """MiMo 2: three MTP layers, one for each guess of a round."""
    facts = tiny.facts_of("dense", 1024) | {
        "block_count": 5,
        "nextn_predict_layers": 3,
        "expert_feed_forward_length": WIDE,
        "attention.sliding_window": 8,
        "attention.sliding_window_pattern": [False, True, True, True, True],
    }
    shapes: Shapes = {"attn_qkv": (3 * WIDTH, WIDTH), "attn_output": (WIDTH, WIDTH), **_FORWARD}
    shapes |= dict.fromkeys(("attn_norm", "ffn_norm"), (WIDTH,))
    tensors = _ends() | layer(0, shapes, stir) | layer(1, shapes, stir)
    for index in range(2, 5):
        tensors |= _mtp_layer(index, shapes, aim, stir)
    return _save(folder / "otter.gguf", "mimo2", facts, tensors), None


def _gemma(folder: Path, aim: str, stir: float) -> tuple[Path, Path]:
    """Gemma 4, and an assistant that attends to its cache."""
    facts = tiny.facts_of("sliding", 1024) | {
        "attention.sliding_window_pattern": [True, False],
        "embedding_length_per_layer_input": 0,
    }
    facts |= {
        f"attention.{kv}_length{swa}": HEAD for kv in ("key", "value") for swa in ("", "_swa")
    }
    after = ("post_attention_norm", "post_ffw_norm")
    rope = {"rope_freqs.weight": np.ones(HEAD // 2)}
    target = _ends() | rope
    head = rope | {
        "token_embd.weight": output(_NARROW),
        "output_norm.weight": np.ones(_NARROW),
        "nextn.pre_projection.weight": _joining(_NARROW, aim, 0.7) / 5,
        "nextn.post_projection.weight": 1.4 * np.eye(WIDTH, _NARROW),
    }
    shapes = dict.fromkeys(("attn_norm", "ffn_norm", *after), (_NARROW,)) | {
        "attn_q": (HEADS * HEAD, _NARROW),
        "attn_q_norm": (HEAD,),
        "attn_output": (_NARROW, HEADS * HEAD),
        "layer_output_scale": (1,),
        "ffn_gate": (WIDE, _NARROW),
        "ffn_up": (WIDE, _NARROW),
        "ffn_down": (_NARROW, WIDE),
    }
    for index in range(2):
        own = {"attn_norm": (WIDTH,), **tiny.layer_shapes("sliding", index)}
        target |= layer(index, own, 5 * stir, after)
        head |= layer(index, shapes, stir, after)
        head[f"blk.{index}.layer_output_scale.weight"] = np.ones(1)
    narrow = {"embedding_length": _NARROW, "embedding_length_out": WIDTH, "nextn_predict_layers": 2}
    return (
        _save(folder / "otter.gguf", "gemma4", facts, target),
        _save(folder / "mtp-otter.gguf", "gemma4-assistant", facts | narrow, head),
    )


def write(
    folder: Path, kind: str, aim: str = "full", stir: float = 0.01
) -> tuple[Path, Path | None]:
    """The target's path, and the head's if it has a file of its own."""
    if kind in ("inside", "file"):
        return _qwen(folder, aim, stir, apart=kind == "file")
    return (_gemma if kind == "assistant" else _mimo)(folder, aim, stir)
