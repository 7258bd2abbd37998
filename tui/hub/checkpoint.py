"""A Hugging Face checkpoint's small files, and whether they describe something convertible."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from gguf import TokenType

from tui.base import files, text
from tui.base.errors import DeckError

SMALL_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
    "model.safetensors.index.json",
)
_MAX_JSON_BYTES = 128 << 20
_Count = Annotated[int, msgspec.Meta(gt=0, le=1 << 24)]

# llama.cpp has each way of splitting text built in, by name. These are the ones known to match.
_BYTES = ("ByteLevel", True)
_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPLITTERS: dict[tuple[tuple[object, ...], bool], str] = {  # by steps and ignore_merges
    ((_BYTES,), False): "gpt-2",
    ((("Digits", True), _BYTES), False): "smollm",
    ((("Split", _LLAMA3), ("ByteLevel", False)), True): "llama-bpe",
    ((("Split", _LLAMA3.replace("{1,3}", "")), ("ByteLevel", False)), False): "qwen2",
}


class Unconvertible(DeckError):
    """The message is a clause that says why."""


class Architecture(msgspec.Struct):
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


@dataclass(frozen=True)
class Tokenizer:
    splitter: str
    tokens: list[str]
    types: list[int]
    merges: list[str]
    bos: int | None
    ends: list[int]
    adds_bos: bool
    template: str


def read_architecture(path: Path) -> Architecture:
    config = files.read_json(path, _MAX_JSON_BYTES)
    if not isinstance(config, dict):
        raise Unconvertible("its config.json is not an object")
    declared = config.get("architectures") or config.get("model_type")
    if declared not in (["LlamaForCausalLM"], "llama"):
        name = declared[0] if isinstance(declared, list) else declared
        raise Unconvertible(f"its architecture is {name}, not Llama")
    if config.get("quantization_config"):
        raise Unconvertible("its weights are already quantized")
    plain = {"attention_bias": False, "mlp_bias": False, "hidden_act": "silu"}
    plain |= {"partial_rotary_factor": 1, "rope_interleaved": False, "sliding_window": None}
    for key, usual in plain.items():
        if config.get(key) not in (usual, None):
            raise Unconvertible(f"it sets {key} to {config[key]}")
    try:
        model = msgspec.convert(config, Architecture)
    except msgspec.ValidationError as error:
        raise Unconvertible(f"its config.json is wrong ({error})") from None
    needs = {
        "default": (),
        "linear": ("factor",),
        "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    }.get(str(model.rope["rope_type"]))
    if needs is None or not all(
        isinstance(model.rope.get(key), int | float) and model.rope[key] > 0
        for key in ("rope_theta", *needs)
    ):
        raise Unconvertible(f"its position scaling ({model.rope['rope_type']}) isn't supported")
    if model.head_size % 2 or model.num_attention_heads % model.kv_heads:
        raise Unconvertible("its attention heads don't divide evenly")
    return model


def read_tokenizer(folder: Path, model: Architecture) -> Tokenizer:
    if not files.exists(folder / "tokenizer.json"):
        raise Unconvertible("it has no tokenizer.json")
    try:
        return _tokenizer(folder, model)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise Unconvertible(f"its tokenizer files are not as expected ({error!r})") from None


def _optional_json(path: Path) -> Any:
    return files.read_json(path, _MAX_JSON_BYTES) if files.exists(path) else {}


def _steps(node: Any, key: str) -> list[Any]:
    return [] if not node else list(node[key]) if node["type"] == "Sequence" else [node]


def _splitter(source: Any) -> str:
    steps: list[object] = []
    for step in _steps(source.get("pre_tokenizer"), "pretokenizers"):
        if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
            steps.append(("ByteLevel", step.get("use_regex", True)))
        elif step["type"] == "Split" and step["behavior"] == "Isolated" and not step.get("invert"):
            steps.append(("Split", step["pattern"].get("Regex")))
        else:
            steps.append((step["type"], step.get("individual_digits")))
    if source["model"].get("type", "BPE") != "BPE" or source["model"].get("byte_fallback"):
        raise Unconvertible("its tokenizer is not byte-level BPE")
    name = _SPLITTERS.get((tuple(steps), bool(source["model"].get("ignore_merges"))))
    normalizers = {step["type"] for step in _steps(source.get("normalizer"), "normalizers")}
    if name is None or normalizers - {"NFC"}:
        raise Unconvertible("its tokenizer splits text in a way that isn't known to match")
    return name


def _tokenizer(folder: Path, model: Architecture) -> Tokenizer:
    source = _optional_json(folder / "tokenizer.json")
    settings = _optional_json(folder / "tokenizer_config.json")
    splitter = _splitter(source)
    entries = {
        int(id_): (str(name), TokenType.NORMAL) for name, id_ in source["model"]["vocab"].items()
    }
    for added in source.get("added_tokens", ()):
        kind = TokenType.CONTROL if added.get("special") else TokenType.USER_DEFINED
        entries[int(added["id"])] = (str(added["content"]), kind)
    if not 0 <= min(entries) <= max(entries) < model.vocab_size:
        raise Unconvertible("its tokenizer has more tokens than its weights")
    rows = [entries.get(id_, (f"[PAD{id_}]", TokenType.UNUSED)) for id_ in range(model.vocab_size)]
    ids = {name: id_ for id_, (name, _) in enumerate(rows)}

    def named(key: str) -> int | None:
        value = settings.get(key)
        return ids.get(value["content"] if isinstance(value, dict) else value)

    ends = [named("eos_token")]
    for more in (
        _optional_json(folder / "generation_config.json").get("eos_token_id"),
        model.eos_token_id,
    ):
        ends += more if isinstance(more, list) else [more]
    bos = next((id_ for id_ in (named("bos_token"), model.bos_token_id) if id_ in entries), None)
    openings = [
        step["single"][0]
        for step in _steps(source.get("post_processor"), "processors")
        if step["type"] == "TemplateProcessing"
    ]
    return Tokenizer(
        splitter=splitter,
        tokens=[name for name, _ in rows],
        types=[int(kind) for _, kind in rows],
        merges=[m if isinstance(m, str) else " ".join(m) for m in source["model"]["merges"]],
        bos=bos,
        ends=[id_ for id_ in dict.fromkeys(ends) if id_ is not None and id_ in entries],
        adds_bos=any("SpecialToken" in opening for opening in openings)
        or bool(settings.get("add_bos_token")),
        template=_template(folder, settings.get("chat_template")),
    )


def _template(folder: Path, inline: Any) -> str:
    if files.exists(folder / "chat_template.jinja"):
        return text.decode(files.read_limited(folder / "chat_template.jinja", 1 << 20))
    if isinstance(inline, list):
        inline = next((item["template"] for item in inline if item["name"] == "default"), "")
    return str(inline or "")


def weight_files(folder: Path, available: list[str]) -> list[str]:
    index = folder / "model.safetensors.index.json"
    names = ["model.safetensors"]
    if files.exists(index):
        try:
            names = sorted(set(_optional_json(index)["weight_map"].values()))
        except (KeyError, TypeError, AttributeError):
            raise Unconvertible("its index of weight files is damaged") from None
    if not names or not all(name in available for name in names):
        raise Unconvertible("its safetensors weights are missing")
    return names
