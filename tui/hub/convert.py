"""Converting a Llama checkpoint to GGUF, a tensor at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from tui.base import files
from tui.hub.checkpoint import Architecture, Tokenizer, Unconvertible
from tui.hub.safetensors import StoredTensor, read_index
from tui.hub.transfer import Transfer

BITS_A_WEIGHT = {"Q8_0": 8.5, "Q4_K_M": 5.2, "Q4_0": 4.8, "F16": 16.0}


@dataclass(frozen=True)
class _Wanted:
    source: str
    name: str
    shape: tuple[int, ...]
    rotary_heads: int = 0

    @property
    def dtype(self) -> type[np.floating]:
        return np.float16 if len(self.shape) == 2 else np.float32


def _layout(model: Architecture, has_head: bool) -> Iterator[_Wanted]:
    width, wide = model.hidden_size, model.intermediate_size
    heads, kv_heads, head = model.num_attention_heads, model.kv_heads, model.head_size
    yield _Wanted("model.embed_tokens", "token_embd", (model.vocab_size, width))
    for layer in range(model.num_hidden_layers):
        for source, name, shape, rotary in (
            ("input_layernorm", "attn_norm", (width,), 0),
            ("self_attn.q_proj", "attn_q", (heads * head, width), heads),
            ("self_attn.k_proj", "attn_k", (kv_heads * head, width), kv_heads),
            ("self_attn.v_proj", "attn_v", (kv_heads * head, width), 0),
            ("self_attn.o_proj", "attn_output", (width, heads * head), 0),
            ("post_attention_layernorm", "ffn_norm", (width,), 0),
            ("mlp.gate_proj", "ffn_gate", (wide, width), 0),
            ("mlp.up_proj", "ffn_up", (wide, width), 0),
            ("mlp.down_proj", "ffn_down", (width, wide), 0),
        ):
            yield _Wanted(f"model.layers.{layer}.{source}", f"blk.{layer}.{name}", shape, rotary)
    yield _Wanted("model.norm", "output_norm", (width,))
    if has_head:
        yield _Wanted("lm_head", "output", (model.vocab_size, width))


def parameter_count(model: Architecture) -> int:
    return sum(math.prod(wanted.shape) for wanted in _layout(model, not model.tie_word_embeddings))


def convert(
    model: Architecture,
    tokenizer: Tokenizer,
    weights: list[Path],
    destination: Path,
    quantization: str,
    threads: int,
    transfer: Transfer,
) -> None:
    """Write `destination` whole, or not at all."""
    stored = {name: tensor for path in weights for name, tensor in read_index(path).items()}
    name = destination.stem.removesuffix(f"-{quantization}")
    with files.locked(destination.parent / "conversion", seconds=1):
        for leftover in destination.parent.glob(".*.part"):  # of a conversion that was killed
            leftover.unlink()
        with files.replacing(destination) as scratch:
            if quantization == "F16":
                _write(model, tokenizer, stored, name, scratch, transfer)
            else:
                from tui.native.quantize import quantize

                unquantized = scratch.with_suffix(".f16.part")
                try:
                    _write(model, tokenizer, stored, name, unquantized, transfer)
                    transfer.step(f"Quantizing to {quantization}", 0, 0)
                    quantize(unquantized, scratch, quantization, threads)
                finally:
                    unquantized.unlink(missing_ok=True)
            scratch.chmod(0o644)


def _write(
    model: Architecture,
    tokenizer: Tokenizer,
    stored: dict[str, StoredTensor],
    name: str,
    path: Path,
    transfer: Transfer,
) -> None:
    layout = list(_layout(model, not model.tie_word_embeddings))
    _check(layout, stored)
    factors = _rope_factors(model)
    writer = gguf.GGUFWriter(path, "llama")
    try:
        writer.add_name(name)
        _add_architecture(writer, model)
        _add_tokenizer(writer, tokenizer)
        for wanted in layout:
            dtype = np.dtype(wanted.dtype)
            size = math.prod(wanted.shape) * dtype.itemsize
            writer.add_tensor_info(f"{wanted.name}.weight", wanted.shape, dtype, size)
        if factors is not None:
            writer.add_tensor_info(
                "rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, 2 * parameter_count(model)
        for wanted in layout:
            transfer.step("Converting", done, total)
            values = stored[f"{wanted.source}.weight"].read(wanted.dtype)
            if wanted.rotary_heads:
                # Hugging Face rotates a head's two halves; llama.cpp rotates neighbours.
                halves = values.reshape(wanted.rotary_heads, 2, -1, wanted.shape[1])
                values = halves.swapaxes(1, 2).reshape(wanted.shape)
            writer.write_tensor_data(values)
            done += 2 * values.size
        if factors is not None:
            writer.write_tensor_data(factors)
    finally:
        writer.close()


def _check(layout: list[_Wanted], stored: dict[str, StoredTensor]) -> None:
    shapes = {f"{wanted.source}.weight": wanted.shape for wanted in layout}
    for name, shape in shapes.items():
        if name not in stored or stored[name].shape != shape:
            raise Unconvertible(f"its tensor {name} is missing or of another shape")
    for name in stored.keys() - shapes.keys() - {"lm_head.weight"}:
        if not name.endswith("inv_freq"):
            raise Unconvertible(f"it has a tensor that Llama lacks, {name}")


def _rope_factors(model: Architecture) -> NDArray[np.float32] | None:
    """Llama 3.1 slows its long waves by `factor`, keeps the short ones and blends between."""
    rope = model.rope
    if rope["rope_type"] != "llama3":
        return None
    frequencies = rope["rope_theta"] ** (-np.arange(0, model.head_size, 2) / model.head_size)
    turns = rope.get("original_max_position_embeddings", 8192) * frequencies / (2 * np.pi)
    kept = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)


def _add_architecture(writer: gguf.GGUFWriter, model: Architecture) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(model.max_position_embeddings)
    writer.add_embedding_length(model.hidden_size)
    writer.add_block_count(model.num_hidden_layers)
    writer.add_feed_forward_length(model.intermediate_size)
    writer.add_head_count(model.num_attention_heads)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(model.head_size)
    writer.add_value_length(model.head_size)
    writer.add_layer_norm_rms_eps(model.rms_norm_eps)
    writer.add_vocab_size(model.vocab_size)
    writer.add_rope_dimension_count(model.head_size)
    writer.add_rope_freq_base(model.rope["rope_theta"])
    if model.rope["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(model.rope["factor"])


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Tokenizer) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(tokenizer.splitter)
    writer.add_token_list(tokenizer.tokens)
    writer.add_token_types(tokenizer.types)
    writer.add_token_merges(tokenizer.merges)
    writer.add_add_bos_token(tokenizer.adds_bos)
    if tokenizer.bos is not None:
        writer.add_bos_token_id(tokenizer.bos)
    adders = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, token in zip(adders, tokenizer.ends, strict=False):
        add(token)
    if tokenizer.template:
        writer.add_chat_template(tokenizer.template)
