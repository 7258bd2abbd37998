"""The shapes and weight types of popular models, as their usual 4-bit GGUF files have them."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gguf import GGMLQuantizationType as Type
from gguf import LlamaFileType

from tui.selftest.tiny import Facts


class Weight(NamedTuple):
    shape: tuple[int, ...]
    type: Type = Type.F32


Layer = dict[str, Weight]  # by the short names that `tiny.tensor_name` completes


@dataclass(frozen=True)
class Design:
    family: str
    facts: Facts
    layers: list[Layer]  # an MTP head is the last
    output: Weight
    vocabulary: str  # these two name files in llama.cpp's source
    template: str
    file_type: LlamaFileType = LlamaFileType.MOSTLY_Q4_K_M
    rope_factors: int = 0

    @property
    def has_head(self) -> bool:
        return "nextn_predict_layers" in self.facts


def _gets_more_bits(index: int, count: int) -> bool:
    """Q4_K_M's rule: the first and the last eighth of the layers, and every third between."""
    eighth = count // 8
    return not eighth <= index < 7 * count // 8 or (index - eighth) % 3 == 2


def _vectors(size: int, names: str) -> Layer:
    return dict.fromkeys(names.split(), Weight((size,)))


def _q4(*shape: int, more_bits: bool = False) -> Weight:
    if shape[-1] % 256:  # no K-quant fits such rows
        return Weight(shape, Type.Q8_0 if more_bits else Type.Q5_0)
    return Weight(shape, Type.Q6_K if more_bits else Type.Q4_K)


def _feed_forward(shape: tuple[int, ...], more_bits: bool, ending: str = "") -> Layer:
    *experts, hidden, width = shape
    down = _q4(*experts, width, hidden, more_bits=more_bits)
    return {
        f"ffn_gate{ending}": _q4(*shape),
        f"ffn_up{ending}": _q4(*shape),
        f"ffn_down{ending}": down,
    }


def _attention(width: int, head: int, kv_heads: int, more_bits: bool) -> Layer:
    """With 16 heads."""
    return _vectors(head, "attn_q_norm attn_k_norm") | {
        "attn_q": _q4(16 * head, width),
        "attn_k": _q4(kv_heads * head, width),
        "attn_v": _q4(kv_heads * head, width, more_bits=more_bits),
        "attn_output": _q4(width, 16 * head),
    }


def _heads(count: int, kv_count: int | list[int], size: int) -> Facts:
    facts = {
        "head_count": count,
        "head_count_kv": kv_count,
        "key_length": size,
        "value_length": size,
    }
    return {f"attention.{key}": value for key, value in facts.items()}


def _experts(count: int, used: int, hidden: int) -> Facts:
    return {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": hidden}


def _qwen(width: int, kv_heads: int, hidden: int, experts: int, count: int) -> Design:
    def layer(index: int) -> Layer:
        more_bits = _gets_more_bits(index, count)
        found = _vectors(width, "attn_norm post_attention_norm")
        if index % 4 == 3 or index == count:
            found |= _attention(width, 256, kv_heads, more_bits)
            found["attn_q"] = _q4(2 * 16 * 256, width)  # each query comes with a gate
        else:
            found |= _vectors(32, "ssm_dt.bias ssm_a.") | _vectors(128, "ssm_norm")
            found |= dict.fromkeys(("ssm_alpha", "ssm_beta"), _q4(32, width))
            found["attn_qkv"] = _q4(8192, width, more_bits=more_bits)
            found["ssm_conv1d"] = Weight((8192, 4))
            found |= {"attn_gate": _q4(4096, width), "ssm_out": _q4(width, 4096)}
        if index == count:
            found |= _vectors(width, "nextn.enorm nextn.hnorm nextn.shared_head_norm")
            found["nextn.eh_proj"] = Weight((width, 2 * width), Type.Q8_0)
        if experts:
            found |= _feed_forward((experts, hidden, width), more_bits, "_exps")
            found |= _vectors(width, "ffn_gate_inp_shexp")
            found["ffn_gate_inp"] = Weight((experts, width))
        return found | _feed_forward((hidden, width), more_bits, "_shexp" if experts else "")

    ssm = {"conv_kernel": 4, "state_size": 128, "group_count": 16, "time_step_rank": 32}
    facts = _heads(16, kv_heads, 256) | {f"ssm.{key}": value for key, value in ssm.items()}
    facts |= {"ssm.inner_size": 4096, "full_attention_interval": 4, "nextn_predict_layers": 1}
    facts |= {"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
    facts["rope.freq_base"] = 1e7
    if experts:
        facts |= _experts(experts, 8, hidden) | {"expert_shared_feed_forward_length": hidden}
    else:
        facts["feed_forward_length"] = hidden
    family, output = "qwen35moe" if experts else "qwen35", Weight((248_320, width), Type.Q6_K)
    return Design(family, facts, [*map(layer, range(count + 1))], output, "qwen35", "Qwen3.5-4B")


def _gemma(count: int) -> Design:
    width, slides = 2816, [index % 6 < 5 for index in range(count)]

    def layer(index: int) -> Layer:
        more_bits = _gets_more_bits(index, count)
        found = _attention(width, *((256, 8) if slides[index] else (512, 2)), more_bits)
        if not slides[index]:
            del found["attn_v"]  # its keys are also its values
        found |= _vectors(width, "attn_norm post_attention_norm ffn_norm ffn_gate_inp.scale.")
        found |= _vectors(width, "pre_ffw_norm_2 post_ffw_norm post_ffw_norm_1 post_ffw_norm_2")
        found |= _vectors(1, "layer_output_scale") | _vectors(128, "ffn_down_exps.scale.")
        found["ffn_gate_inp"] = Weight((128, width))
        found["ffn_gate_up_exps"] = _q4(128, 2 * 704, width)
        found["ffn_down_exps"] = _q4(128, width, 704, more_bits=more_bits)
        return found | _feed_forward((2112, width), more_bits)

    facts = _heads(16, [8 if sliding else 2 for sliding in slides], 512) | _experts(128, 8, 704)
    facts |= {"attention.key_length_swa": 256, "attention.value_length_swa": 256}
    facts |= {"attention.sliding_window": 1024, "attention.sliding_window_pattern": slides}
    facts |= {"attention.shared_kv_layers": 0, "embedding_length_per_layer_input": 0}
    facts |= {"rope.dimension_count": 512, "rope.dimension_count_swa": 256}
    facts |= {"rope.freq_base": 1e6, "rope.freq_base_swa": 1e4}
    facts |= {"feed_forward_length": 2112, "final_logit_softcapping": 30.0}
    layers, output = [*map(layer, range(count))], Weight((262_144, width), Type.Q6_K)
    template = "google-gemma-4-31B-it"
    return Design("gemma4", facts, layers, output, "gemma-4", template, rope_factors=256)


def _gpt_oss(count: int) -> Design:
    width = 2880
    layer = {
        "attn_q": Weight((4096, width), Type.Q8_0),
        **dict.fromkeys(("attn_k", "attn_v"), Weight((512, width), Type.Q8_0)),
        "attn_output": Weight((width, 4096), Type.Q8_0),
        "ffn_gate_inp": Weight((32, width)),
    }
    for part in ("gate", "up", "down"):
        layer[f"ffn_{part}_exps"] = Weight((32, width, width), Type.MXFP4)
    layer |= {f"{name}.bias": Weight(weight.shape[:-1]) for name, weight in layer.items()}
    layer |= _vectors(width, "attn_norm post_attention_norm") | _vectors(64, "attn_sinks")
    facts = _heads(64, 8, 64) | _experts(32, 4, width) | {"feed_forward_length": width}
    facts |= {"attention.sliding_window": 128, "rope.freq_base": 150_000.0}
    output, file_type = Weight((201_088, width), Type.Q8_0), LlamaFileType.MOSTLY_MXFP4_MOE
    # llama.cpp's source has no vocabulary of gpt-oss.
    return Design("gpt-oss", facts, [layer] * count, output, "qwen2", "Qwen-Qwen3-0.6B", file_type)


# For each: its design for a number of layers, and the number that is used unless another is given.
# The real ones have 32, 40, 30 and 24. These let three engines hold one each in 24 GB.
STANDINS: dict[str, tuple[Callable[[int], Design], int]] = {
    "qwen3.5-4b": (functools.partial(_qwen, 2560, 4, 9216, 0), 32),
    "qwen3.5-35b-a3b": (functools.partial(_qwen, 2048, 2, 512, 256), 12),
    "gemma4-26b-a4b": (_gemma, 12),
    "gpt-oss-20b": (_gpt_oss, 8),
}
