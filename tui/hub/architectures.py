"""The checkpoint architectures that can be converted, and how each differs from Llama."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# The tensors of a layer's MLP: each checkpoint name, with the GGUF tensors that it holds.
# A fused checkpoint tensor holds several, stacked by rows in the order given.
MlpTensors = Mapping[str, tuple[str, ...]]

_SEPARATE_MLP: MlpTensors = {
    "mlp.gate_proj": ("ffn_gate",),
    "mlp.up_proj": ("ffn_up",),
    "mlp.down_proj": ("ffn_down",),
}
_FUSED_MLP: MlpTensors = {
    "shared_mlp.input_linear": ("ffn_gate", "ffn_up"),
    "shared_mlp.output_linear": ("ffn_down",),
}
_EXPERTS: MlpTensors = {
    "block_sparse_moe.router.layer": ("ffn_gate_inp",),
    "block_sparse_moe.input_linear": ("ffn_gate_exps", "ffn_up_exps"),
    "block_sparse_moe.output_linear": ("ffn_down_exps",),
}
_GRANITE_SCALES = {
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
}


@dataclass(frozen=True)
class Architecture:
    class_name: str  # `architectures` in config.json
    model_type: str  # `model_type` in config.json
    gguf_name: str  # `general.architecture` in the GGUF
    rope_types: tuple[str, ...] = ("default", "linear")
    # llama.cpp skips RoPE in every layer whose number, counted from 1, is a multiple of this.
    # No GGUF key can change that layout.
    nope_interval: int | None = None
    mlp_tensors: MlpTensors = field(default_factory=lambda: _SEPARATE_MLP)
    mlp_size_key: str = "intermediate_size"
    # Constant factors in the forward pass, as config.json key and GGUF key. Each defaults to 1.
    scales: Mapping[str, str] = field(default_factory=dict)
    # What transformers assumes for a key that config.json omits, where that differs from Llama.
    defaults: Mapping[str, object] = field(default_factory=dict)

    @property
    def has_experts(self) -> bool:
        return self.mlp_tensors is _EXPERTS


# Models that see: a language model under `text_config`, and a vision encoder.
VISION_CLASSES = ("Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration")

ARCHITECTURES = (
    Architecture("LlamaForCausalLM", "llama", "llama", rope_types=("default", "linear", "llama3")),
    Architecture(
        "SmolLM3ForCausalLM",
        "smollm3",
        "smollm3",
        nope_interval=4,
        defaults={
            "max_position_embeddings": 32768,
            "no_rope_layer_interval": 4,
            "rope_theta": 2e6,
            "tie_word_embeddings": True,
        },
    ),
    Architecture("GraniteForCausalLM", "granite", "granite", scales=_GRANITE_SCALES),
    Architecture(
        "GraniteMoeForCausalLM",
        "granitemoe",
        "granitemoe",
        mlp_tensors=_EXPERTS,
        scales=_GRANITE_SCALES,
        defaults={"num_local_experts": 8},
    ),
    # Granite 4 uses this class for its dense, attention-only models too. Only those are converted.
    Architecture(
        "GraniteMoeHybridForCausalLM",
        "granitemoehybrid",
        "granite",
        mlp_tensors=_FUSED_MLP,
        mlp_size_key="shared_intermediate_size",
        scales=_GRANITE_SCALES,
        defaults={
            "layer_types": ["mamba"],
            "num_local_experts": 8,
            "position_embedding_type": "nope",
            "shared_intermediate_size": 1024,
        },
    ),
)
