"""Converting the vision encoder of an Idefics3 checkpoint, such as SmolVLM, to a projector."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import gguf
import msgspec
import numpy as np

from tui.base import files
from tui.hub.checkpoint import Unconvertible, optional_json
from tui.hub.safetensors import StoredTensor
from tui.hub.transfer import Transfer

PREPROCESSOR = "preprocessor_config.json"
PREFIXES = ("model.vision_model.", "model.connector.")

_Count = Annotated[int, msgspec.Meta(gt=0, le=1 << 16)]
_Colour = tuple[float, float, float]
_LAYER_TENSORS = {
    "layer_norm1": "ln1",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.out_proj": "attn_out",
    "layer_norm2": "ln2",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
}


class _Encoder(msgspec.Struct):
    """`vision_config`, with transformers' defaults."""

    hidden_size: _Count = 1152
    intermediate_size: _Count = 3072
    num_hidden_layers: _Count = 12
    num_attention_heads: _Count = 16
    image_size: _Count = 224
    patch_size: _Count = 32
    layer_norm_eps: float = 1e-6


class _LongestEdge(msgspec.Struct):
    longest_edge: _Count


class VisionConfig(msgspec.Struct):
    """The keys of config.json and of preprocessor_config.json that conversion uses."""

    vision_config: _Encoder
    image_mean: _Colour
    image_std: _Colour
    size: _LongestEdge
    scale_factor: _Count = 2


def read_config(folder: Path) -> VisionConfig:
    try:
        keys = optional_json(folder / "config.json") | optional_json(folder / PREPROCESSOR)
        return msgspec.convert(keys, VisionConfig)
    except (msgspec.ValidationError, TypeError) as error:
        raise Unconvertible(f"its vision encoder's settings are wrong ({error})") from None


def tensor_names(layers: int) -> Iterator[tuple[str, str]]:
    """Each tensor's name in the checkpoint, and in the GGUF."""
    encoder, connector = PREFIXES
    with_bias = {"embeddings.patch_embedding": "v.patch_embd", "post_layernorm": "v.post_ln"}
    for layer in range(layers):
        for source, name in _LAYER_TENSORS.items():
            with_bias[f"encoder.layers.{layer}.{source}"] = f"v.blk.{layer}.{name}"
    for source, name in with_bias.items():
        yield from ((f"{encoder}{source}.{kind}", f"{name}.{kind}") for kind in ("weight", "bias"))
    yield f"{encoder}embeddings.position_embedding.weight", "v.position_embd.weight"
    yield f"{connector}modality_projection.proj.weight", "mm.model.fc.weight"


def convert(
    config: VisionConfig, stored: dict[str, StoredTensor], destination: Path, transfer: Transfer
) -> None:
    """The matrices become F16. `destination` is written atomically."""
    names = dict(tensor_names(config.vision_config.num_hidden_layers))
    if odd := names.keys() ^ {name for name in stored if name.startswith(PREFIXES)}:
        raise Unconvertible(f"its vision encoder's tensor {min(odd)} is missing or unexpected")
    with files.replacing(destination, 0o644) as scratch:
        writer = gguf.GGUFWriter(scratch, "clip")
        try:
            for source, name in names.items():
                transfer.step("Converting the projector", 0, 0)
                is_matrix = len(stored[source].shape) == 2 and "embd" not in name
                writer.add_tensor(
                    name, stored[source].read(np.float16 if is_matrix else np.float32)
                )
            _add_metadata(writer, config, model_width=stored[source].shape[0])
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        finally:
            writer.close()


def _add_metadata(writer: gguf.GGUFWriter, config: VisionConfig, model_width: int) -> None:
    encoder = config.vision_config
    writer.add_type("mmproj")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_string("clip.projector_type", "idefics3")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    counts = {
        "projection_dim": model_width,
        "image_size": encoder.image_size,
        "patch_size": encoder.patch_size,
        "embedding_length": encoder.hidden_size,
        "feed_forward_length": encoder.intermediate_size,
        "block_count": encoder.num_hidden_layers,
        "attention.head_count": encoder.num_attention_heads,
        "projector.scale_factor": config.scale_factor,
        "preproc_image_size": config.size.longest_edge,
    }
    for key, count in counts.items():
        writer.add_uint32(f"clip.vision.{key}", count)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", encoder.layer_norm_eps)
    writer.add_array("clip.vision.image_mean", list(config.image_mean))
    writer.add_array("clip.vision.image_std", list(config.image_std))
