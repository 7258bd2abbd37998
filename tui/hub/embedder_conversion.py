"""Converting a BERT encoder to GGUF: a sentence-transformers model, or a cross-encoder."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import gguf
import msgspec
import numpy as np

from tui.hub.checkpoint import Unconvertible, optional_json
from tui.hub.safetensors import read_index
from tui.hub.transfer import Transfer

_MODULES, _POOLING = "modules.json", "1_Pooling/config.json"
SMALL_FILES = (_MODULES, _POOLING, "tokenizer.json")
_CLASSIFIER = "BertForSequenceClassification"
_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")
_POOLING_TYPES = {
    "pooling_mode_mean_tokens": gguf.PoolingType.MEAN,
    "pooling_mode_cls_token": gguf.PoolingType.CLS,
}
_Count = Annotated[int, msgspec.Meta(gt=0, le=1 << 24)]


class _Config(msgspec.Struct):
    model_type: Literal["bert"]
    hidden_size: _Count
    intermediate_size: _Count
    num_hidden_layers: Annotated[int, msgspec.Meta(gt=0, le=512)]
    num_attention_heads: _Count
    vocab_size: _Count
    max_position_embeddings: _Count
    type_vocab_size: _Count = 2
    layer_norm_eps: float = 1e-12
    hidden_act: Literal["gelu"] = "gelu"
    position_embedding_type: Literal["absolute"] = "absolute"
    architectures: list[str] | None = None
    id2label: dict[str, Any] | None = None

    @property
    def ranks(self) -> bool:
        return self.architectures == [_CLASSIFIER]


class _WordPiece(msgspec.Struct):
    type: Literal["WordPiece"]
    vocab: dict[str, int]


class _Normalizer(msgspec.Struct):
    type: Literal["BertNormalizer"]
    lowercase: bool = True


class _TokenizerFile(msgspec.Struct):
    model: _WordPiece
    normalizer: _Normalizer


@dataclass(frozen=True)
class Embedder:
    config: _Config
    tokenizer: _TokenizerFile
    pooling: gguf.PoolingType

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for _, _, shape in _tensors(self.config))

    def write_f16(self, weights: list[Path], name: str, path: Path, transfer: Transfer) -> None:
        # Some checkpoints store their position ids, as whole numbers.
        stored = {
            key.removeprefix("bert."): tensor
            for file in weights
            for key, tensor in read_index(file, skip="position_ids").items()
        }
        writer = gguf.GGUFWriter(path, "bert")
        try:
            writer.add_name(name)
            self._add_hyperparameters(writer)
            self._add_tokenizer(writer)
            transfer.step("Converting", 0, 0)
            for source, target, shape in _tensors(self.config):
                if source not in stored or stored[source].shape != shape:
                    raise Unconvertible(f"its tensor {source} is missing or of another shape")
                is_half = len(shape) == 2 and target.startswith(("blk.", "token_embd."))
                writer.add_tensor(
                    target, stored[source].read(np.float16 if is_half else np.float32)
                )
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        finally:
            writer.close()

    def _add_hyperparameters(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
        writer.add_context_length(config.max_position_embeddings)
        writer.add_embedding_length(config.hidden_size)
        writer.add_block_count(config.num_hidden_layers)
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count(config.num_attention_heads)
        writer.add_layer_norm_eps(config.layer_norm_eps)
        writer.add_causal_attention(False)
        writer.add_pooling_type(self.pooling)

    def _add_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        ids = self.tokenizer.model.vocab
        names = {id_: name for name, id_ in ids.items()}
        tokens = [names.get(id_, f"[unused-{id_}]") for id_ in range(self.config.vocab_size)]
        writer.add_tokenizer_model("bert")
        writer.add_token_list([_spelling(token) for token in tokens])
        kinds = gguf.TokenType
        writer.add_token_types([kinds.CONTROL if _is_special(t) else kinds.NORMAL for t in tokens])
        writer.add_token_type_count(self.config.type_vocab_size)
        writer.add_bool("tokenizer.ggml.normalizer.lowercase", self.tokenizer.normalizer.lowercase)
        writer.add_bos_token_id(ids["[CLS]"])
        writer.add_sep_token_id(ids["[SEP]"])
        writer.add_unk_token_id(ids["[UNK]"])


def _is_special(token: str) -> bool:
    return len(token) > 2 and token[0] == "[" and token[-1] == "]"


def _spelling(token: str) -> str:
    """WordPiece marks the pieces within a word, and llama.cpp marks those that start one."""
    return token if _is_special(token) else token[2:] if token.startswith("##") else f"▁{token}"


def _tensors(config: _Config) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each tensor's name in the checkpoint, its name in the GGUF, and its shape."""
    hidden, wide = config.hidden_size, config.intermediate_size
    for source, target, rows in (
        ("word", "token_embd", config.vocab_size),
        ("position", "position_embd", config.max_position_embeddings),
        ("token_type", "token_types", config.type_vocab_size),
    ):
        yield f"embeddings.{source}_embeddings.weight", f"{target}.weight", (rows, hidden)
    per_layer: dict[str, tuple[str, tuple[int, ...]]] = {
        "attention.self.query": ("attn_q", (hidden, hidden)),
        "attention.self.key": ("attn_k", (hidden, hidden)),
        "attention.self.value": ("attn_v", (hidden, hidden)),
        "attention.output.dense": ("attn_output", (hidden, hidden)),
        "attention.output.LayerNorm": ("attn_output_norm", (hidden,)),
        "intermediate.dense": ("ffn_up", (wide, hidden)),
        "output.dense": ("ffn_down", (hidden, wide)),
        "output.LayerNorm": ("layer_output_norm", (hidden,)),
    }
    with_bias = {
        f"encoder.layer.{layer}.{source}": (f"blk.{layer}.{target}", shape)
        for layer in range(config.num_hidden_layers)
        for source, (target, shape) in per_layer.items()
    }
    with_bias["embeddings.LayerNorm"] = "token_embd_norm", (hidden,)
    if config.ranks:
        with_bias["pooler.dense"] = "cls", (hidden, hidden)
        with_bias["classifier"] = "cls.output", (1, hidden)
    for source, (target, shape) in with_bias.items():
        yield f"{source}.weight", f"{target}.weight", shape
        yield f"{source}.bias", f"{target}.bias", shape[:1]


def _read(path: Path, shape: Any) -> Any:
    try:
        return msgspec.convert(optional_json(path), shape)
    except msgspec.ValidationError as error:
        raise Unconvertible(
            f"of encoders only BERT can be, and its {path.name} differs ({error})"
        ) from None


def is_encoder(config: Path, names: Container[str]) -> bool:
    """`names` are the repository's files."""
    raw = optional_json(config)
    return _MODULES in names or (
        isinstance(raw, dict) and raw.get("architectures") == [_CLASSIFIER]
    )


def _pooling(folder: Path, config: _Config) -> gguf.PoolingType:
    if config.ranks:
        if len(config.id2label or ()) != 1:
            raise Unconvertible("it is a classifier of several labels, and a reranker has one")
        return gguf.PoolingType.RANK
    for module in _read(folder / _MODULES, list[dict[str, Any]]):
        if (kind := str(module.get("type")).rpartition(".")[2]) not in _KNOWN_MODULES:
            raise Unconvertible(f"it has a {kind} module")
    settings = _read(folder / _POOLING, dict[str, Any])
    modes = [key for key, value in settings.items() if key.startswith("pooling_mode") and value]
    if len(modes) != 1 or modes[0] not in _POOLING_TYPES:
        raise Unconvertible("it pools in another way than by the mean or the first token")
    return _POOLING_TYPES[modes[0]]


def read_embedder(folder: Path) -> Embedder:
    config = _read(folder / "config.json", _Config)
    tokenizer: _TokenizerFile = _read(folder / "tokenizer.json", _TokenizerFile)
    pooling = _pooling(folder, config)
    if missing := {"[CLS]", "[SEP]", "[UNK]"} - tokenizer.model.vocab.keys():
        raise Unconvertible(f"its tokenizer lacks {min(missing)}")
    return Embedder(config, tokenizer, pooling)
