"""Tiny models with random weights, which load at once and run through the real library."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Facts = dict[str, Any]  # a GGUF's metadata
Shapes = dict[str, tuple[int, ...]]
Tensors = dict[str, Array]

KINDS = ("dense", "sliding", "recurrent", "hybrid", "delta", "experts")
_FAMILIES = {"sliding": "gemma3", "recurrent": "mamba", "hybrid": "lfm2", "delta": "qwen35"}
WIDTH, WIDE, HEADS, HEAD, LAYERS = 64, 128, 2, 32, 2
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROLS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
MERGES = ("t h", "th e", "i n", "e r")
_CONTROL = re.compile(r"<\|.*|<.*\|>|\[/?THINK\]")


def byte_tokens() -> list[str]:
    """GPT-2's spelling of the 256 bytes."""
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in kept]
    return [chr(byte if byte in kept else 256 + moved.index(byte)) for byte in range(256)]


def vocabulary(extra: Sequence[str] = ()) -> list[str]:
    return [*CONTROLS, *byte_tokens(), *(merge.replace(" ", "") for merge in MERGES), *extra]


def foreign_vocabulary() -> list[str]:
    """The same tokens under other ids."""
    return [*CONTROLS, *vocabulary()[: len(CONTROLS) - 1 : -1]]


def attention(queries: int = 1, norms: bool = False) -> Shapes:
    square = dict.fromkeys(("attn_k", "attn_v", "attn_output"), (WIDTH, WIDTH))
    extra = {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)} if norms else {}
    return {"attn_q": (queries * WIDTH, WIDTH), **square, **extra}


def layer_shapes(kind: str, index: int) -> Shapes:
    forward: Shapes = {
        "ffn_gate": (WIDE, WIDTH),
        "ffn_up": (WIDE, WIDTH),
        "ffn_down": (WIDTH, WIDE),
    }
    norm = (WIDTH,)
    if kind == "recurrent":
        return {
            "ssm_in": (2 * WIDE, WIDTH),
            "ssm_conv1d": (WIDE, 4),
            "ssm_conv1d.bias": (WIDE,),
            "ssm_x": (4 + 2 * 16, WIDE),
            "ssm_dt": (WIDE, 4),
            "ssm_dt.bias": (WIDE,),
            "ssm_a.": (WIDE, 16),
            "ssm_d.": (WIDE,),
            "ssm_out": (WIDTH, WIDE),
        }
    if kind == "delta":
        mixer = {
            "attn_qkv": (3 * WIDTH, WIDTH),
            "attn_gate": (WIDTH, WIDTH),
            "ssm_conv1d": (3 * WIDTH, 4),
            "ssm_dt.bias": (HEADS,),
            "ssm_a.": (HEADS,),
            "ssm_beta": (HEADS, WIDTH),
            "ssm_alpha": (HEADS, WIDTH),
            "ssm_norm": (HEAD,),
            "ssm_out": (WIDTH, WIDTH),
        }
        return {**(attention(2, True) if index else mixer), "post_attention_norm": norm, **forward}
    mixer = attention(norms=kind in ("sliding", "hybrid"))
    if kind == "hybrid" and index == 0:
        mixer = {
            "shortconv.conv": (WIDTH, 3),
            "shortconv.in_proj": (3 * WIDTH, WIDTH),
            "shortconv.out_proj": (WIDTH, WIDTH),
        }
    if kind == "sliding":
        mixer |= {"post_attention_norm": norm, "post_ffw_norm": norm}
    if kind == "experts":
        forward = {f"{name}_exps": (4, *shape) for name, shape in forward.items()}
        forward["ffn_gate_inp"] = (4, WIDTH)
    return {**mixer, "ffn_norm": norm, **forward}


def facts_of(kind: str, context: int) -> Facts:
    own: dict[str, Facts] = {
        "sliding": {"attention.sliding_window": 8},
        "recurrent": {
            "ssm.conv_kernel": 4,
            "ssm.inner_size": WIDE,
            "ssm.state_size": 16,
            "ssm.time_step_rank": 4,
            "attention.head_count": 0,
            "attention.head_count_kv": 0,
        },
        "hybrid": {"shortconv.l_cache": 3, "attention.head_count_kv": [0, HEADS]},
        "delta": {
            "rope.dimension_sections": [6, 5, 5, 0],
            "ssm.conv_kernel": 4,
            "ssm.inner_size": WIDTH,
            "ssm.state_size": HEAD,
            "ssm.time_step_rank": HEADS,
            "ssm.group_count": HEADS,
            "full_attention_interval": 2,
        },
        "experts": {"expert_count": 4, "expert_used_count": 2},
    }
    return {
        "context_length": context,
        "embedding_length": WIDTH,
        "block_count": LAYERS,
        "feed_forward_length": WIDE,
        "attention.head_count": HEADS,
        "attention.head_count_kv": HEADS,
        "attention.layer_norm_rms_epsilon": 1e-5,
        **own.get(kind, {}),
    }


def tensor_name(short: str) -> str:
    """A short name is a weight's, unless it ends in `.bias` or in a dot that stands for nothing."""
    return short.rstrip(".") if short.endswith((".", ".bias")) else f"{short}.weight"


def random_values(name: str, shape: tuple[int, ...], seed: int, noise: float) -> Array:
    def draw(salt: int) -> Array:
        return np.random.default_rng([seed, salt, zlib.crc32(name.encode())]).normal(size=shape)

    values = draw(0) + noise * draw(1) if noise else draw(0)
    if "norm" in name:
        return np.ones(shape)
    if name.endswith("ssm_a"):
        return -0.1 - np.abs(values) / 4
    return values if name == "token_embd.weight" else values / np.sqrt(shape[-1])


def tensors_of(
    kind: str, size: int, seed: int = 0, noise: float = 0.0, spoken: bytes | None = b""
) -> Iterator[tuple[str, Array]]:
    final = "token_embd_norm" if kind == "hybrid" else "output_norm"
    shapes = {"token_embd": (size, WIDTH), final: (WIDTH,), "output": (size, WIDTH)}
    for index in range(LAYERS):
        layer = {"attn_norm": (WIDTH,), **layer_shapes(kind, index)}
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    for name, shape in shapes.items():
        name = tensor_name(name)
        values = random_values(name, shape, seed, noise).astype(np.float32)
        if name == "output.weight" and spoken:  # it writes only these, and never ends its turn
            values *= 4 * np.isin(np.arange(size) - len(CONTROLS), list(spoken))[:, None]
        yield name, values


def write(
    path: Path,
    kind: str = "dense",
    *,
    seed: int = 0,
    noise: float = 0.0,
    tokens: list[str] | None = None,
    spoken: bytes | None = b"abcdefghijklmnopqrstuvwxyz .,",
    template: str | None = CHATML,
    context: int = 1024,
    quantized: bool = False,
    weights: bool = True,
    family: str | None = None,
    metadata: Facts | None = None,
    tensors_a_file: int = 0,
) -> Path:
    """Models of one kind and seed agree less as `noise` grows. Gives the first file's path."""
    family, tokens = family or _FAMILIES.get(kind, "llama"), tokens or vocabulary()
    facts = {f"{family}.{key}": value for key, value in facts_of(kind, context).items()}
    facts |= tokenizer(tokens, template) | (metadata or {})
    tensors = tensors_of(kind, len(tokens), seed, noise, spoken) if weights else ()
    return save(path, family, facts, tensors, quantized, tensors_a_file)


def tokenizer(tokens: list[str], template: str | None = CHATML) -> Facts:
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if _CONTROL.fullmatch(token) else 1 for token in tokens],
        "tokenizer.ggml.merges": list(MERGES),
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.chat_template": template or "",
    }


def writer_for(path: Path, family: str, facts: Facts, tensors_a_file: int = 0) -> gguf.GGUFWriter:
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, family, split_max_tensors=tensors_a_file)
    adders: dict[type, Callable[[str, Any], None]] = {int: writer.add_uint32, bool: writer.add_bool}
    adders |= {float: writer.add_float32, list: writer.add_array, str: writer.add_string}
    for key, value in facts.items():
        adders[type(value)](key, value)
    return writer


def save(
    path: Path,
    family: str,
    facts: Facts,
    tensors: Iterable[tuple[str, Array]],
    quantized: bool = False,
    tensors_a_file: int = 0,
) -> Path:
    writer = writer_for(path, family, facts, tensors_a_file)
    for name, values in tensors:
        q8 = gguf.GGMLQuantizationType.Q8_0
        if values.dtype == np.uint8:  # it is quantized already
            writer.add_tensor(name, values, raw_dtype=q8)
        elif quantized and values.ndim > 1 and values.shape[-1] % 32 == 0:
            writer.add_tensor(name, gguf.quantize(values, q8), raw_dtype=q8)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]
