"""Converting a safetensors checkpoint to GGUF, one tensor at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from tui.base import files
from tui.hub import projector_conversion
from tui.hub.checkpoint import CheckpointConfig, Unconvertible
from tui.hub.safetensors import StoredTensor, read_indexes
from tui.hub.tokenizer import Tokenizer
from tui.hub.transfer import Transfer

BITS_PER_WEIGHT = {"Q8_0": 8.5, "Q4_K_M": 5.2, "Q4_0": 4.8, "F16": 16.0}


@dataclass(frozen=True)
class _TensorMapping:
    """A GGUF tensor, and where the checkpoint stores its values. Names omit ".weight"."""

    source: str
    name: str
    shape: tuple[int, ...]
    rope_heads: int = 0  # the number of attention heads, if RoPE is applied to the output
    # A fused source stacks `parts` tensors of this shape by rows. This one has the index `part`.
    part: int = 0
    parts: int = 1

    @property
    def source_shape(self) -> tuple[int, ...]:
        if self.parts == 1:
            return self.shape
        *experts, rows, columns = self.shape
        return (*experts, self.parts * rows, columns)

    @property
    def dtype(self) -> type[np.floating]:
        is_router = self.name.endswith("ffn_gate_inp")  # its rounding would change the experts
        return np.float32 if len(self.shape) == 1 or is_router else np.float16

    def read(self, stored: dict[str, StoredTensor]) -> NDArray[np.floating]:
        source = stored[f"{self.source}.weight"].read(self.dtype)
        stacked = source.reshape(*self.shape[:-2], self.parts, *self.shape[-2:])
        values: NDArray[np.floating] = np.moveaxis(stacked, len(self.shape[:-2]), 0)[self.part]
        if self.rope_heads:
            # For RoPE, transformers pairs dimension i of a head with i + head_size / 2, and
            # llama.cpp pairs adjacent dimensions. Reorder the rows to match.
            halves = values.reshape(self.rope_heads, 2, -1, self.shape[1])
            values = halves.swapaxes(1, 2).reshape(self.shape)
        return values


def _tensor_mappings(config: CheckpointConfig) -> Iterator[_TensorMapping]:
    hidden, mlp = config.hidden_size, config.intermediate_size
    heads, kv_heads, head_size = config.num_attention_heads, config.kv_heads, config.head_size
    dense = {"ffn_gate": (mlp, hidden), "ffn_up": (mlp, hidden), "ffn_down": (hidden, mlp)}
    experts = config.num_local_experts or 0
    mlp_shapes: dict[str, tuple[int, ...]] = {**dense, "ffn_gate_inp": (experts, hidden)}
    mlp_shapes |= {f"{name}_exps": (experts, *shape) for name, shape in dense.items()}
    per_layer = [
        _TensorMapping("input_layernorm", "attn_norm", (hidden,)),
        _TensorMapping("self_attn.q_proj", "attn_q", (heads * head_size, hidden), heads),
        _TensorMapping("self_attn.k_proj", "attn_k", (kv_heads * head_size, hidden), kv_heads),
        _TensorMapping("self_attn.v_proj", "attn_v", (kv_heads * head_size, hidden)),
        _TensorMapping("self_attn.o_proj", "attn_output", (hidden, heads * head_size)),
        _TensorMapping("post_attention_layernorm", "ffn_norm", (hidden,)),
        *(
            _TensorMapping(source, name, mlp_shapes[name], part=part, parts=len(names))
            for source, names in config.architecture.mlp_tensors.items()
            for part, name in enumerate(names)
        ),
    ]
    yield _TensorMapping("model.embed_tokens", "token_embd", (config.vocab_size, hidden))
    for layer in range(config.num_hidden_layers):
        for tensor in per_layer:
            source, name = f"model.layers.{layer}.{tensor.source}", f"blk.{layer}.{tensor.name}"
            yield replace(tensor, source=source, name=name)
    yield _TensorMapping("model.norm", "output_norm", (hidden,))
    if not config.tie_word_embeddings:
        yield _TensorMapping("lm_head", "output", (config.vocab_size, hidden))


def parameter_count(config: CheckpointConfig) -> int:
    return sum(math.prod(tensor.shape) for tensor in _tensor_mappings(config))


def convert(
    write: Callable[[str, Path, Transfer], None],
    destination: Path,
    quantization: str,
    threads: int,
    transfer: Transfer,
) -> None:
    """`write` makes an F16 file for a model of some name. If anything fails, no file is left."""
    name = destination.stem.removesuffix(f"-{quantization}")
    with files.locked(destination.parent / "conversion", seconds=1):
        for leftover in destination.parent.glob(".*.part"):  # left by a killed conversion
            leftover.unlink()
        with files.replacing(destination) as scratch:
            if quantization == "F16":
                write(name, scratch, transfer)
            else:
                from tui.native.quantize import quantize

                unquantized = scratch.with_suffix(".f16.part")
                try:
                    write(name, unquantized, transfer)
                    transfer.step(f"Quantizing to {quantization}", 0, 0)
                    quantize(unquantized, scratch, quantization, threads)
                finally:
                    unquantized.unlink(missing_ok=True)
            scratch.chmod(0o644)


def write_f16(
    config: CheckpointConfig,
    tokenizer: Tokenizer,
    weights: list[Path],
    name: str,
    path: Path,
    transfer: Transfer,
) -> None:
    stored = {
        key.replace("model.text_model.", "model."): tensor
        for key, tensor in read_indexes(weights).items()
        if not (config.has_vision and key.startswith(projector_conversion.PREFIXES))
    }
    mappings = list(_tensor_mappings(config))
    _check_tensors(mappings, stored)
    factors = _rope_factors(config)
    writer = gguf.GGUFWriter(path, config.architecture.gguf_name)
    try:
        writer.add_name(name)
        _add_hyperparameters(writer, config)
        _add_tokenizer(writer, tokenizer)
        for tensor in mappings:
            dtype = np.dtype(tensor.dtype)
            size = math.prod(tensor.shape) * dtype.itemsize
            writer.add_tensor_info(f"{tensor.name}.weight", tensor.shape, dtype, size)
        if factors is not None:
            writer.add_tensor_info(
                "rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, 2 * parameter_count(config)
        for tensor in mappings:
            transfer.step("Converting", done, total)
            values = tensor.read(stored)
            writer.write_tensor_data(values)
            done += 2 * values.size
        if factors is not None:
            writer.write_tensor_data(factors)
    finally:
        writer.close()


def _check_tensors(mappings: list[_TensorMapping], stored: dict[str, StoredTensor]) -> None:
    shapes = {f"{tensor.source}.weight": tensor.source_shape for tensor in mappings}
    for name, shape in shapes.items():
        if name not in stored or stored[name].shape != shape:
            raise Unconvertible(f"its tensor {name} is missing or of another shape")
    for name in stored.keys() - shapes.keys() - {"lm_head.weight"}:
        if not name.endswith("inv_freq"):
            raise Unconvertible(f"it has an unexpected tensor, {name}")


def _rope_factors(config: CheckpointConfig) -> NDArray[np.float32] | None:
    """The divisor of each RoPE frequency under Llama 3.1's scaling, or None without that scaling.

    Low frequencies are divided by `factor`, high ones are unchanged, and the rest are interpolated.
    """
    rope = config.rope
    if rope["rope_type"] != "llama3":
        return None
    frequencies = rope["rope_theta"] ** (-np.arange(0, config.head_size, 2) / config.head_size)
    rotations = rope.get("original_max_position_embeddings", 8192) * frequencies / (2 * np.pi)
    unscaled_share = np.interp(
        rotations, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1)
    )
    return np.asarray(1 / (unscaled_share + (1 - unscaled_share) / rope["factor"]), np.float32)


def _add_hyperparameters(writer: gguf.GGUFWriter, config: CheckpointConfig) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    if config.num_local_experts and config.num_experts_per_tok:
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope["rope_theta"])
    if config.rope["rope_type"] == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope["factor"])
    for config_key, gguf_key in config.architecture.scales.items():
        writer.add_float32(f"{writer.arch}.{gguf_key}", getattr(config, config_key))


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Tokenizer) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(tokenizer.pre_tokenizer)
    writer.add_token_list(tokenizer.tokens)
    writer.add_token_types(tokenizer.types)
    writer.add_token_merges(tokenizer.merges)
    writer.add_add_bos_token(tokenizer.adds_bos)
    if tokenizer.bos is not None:
        writer.add_bos_token_id(tokenizer.bos)
    adders = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, token in zip(adders, tokenizer.eos_ids, strict=False):
        add(token)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)
