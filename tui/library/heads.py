"""Multi-token prediction (MTP) heads: which files hold one, and which targets each fits."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from tui.library import feature_heads
from tui.library.header import Header
from tui.library.info import HEAD_NAMES, QUANTIZATION, SHARD, HeadLayers, ModelInfo, MtpSignature

# The architectures for which the pinned llama.cpp has an MTP graph (it exports no such list).
# Others may have MTP layers too, but llama.cpp would build their normal graph over an empty KV
# cache.
_MTP_ARCHITECTURES = (
    *("qwen35", "qwen35moe", "qwen3next", "qwen4exp", "glm4moe", "glm-dsa", "glm5-next"),
    *("deepseek2", "deepseek32", "deepseek4", "deepseek41", "bailingmoe3", "cohere2moe"),
    *("hy_v3", "mellum", "mimo2", "nemotron_h_moe", "step35", "xing4_0"),
)
# Only these architectures may have several MTP layers. In any other, llama.cpp aborts.
_MULTI_LAYER_MTP = ("hy_v3", "mimo2", "step35")
_MAX_MTP_LAYERS = 64
_GEMMA, _ASSISTANT = "gemma4", "gemma4-assistant"


def read_mtp_signature(header: Header, family: str) -> MtpSignature | None:
    """What an MTP head and its target must share. None if the architecture has no MTP heads."""

    def number(key: str, layer: int = -1) -> int:
        value = header.metadata.get(f"{family}.{key}")
        if isinstance(value, list):
            value = value[layer] if -len(value) <= layer < len(value) else 0
        return value if isinstance(value, int) else 0

    width = number("embedding_length_out") or number("embedding_length")
    if family in _MTP_ARCHITECTURES:
        return MtpSignature(
            family, width, (number("block_count") - number("nextn_predict_layers"),)
        )
    if family not in (_GEMMA, _ASSISTANT):
        return None
    # Gemma's assistant reads the KV cache of the target's last two layers: one with sliding-window
    # attention, and one with full attention.
    heads = (number("attention.head_count_kv", layer) for layer in (-2, -1))
    sizes = (number("attention.key_length_swa"), number("attention.key_length"))
    return MtpSignature(_GEMMA, width, (*heads, *sizes))


def read_head_layers(header: Header, family: str) -> HeadLayers | None:
    """The file's MTP layers, if it has any that can run."""
    count = header.number(f"{family}.nextn_predict_layers")
    if family == _ASSISTANT and count:
        return HeadLayers(count, sum(tensor.size for tensor in header.tensors))
    blocks = header.number(f"{family}.block_count")
    max_layers = min(blocks, _MAX_MTP_LAYERS if family in _MULTI_LAYER_MTP else 1)
    if family not in _MTP_ARCHITECTURES or not 0 < count <= max_layers:
        return None
    prefixes = tuple(f"blk.{layer}." for layer in range(blocks - count, blocks))
    tensors = [tensor for tensor in header.tensors if tensor.name.startswith(prefixes)]
    if not any(".nextn." in tensor.name for tensor in tensors):
        return None  # the MTP tensors were dropped in conversion
    return HeadLayers(count, sum(tensor.size for tensor in tensors))


def hidden_states(target: ModelInfo) -> str:
    """Which tokens' hidden states an MTP head for this target needs: "all", "outputs" or "".

    The target outputs them whichever draft is in use. An MTP head may be switched on at any time,
    and outputting them changes the last layer's rounding, which must not depend on the draft.
    """
    if target.mtp_signature is None:
        return ""
    return "outputs" if target.mtp_signature.family == _GEMMA else "all"


def reads_target_cache(draft: ModelInfo) -> bool:
    """Such a head belongs on the device that has the target's last layers."""
    return draft.family == _ASSISTANT


def mismatch(target: ModelInfo, head: ModelInfo) -> str | None:
    """Why the MTP head doesn't fit the target, as a clause. None if it fits."""
    actual, wanted = target.mtp_signature, head.mtp_signature
    assert wanted
    if actual is None or actual.family != wanted.family:
        return f"it is for {wanted.family} models, and the target is of type {target.family}"
    if actual.width != wanted.width:
        return f"its hidden size is {wanted.width:,}, and the target's is {actual.width:,}"
    if actual.layout == wanted.layout:
        return None
    if wanted.family == _GEMMA:
        return "it expects a KV cache of a different shape from the target's"
    return f"it is for a model of {wanted.layout[0]} layers, and the target has {actual.layout[0]}"


def name_words(name: str) -> list[str]:
    """The words of a file name, without the quantization and the shard number."""
    return re.findall(r"[a-z0-9]+", QUANTIZATION.sub("", SHARD.sub("", name)).lower())


def named_after(model_file: str, heads: Sequence[str]) -> list[str]:
    """The head files named like the model file, ignoring the head's kind and the quantization."""

    def words(name: str) -> list[str]:
        return [word for word in name_words(PurePath(name).name) if word not in HEAD_NAMES]

    return [head for head in heads if words(head) == words(model_file)]


def files_beside(target: ModelInfo) -> list[Path]:
    """Possible head files next to the target, for a folder that the library doesn't scan."""
    folder = Path(target.path).parent
    mtp = [*folder.glob("mtp-*.gguf"), *folder.glob("MTP/*.gguf")] if target.mtp_signature else []
    return [*mtp, *filter(feature_heads.may_be_one, folder.glob("*.gguf"))]


def same_origin(target: ModelInfo, head: ModelInfo) -> bool:
    """Whether both come from one repository or, if that is unknown, from one folder."""
    if target.repo and head.repo:
        return target.repo == head.repo
    folder = PurePath(head.path).parent
    if folder.name.lower() == "mtp":
        folder = folder.parent
    return PurePath(target.path).parent == folder
