"""Pictures, and tiny vision projectors with random weights for the models of `tiny.py`."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from tui.message import images
from tui.message.parts import Image
from tui.selftest import tiny
from tui.selftest.tiny import Shapes

_WIDTH, _WIDE, _PATCH, _SIDE = 32, 64, 4, 32
# By the projector's type, a kind of model for it. The first has M-RoPE, the last is bidirectional.
MODELS = {"qwen2vl_merger": "delta", "idefics3": "dense", "gemma3": "dense"}
MARKERS = ("<fake_token_around_image>", "<global-img>", "ĊĊ", "<|vision_start|>", "<|vision_end|>")


def picture(
    seed: int = 0, size: tuple[int, int] = (48, 32), kind: str = "PNG", **options: Any
) -> bytes:
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def image(seed: int = 0, size: tuple[int, int] = (48, 32)) -> Image:
    return images.from_bytes(f"{seed}.png", picture(seed, size))


def _shapes(kind: str, width: int) -> Shapes:
    layer: Shapes = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_out"), (_WIDTH, _WIDTH))
    layer |= {"ffn_up": (_WIDE, _WIDTH), "ffn_down": (_WIDTH, _WIDE)}
    layer |= dict.fromkeys(("ln1", "ln2"), (_WIDTH,))
    with_bias = {f"v.blk.0.{name}": shape for name, shape in layer.items()}
    patches, merged = (_WIDTH, 3, _PATCH, _PATCH), 4 * _WIDTH
    shapes: Shapes = {"v.patch_embd.weight": patches}
    if kind == "qwen2vl_merger":
        shapes["v.patch_embd.weight.1"] = patches
        with_bias |= {"mm.0": (merged, merged), "mm.2": (width, merged)}
    else:
        shapes["v.position_embd.weight"] = ((_SIDE // _PATCH) ** 2, _WIDTH)
    if kind == "idefics3":
        shapes["mm.model.fc.weight"] = (width, merged)
    if kind == "gemma3":
        shapes["mm.input_projection.weight"] = (_WIDTH, width)
        shapes["mm.soft_emb_norm.weight"] = (_WIDTH,)
    for name, shape in with_bias.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def write_projector(path: Path, kind: str = "idefics3", width: int = tiny.WIDTH) -> Path:
    facts = {
        "projection_dim": width,
        "image_size": _SIDE,
        "patch_size": _PATCH,
        "embedding_length": _WIDTH,
        "feed_forward_length": _WIDE,
        "block_count": 1,
        "attention.head_count": 2,
        "attention.layer_norm_epsilon": 1e-6,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "projector.scale_factor": 2,
        "preproc_image_size": 2 * _SIDE,
    }
    facts = {f"clip.vision.{key}": value for key, value in facts.items()}
    facts |= {"clip.projector_type": kind, "clip.has_vision_encoder": True, "clip.use_gelu": True}
    tensors = (
        (name, tiny.random_values(name, shape, 0, 0).astype(np.float32))
        for name, shape in _shapes(kind, width).items()
    )
    return tiny.save(path, "clip", facts, tensors)


def write_seeing(
    folder: Path,
    kind: str = "idefics3",
    model: str | None = None,
    name: str = "seer",
    **options: Any,
) -> Path:
    """A model with its projector beside it. Gives the model's path."""
    write_projector(folder / f"mmproj-{name}-F32.gguf", kind)
    tokens = tiny.vocabulary(MARKERS)
    return tiny.write(folder / f"{name}.gguf", model or MODELS[kind], tokens=tokens, **options)
