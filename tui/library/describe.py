"""Building a library entry from a GGUF file."""

import contextlib
import re
from collections import Counter
from pathlib import Path, PurePath
from typing import TypeVar

from msgspec.structs import replace

from tui.base import files
from tui.library import defaults, feature_heads, measure_memory
from tui.library.header import BadFile, Header, Tensor, read_header, sample_weights
from tui.library.heads import read_head_layers, read_mtp_signature
from tui.library.info import (
    EXPERTS,
    QUANTIZATION,
    SHARD,
    HeadLayers,
    ImageEncoder,
    ModelInfo,
    Shape,
    Vocabulary,
)

_AnyPath = TypeVar("_AnyPath", bound=PurePath)
_MAX_LAYERS = 4096
_LAYER = re.compile(r"blk\.(\d{1,4})\.(.*)")
_DRAFT_HEADS = re.compile(r"eagle|dflash|medusa|[-_]assistant$|mtp")
_EMBEDDERS = re.compile(r"bert|embed(ding\d?)?$|t5encoder")
_RANK_POOLING = 4
_PROBLEM_BY_KIND = {
    "projector": "is a vision projector, which lets the model that it belongs to see images",
    "adapter": "is an adapter (LoRA), which only works on top of its base model",
    "vocabulary": "is a vocabulary only, with no weights",
    "draft-head": "is a draft head of a kind that draftdeck can't run, such as Medusa",
    "embedding": "is an embedding model, which produces vectors and can't generate text",
    "reranker": "is a reranker, which scores documents and can't generate text",
    "other": "is not a language model: it has no tokenizer or no layers",
}
# In these, `projection_dim` isn't the model's width.
_LEGACY_PROJECTORS = ("", "mlp", "ldp", "ldpv2", "resampler", "adapter")
# As in libmtmd's `mtmd_decode_use_non_causal`, which can only be asked once the model has loaded.
_BIDIRECTIONAL_PROJECTORS = ("gemma3", "gemma4v", "gemma4uv", "sensenova_u1", "deepseek4v")
_MOST_PADDING = 4096
_LAZY_BYTES = 4 << 30
ONLY_OLLAMA = "is in a layout that only Ollama can load"
# Vision, audio and MTP tensors, which Ollama bundles and llama.cpp keeps in separate files.
_OLLAMA_TENSOR_PREFIXES = ("v.", "mm.", "a.", "mtp.")
_OLLAMA_ARCHITECTURES = (
    *("gptoss", "qwen25vl", "olmo3", "glm4moelite", "glmocr", "deepseekocr", "nemotron_h_omni"),
)


def shard_paths(path: _AnyPath) -> list[_AnyPath]:
    """Every file of the model that `path` is part of, first shard first."""
    found = SHARD.search(path.name)
    if not found or not 0 < int(found[1]) <= int(found[2]):
        return [path]
    names = (SHARD.sub(f"-{n:05d}-of-{found[2]}", path.name) for n in range(1, int(found[2]) + 1))
    return [path.with_name(name) for name in names]


def model_name(path: PurePath) -> str:
    return re.sub(r"(?i)\.gguf$", "", SHARD.sub("", path.name)) or path.name


def describe(path: Path) -> ModelInfo:
    """Never raises: the entry of an unusable file has the reason in `problem`."""
    paths = shard_paths(path)
    name = model_name(path)
    size = modified = 0
    try:
        for shard in paths:
            if len(paths) > 1 and not files.exists(shard):
                raise BadFile(f"is missing a shard: {shard.name}")
            try:
                status = shard.stat()
            except FileNotFoundError:
                raise BadFile("is unreadable: it is a broken symbolic link") from None
            except OSError:
                continue  # `read_header` below reports the cause
            size, modified = size + status.st_size, max(modified, status.st_mtime_ns)
        header, sample = _read_shards(paths)
    except BadFile as error:
        return ModelInfo(name=name, path=str(path), problem=str(error), size_bytes=size)
    family = header.text("general.architecture")[:64]
    kind = kind_of(header)
    total = sum(tensor.elements for tensor in header.tensors)
    problem = _PROBLEM_BY_KIND.get(kind)
    if header.text("general.type") == "imatrix":
        problem = "is an importance matrix, which is only used to quantize its model"
    info = ModelInfo(
        name=name,
        path=str(paths[0]),
        kind=kind,
        problem=problem,
        family=family,
        quantization=_quantization(header, name),
        size_bytes=size,
        parameters=total,
        active_parameters=total - _inactive_parameters(header, family),
        context=header.number(f"{family}.context_length"),
        shards=len(paths),
        modified=modified,
        sample=sample,
        vocabulary=Vocabulary(
            header.text("tokenizer.ggml.model")[:64],
            header.vocabulary_size,
            tuple(header.vocabulary_blocks),
        ),
        shape=_shape(header, family),
        mtp_signature=read_mtp_signature(header, family),
        head=read_head_layers(header, family),
        layer_inputs=feature_heads.read_layer_inputs(header, family),
        embedding_width=header.number(f"{family}.embedding_length"),
        encoder=_image_encoder(header) if kind == "projector" else None,
        defaults=defaults.from_gguf(header.metadata),
    )
    if kind == "draft-head" and family in feature_heads.ARCHITECTURES:
        info = _with_feature_head(info, header)
    if info.is_head:
        label = f"{info.head_article} {info.head_label}"
        info = replace(info, problem=f"is {label}, which only works as the draft of its own model")
    return _with_dry_run(info, header)


def _image_encoder(header: Header) -> ImageEncoder | None:
    """None for a projector of audio only."""
    if not header.metadata.get("clip.has_vision_encoder"):
        return None
    kind = header.text("clip.vision.projector_type") or header.text("clip.projector_type")
    width = 0 if kind in _LEGACY_PROJECTORS else header.number("clip.vision.projection_dim")
    return ImageEncoder(width, kind in _BIDIRECTIONAL_PROJECTORS)


def _with_feature_head(info: ModelInfo, header: Header) -> ModelInfo:
    try:
        feature_head = feature_heads.read_feature_head(header, info.family)
        if info.shards == 1:
            feature_heads.check_token_map(Path(info.path), header)
    except BadFile as error:
        return replace(info, problem=str(error))
    layers = HeadLayers(len(info.shape.layer_bytes), info.size_bytes)
    return replace(info, head=layers, feature_head=feature_head)


def _with_dry_run(info: ModelInfo, header: Header) -> ModelInfo:
    """Add the result of a llama.cpp dry run: the memory requirements, or why loading fails."""
    if info.usable or info.feature_head:
        try:
            info = replace(info, context_memory=measure_memory.measure(info))
        except measure_memory.LoadRejected as refusal:
            problem = _rejection_reason(info, header, str(refusal))
            return replace(info, problem=problem, head=None, feature_head=None)
    if info.head and not info.feature_head:
        # An MTP head that shares its target's KV cache can't be dry-run alone.
        with contextlib.suppress(measure_memory.LoadRejected):
            mtp_memory = measure_memory.measure(info, as_head=True)
            return replace(info, **{"context_memory" if info.is_head else "mtp_memory": mtp_memory})
    return info


def _holds_further_shard(path: Path, header: Header) -> bool:
    """Whether another GGUF file begins where this one's weights end, as after `cat`."""
    end = header.weights_start + max((t.offset + t.size for t in header.tensors), default=0)
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(end)
        return b"GGUF" in file.read(_MOST_PADDING)
    return False


def _read_shards(paths: list[Path]) -> tuple[Header, str]:
    """The merged header of all shards, and a digest of sampled weights."""
    header = read_header(paths[0])
    sample = sample_weights(paths[0], header)
    if (count := header.number("split.count", 1)) > len(paths):
        if _holds_further_shard(paths[0], header):
            raise BadFile(
                f"is {count} shards joined into one file, which llama.cpp can't read: keep the "
                "shards apart in one folder, or merge them with llama-gguf-split --merge"
            )
        raise BadFile(
            f"is missing a shard: it is one of {count} files, which must be in one folder "
            "and keep their -00001-of-0000N names"
        )
    for path in paths[1:]:
        try:
            shard = read_header(path)
            header.tensors += shard.tensors
            sample += sample_weights(path, shard)
        except BadFile as error:
            raise BadFile(f"has a bad shard: {path.name} {error}") from None
    return header, sample


def _rejection_reason(info: ModelInfo, header: Header, reason: str) -> str:
    bundled = any(tensor.name.startswith(_OLLAMA_TENSOR_PREFIXES) for tensor in header.tensors)
    if info.family in _OLLAMA_ARCHITECTURES or (bundled and "number of tensors" in reason):
        return ONLY_OLLAMA
    if "unknown model architecture" in reason:
        family = info.family or "unnamed"
        return f"is of an unknown architecture ({family}). It may need a newer llama.cpp"
    return f"can't be loaded by llama.cpp: {reason}"


def kind_of(header: Header) -> str:
    family = header.text("general.architecture")
    names = [tensor.name for tensor in header.tensors]
    declared = header.text("general.type")
    if family == "clip" or declared in ("mmproj", "projector"):
        return "projector"
    if declared == "adapter" or "adapter.type" in header.metadata:
        return "adapter"
    only_mtp_layers = any(".nextn." in name for name in names) and not any(
        name.startswith("blk.0.") for name in names
    )
    if _DRAFT_HEADS.search(family) or only_mtp_layers:
        return "draft-head"
    if not names and header.vocabulary_size:
        return "vocabulary"
    pooling = header.number(f"{family}.pooling_type")
    bidirectional = header.metadata.get(f"{family}.attention.causal") is False
    if pooling or bidirectional or _EMBEDDERS.search(family):
        has_classifier = not pooling and any(name.startswith("cls.") for name in names)
        return "reranker" if pooling == _RANK_POOLING or has_classifier else "embedding"
    if not names or not header.vocabulary_size:
        return "other"
    return "chat" if header.text("tokenizer.chat_template") else "base"


def _quantization(header: Header, name: str) -> str:
    from gguf import LlamaFileType

    known = {member.value: member.name for member in LlamaFileType if "_" in member.name}
    declared = known.get(header.number("general.file_type", -1), "").partition("_")[2]
    # Publishers' own mixes, such as Q4_K_L, declare the standard type that they start from.
    named = [found.upper().removeprefix("UD-") for found in QUANTIZATION.findall(name)]
    if declared and named and named[-1][:4] == declared[:4]:
        return str(named[-1])
    return declared or _main_type(header)


def _main_type(header: Header) -> str:
    by_type: Counter[str] = Counter()
    for tensor in header.tensors:
        by_type[tensor.type] += tensor.elements
    return by_type.most_common(1)[0][0] if by_type else ""


def _inactive_parameters(header: Header, family: str) -> int:
    """In a mixture of experts, how many parameters are inactive for each token."""
    experts = header.number(f"{family}.expert_count")
    used = header.number(f"{family}.expert_used_count")
    if not 0 < used <= experts:
        return 0
    total = sum(tensor.elements for tensor in header.tensors if "_exps" in tensor.name)
    return total * (experts - used) // experts


def _shape(header: Header, family: str) -> Shape:
    layers: list[dict[str, Tensor]] = [
        {} for _ in range(min(header.number(f"{family}.block_count"), _MAX_LAYERS))
    ]
    input_bytes = output_bytes = other_input_bytes = 0
    for tensor in header.tensors:
        if (found := _LAYER.match(tensor.name)) and int(found[1]) < len(layers):
            layers[int(found[1])][found[2]] = tensor
        elif tensor.name == "output.weight" or (
            # llama.cpp puts such a head's encoder on the output layer's device.
            family in feature_heads.ARCHITECTURES and tensor.name != "token_embd.weight"
        ):
            output_bytes += tensor.size
        elif not _stays_on_disk(tensor, family):
            input_bytes += tensor.size
            other_input_bytes += tensor.size * (tensor.name != "token_embd.weight")

    return Shape(
        layer_bytes=tuple(sum(tensor.size for tensor in layer.values()) for layer in layers),
        expert_bytes=tuple(
            sum(tensor.size for name, tensor in layer.items() if re.match(EXPERTS, name))
            for layer in layers
        ),
        input_bytes=input_bytes,
        output_bytes=output_bytes,
        learned_positions=any(t.name == "position_embd.weight" for t in header.tensors),
        main_type=_main_type(header),
        other_input_bytes=other_input_bytes,
    )


def _stays_on_disk(tensor: Tensor, family: str) -> bool:
    """llama.cpp reads the rows of a huge table of embeddings from the file, as it needs them."""
    is_marked = tensor.name == "per_layer_token_embd.weight" and family != "gemma3n"
    return is_marked and tensor.size > _LAZY_BYTES
