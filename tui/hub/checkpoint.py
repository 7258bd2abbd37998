"""Reading a Hugging Face checkpoint's config, and refusing a model that can't be converted."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from tui.base import files
from tui.base.errors import DeckError
from tui.hub.architectures import ARCHITECTURES, VISION_CLASSES, Architecture

SMALL_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
)
_MAX_JSON_BYTES = 128 << 20
_Count = Annotated[int, msgspec.Meta(gt=0, le=1 << 24)]
_Scale = Annotated[float, msgspec.Meta(gt=0, le=1 << 24)]

# Keys of config.json that change the forward pass, each with the only value that is supported.
_FIXED_SETTINGS = {
    "attention_bias": False,
    "mlp_bias": False,
    "hidden_act": "silu",
    "normalization_function": "rmsnorm",
    "partial_rotary_factor": 1,
    "position_embedding_type": "rope",
    "rope_interleaved": False,
    "sliding_window": None,
}
_ATTENTION_LAYER_TYPES = ("attention", "full_attention")
_LAYER_TYPE_NAMES = {
    "mamba": "Mamba",
    "linear_attention": "Mamba",
    "sliding_attention": "sliding-window",
}
_REQUIRED_ROPE_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}


class Unconvertible(DeckError):
    """The message gives the cause, as a clause that follows "can't be converted here:"."""


class CheckpointConfig(msgspec.Struct):
    """The keys of config.json that conversion uses, with transformers' defaults for Llama."""

    model_type: str
    hidden_size: _Count
    intermediate_size: _Count
    num_hidden_layers: Annotated[int, msgspec.Meta(gt=0, le=512)]
    num_attention_heads: _Count
    vocab_size: _Count
    max_position_embeddings: _Count = 2048
    num_key_value_heads: _Count | None = None
    head_dim: _Count | None = None
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None
    tie_word_embeddings: bool = False
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    layer_types: list[str] | None = None
    num_local_experts: int | None = None
    num_experts_per_tok: int | None = 2
    no_rope_layers: list[int] | None = None  # despite the name, 1 marks a layer that uses RoPE
    no_rope_layer_interval: _Count | None = None
    attention_multiplier: _Scale = 1.0
    embedding_multiplier: _Scale = 1.0
    residual_multiplier: _Scale = 1.0
    logits_scaling: _Scale = 1.0
    has_vision: bool = False  # not a key of the file

    @property
    def architecture(self) -> Architecture:
        return next(known for known in ARCHITECTURES if known.model_type == self.model_type)

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rope(self) -> dict[str, Any]:
        given = self.rope_parameters or self.rope_scaling or {}
        return {"rope_theta": self.rope_theta, "rope_type": given.get("type", "default"), **given}


def read_config(path: Path) -> CheckpointConfig:
    raw = files.read_json(path, _MAX_JSON_BYTES)
    if not isinstance(raw, dict):
        raise Unconvertible("its config.json is not an object")
    is_quantized = raw.get("quantization_config")
    has_vision = raw.get("architectures") in [[name] for name in VISION_CLASSES]
    if has_vision and isinstance(raw.get("text_config"), dict):
        tied = raw.get("tie_word_embeddings", False)
        raw = {"num_attention_heads": 32, **raw["text_config"], "tie_word_embeddings": tied}
        raw["architectures"] = None
    raw["has_vision"] = has_vision
    architecture = _find_architecture(raw)
    if is_quantized:
        raise Unconvertible("its weights are already quantized")
    raw |= {key: value for key, value in architecture.defaults.items() if raw.get(key) is None}
    raw["model_type"] = architecture.model_type
    raw["intermediate_size"] = raw.get(architecture.mlp_size_key)
    try:
        config = msgspec.convert(raw, CheckpointConfig)
    except msgspec.ValidationError as error:
        raise Unconvertible(f"its config.json is wrong ({error})") from None
    _check_layers(config)
    for key, supported in _FIXED_SETTINGS.items():
        value = config.rope.get(key, raw.get(key))  # transformers 5 nests the keys about RoPE
        if value not in (supported, None):
            raise Unconvertible(f"it sets {key} to {value}")
    _check_rope_scaling(config)
    _check_nope_layers(config)
    if config.head_size % 2 or config.num_attention_heads % config.kv_heads:
        raise Unconvertible("its attention heads don't divide evenly")
    return config


def _find_architecture(raw: dict[str, Any]) -> Architecture:
    declared = raw.get("architectures") or raw.get("model_type")
    for known in ARCHITECTURES:
        if declared in ([known.class_name], known.model_type):
            return known
    name = declared[0] if isinstance(declared, list) else declared
    supported = ", ".join([*(known.class_name for known in ARCHITECTURES), *VISION_CLASSES])
    raise Unconvertible(f"its architecture is {name}, not one of {supported}")


def _check_layers(config: CheckpointConfig) -> None:
    for kind in config.layer_types or ():
        if kind not in _ATTENTION_LAYER_TYPES:
            raise Unconvertible(f"it has {_LAYER_TYPE_NAMES.get(kind, kind)} layers")
    used, experts = config.num_experts_per_tok, config.num_local_experts or 0
    if experts and not config.architecture.has_experts:
        raise Unconvertible(f"it is a mixture of {experts} experts")
    if config.architecture.has_experts and not 0 < (used or 0) <= experts:
        raise Unconvertible(f"it uses {used} of {experts} experts")


def _check_rope_scaling(config: CheckpointConfig) -> None:
    rope, kind = config.rope, config.rope["rope_type"]
    if kind not in config.architecture.rope_types:
        raise Unconvertible(f"its RoPE scaling ({kind}) isn't supported")
    for key in ("rope_theta", *_REQUIRED_ROPE_KEYS[kind]):
        if not (isinstance(rope.get(key), int | float) and rope[key] > 0):
            raise Unconvertible(f"its RoPE parameter {key} is not a positive number")


def _check_nope_layers(config: CheckpointConfig) -> None:
    """The layers without RoPE (NoPE layers) must be those in which llama.cpp skips it."""
    interval = config.architecture.nope_interval
    if interval is None:
        return

    def uses_rope(every: int) -> list[bool]:
        return [(layer + 1) % every != 0 for layer in range(config.num_hidden_layers)]

    listed = [bool(flag) for flag in config.no_rope_layers or ()][: config.num_hidden_layers]
    if (listed or uses_rope(config.no_rope_layer_interval or interval)) != uses_rope(interval):
        raise Unconvertible(
            f"its NoPE layers are not the last of every {interval}, which llama.cpp requires"
        )


def optional_json(path: Path) -> Any:
    return files.read_json(path, _MAX_JSON_BYTES) if files.exists(path) else {}


def weight_files(folder: Path, available: list[str]) -> list[str]:
    index = folder / "model.safetensors.index.json"
    names = ["model.safetensors"]
    if files.exists(index):
        try:
            names = sorted(set(optional_json(index)["weight_map"].values()))
        except (KeyError, TypeError, AttributeError):
            raise Unconvertible("its index of weight files is damaged") from None
    if not names or not all(name in available for name in names):
        raise Unconvertible("its safetensors weights are missing")
    return names
