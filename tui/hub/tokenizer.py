"""Reading a checkpoint's byte-level BPE tokenizer in the form that a GGUF stores."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gguf import TokenType

from tui.base import files, text
from tui.hub.checkpoint import CheckpointConfig, Unconvertible, optional_json

_LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN2_PATTERN = _LLAMA3_PATTERN.replace("{1,3}", "")
_BYTES_WITH_GPT2_SPLIT, _BYTES = ("ByteLevel", True), ("ByteLevel", False)

# A GGUF can only name one of llama.cpp's built-in pre-tokenizers. This table gives the name that
# is known to match each pair of tokenizer.json's pre-tokenizer steps and its `ignore_merges`.
_PRE_TOKENIZERS: dict[tuple[tuple[object, ...], bool], str] = {
    ((_BYTES_WITH_GPT2_SPLIT,), False): "gpt-2",
    ((("Digits", True), _BYTES_WITH_GPT2_SPLIT), False): "smollm",
    ((("Split", _LLAMA3_PATTERN), _BYTES), True): "llama-bpe",
    ((("Split", _LLAMA3_PATTERN), _BYTES), False): "dbrx",
    ((("Split", _QWEN2_PATTERN), _BYTES), False): "qwen2",
}
# The `behavior` and `invert` of a Split step that makes each match a piece. The second form also
# drops unmatched text, but the patterns above match every character.
_SPLITS_INTO_MATCHES = (("Isolated", False), ("Removed", True))

# Like llama.cpp's converter, treat an added token of this form as a control token, even if
# tokenizer.json doesn't mark it as special. DeepSeek writes the bars in full width.
_CONTROL_TOKEN = re.compile(r"<[|\uff5c].*[|\uff5c]>")


@dataclass(frozen=True)
class Tokenizer:
    pre_tokenizer: str
    tokens: list[str]
    types: list[int]
    merges: list[str]
    bos: int | None
    eos_ids: list[int]
    adds_bos: bool
    chat_template: str


def read_tokenizer(folder: Path, config: CheckpointConfig) -> Tokenizer:
    if not files.exists(folder / "tokenizer.json"):
        raise Unconvertible("it has no tokenizer.json")
    try:
        return _tokenizer(folder, config)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise Unconvertible(f"its tokenizer files are not as expected ({error!r})") from None


def _steps(node: Any, key: str) -> list[Any]:
    """The steps of a stage of tokenizer.json, which is absent, a single step or a Sequence."""
    return [] if not node else list(node[key]) if node["type"] == "Sequence" else [node]


def _pre_tokenizer(source: Any) -> str:
    steps: list[object] = []
    for step in _steps(source.get("pre_tokenizer"), "pretokenizers"):
        mode = (step.get("behavior"), bool(step.get("invert")))
        if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
            steps.append(("ByteLevel", step.get("use_regex", True)))
        elif step["type"] == "Split" and mode in _SPLITS_INTO_MATCHES:
            steps.append(("Split", step["pattern"].get("Regex")))
        else:
            steps.append((step["type"], step.get("individual_digits")))
    if source["model"].get("type", "BPE") != "BPE" or source["model"].get("byte_fallback"):
        raise Unconvertible("its tokenizer is not byte-level BPE")
    name = _PRE_TOKENIZERS.get((tuple(steps), bool(source["model"].get("ignore_merges"))))
    normalizers = {step["type"] for step in _steps(source.get("normalizer"), "normalizers")}
    if name is None or normalizers - {"NFC"}:
        raise Unconvertible("its tokenizer splits text in a way that isn't known to match")
    return name


def _tokenizer(folder: Path, config: CheckpointConfig) -> Tokenizer:
    source = optional_json(folder / "tokenizer.json")
    settings = optional_json(folder / "tokenizer_config.json")
    pre_tokenizer = _pre_tokenizer(source)
    entries = {
        int(id_): (str(name), TokenType.NORMAL) for name, id_ in source["model"]["vocab"].items()
    }
    for added in source.get("added_tokens", ()):
        control = added.get("special") or _CONTROL_TOKEN.fullmatch(added["content"])
        kind = TokenType.CONTROL if control else TokenType.USER_DEFINED
        entries[int(added["id"])] = (str(added["content"]), kind)
    if not 0 <= min(entries) <= max(entries) < config.vocab_size:
        raise Unconvertible("its tokenizer has more tokens than its weights")
    rows = [entries.get(id_, (f"[PAD{id_}]", TokenType.UNUSED)) for id_ in range(config.vocab_size)]
    ids = {name: id_ for id_, (name, _) in enumerate(rows)}

    def configured_id(key: str) -> int | None:
        value = settings.get(key)
        return ids.get(value["content"] if isinstance(value, dict) else value)

    eos_ids = [configured_id("eos_token")]
    for more in (
        optional_json(folder / "generation_config.json").get("eos_token_id"),
        config.eos_token_id,
    ):
        eos_ids += more if isinstance(more, list) else [more]
    bos = next(
        (id_ for id_ in (configured_id("bos_token"), config.bos_token_id) if id_ in entries), None
    )
    first_pieces = [
        step["single"][0]
        for step in _steps(source.get("post_processor"), "processors")
        if step["type"] == "TemplateProcessing"
    ]
    return Tokenizer(
        pre_tokenizer=pre_tokenizer,
        tokens=[name for name, _ in rows],
        types=[int(kind) for _, kind in rows],
        merges=[m if isinstance(m, str) else " ".join(m) for m in source["model"]["merges"]],
        bos=bos,
        eos_ids=[id_ for id_ in dict.fromkeys(eos_ids) if id_ is not None and id_ in entries],
        adds_bos=any("SpecialToken" in piece for piece in first_pieces)
        or bool(settings.get("add_bos_token")),
        chat_template=_chat_template(folder, settings.get("chat_template")),
    )


def _chat_template(folder: Path, inline: Any) -> str:
    if files.exists(folder / "chat_template.jinja"):
        return text.decode(files.read_limited(folder / "chat_template.jinja", 1 << 20))
    if isinstance(inline, list):
        inline = next((item["template"] for item in inline if item["name"] == "default"), "")
    return str(inline or "")
