"""Ollama's store: its names, its defaults, and the files that only Ollama can load."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from tui.base import files, text
from tui.base.errors import DeckError
from tui.library import defaults
from tui.library.describe import ONLY_OLLAMA
from tui.library.info import Default, ModelInfo

_MEDIA = "application/vnd.ollama.image."
_DIGEST = re.compile(r"sha256[:-][0-9a-fA-F]{1,128}")
_MAX_BYTES = 1 << 20
_HOST, _NAMESPACE, _LATEST = "registry.ollama.ai/", "library/", ":latest"
# Ollama's files of these architectures lack metadata keys, which Ollama fills in at load time.
_PATCHED_ARCHITECTURES = (
    *("gemma3", "gemma3n", "gemma4", "lfm2", "mistral3", "llama4", "laguna", "nemotron_h_moe"),
    *("qwen35", "qwen35moe", "qwen3next", "qwen3vl", "qwen3vlmoe"),
)
# Published GGUFs of Ollama's own models, by name and billions of parameters.
_PUBLISHED_GGUFS: dict[str, dict[float, str]] = {
    "gemma3": {n: f"ggml-org/gemma-3-{n}b-it-GGUF" for n in (1, 4, 12, 27)},
    "gemma3n": {4.5: "ggml-org/gemma-3n-E2B-it-GGUF", 6.9: "ggml-org/gemma-3n-E4B-it-GGUF"},
    "gemma4": {
        5.1: "ggml-org/gemma-4-E2B-it-GGUF",
        8: "ggml-org/gemma-4-E4B-it-GGUF",
        12: "unsloth/gemma-4-12B-it-qat-GGUF",
        26: "ggml-org/gemma-4-26B-A4B-it-GGUF",
        31: "ggml-org/gemma-4-31B-it-GGUF",
    },
    "gpt-oss": {21: "ggml-org/gpt-oss-20b-GGUF", 117: "ggml-org/gpt-oss-120b-GGUF"},
    "llama4": {109: "ggml-org/Llama-4-Scout-17B-16E-Instruct-GGUF"},
    "qwen2.5vl": {n: f"ggml-org/Qwen2.5-VL-{n}B-Instruct-GGUF" for n in (3, 7, 32, 72)},
    "qwen3.5": {n: f"unsloth/Qwen3.5-{n}B-MTP-GGUF" for n in (2, 4, 9)},
    "qwen3.6": {27: "unsloth/Qwen3.6-27B-MTP-GGUF", 35: "unsloth/Qwen3.6-35B-A3B-MTP-GGUF"},
    "qwen3.8": {27: "unsloth/Qwen3.8-27B-GGUF"},
}
_SIZE_TOLERANCE = 0.22  # a vision tower adds up to this fraction of the parameters


@dataclass(frozen=True)
class OllamaTag:
    name: str  # as `ollama list` shows it
    blob: Path
    defaults: tuple[Default, ...]
    has_adapter: bool
    projector: Path | None


def full_name(name: str) -> str:
    """Normalize any name that Ollama accepts to the form that `ollama list` shows."""
    name = name.removeprefix(_HOST).removeprefix(_NAMESPACE)
    return name if ":" in name.rpartition("/")[2] else name + _LATEST


def is_named(model: ModelInfo, name: str) -> bool:
    """Whether `name` refers to this Ollama model. Another registry's host may be left out."""
    listed = model.name.lower()
    names = (listed, "/".join(listed.split("/")[-2:]).removeprefix(_NAMESPACE))
    return model.source == "ollama" and full_name(name.lower()) in names


def read_manifest(root: Path, manifest: Path) -> OllamaTag | None:
    """The model that a manifest names, if it names one."""
    try:
        blobs = {
            layer["mediaType"].removeprefix(_MEDIA): layer["digest"].replace(":", "-")
            for layer in files.read_json(manifest, _MAX_BYTES)["layers"]
            if _DIGEST.fullmatch(layer["digest"])
        }
    except (DeckError, KeyError, TypeError, AttributeError):
        return None
    if "model" not in blobs:
        return None
    paths = {kind: root / "blobs" / name for kind, name in blobs.items()}
    name = full_name(f"{'/'.join(manifest.parts[-4:-1])}:{manifest.name}")
    given = defaults.from_ollama(_parameters(paths))
    return OllamaTag(name, paths["model"], given, "adapter" in paths, paths.get("projector"))


def _parameters(blobs: dict[str, Path]) -> dict[str, object]:
    found: dict[str, object] = {}
    with contextlib.suppress(KeyError, DeckError, TypeError, ValueError):
        found |= files.read_json(blobs["params"], _MAX_BYTES)
    with contextlib.suppress(KeyError, DeckError):
        found["system"] = text.decode(files.read_limited(blobs["system"], _MAX_BYTES))
    return found


def with_tag(model: ModelInfo, tag: OllamaTag) -> ModelInfo:
    """A blob's library entry, with the name and defaults of one of its tags."""
    given = {default.key: default for default in (*model.defaults, *tag.defaults)}
    model = replace(model, name=text.wellformed(tag.name), defaults=tuple(given.values()))
    if tag.has_adapter and model.usable:
        return replace(model, problem="needs an adapter (LoRA), which draftdeck can't apply")
    if model.problem == ONLY_OLLAMA:
        return replace(model, instead=_find_replacement(model))
    # Ollama doesn't alter the files that it pulls from other registries.
    from_ollama_registry = tag.name.count("/") < 2
    if model.is_refused and model.family in _PATCHED_ARCHITECTURES and from_ollama_registry:
        problem = f"{ONLY_OLLAMA}. It {model.problem}"
        return replace(model, problem=problem, instead=_find_replacement(model))
    return model


def _find_replacement(model: ModelInfo) -> str:
    name, _, tag = model.name.rpartition(":")
    published, billions = _PUBLISHED_GGUFS.get(name, {}), model.parameters / 1e9
    by_size = {size: abs(billions - size) / size for size in published}
    nearest = min(by_size, key=by_size.__getitem__, default=None)
    if nearest and by_size[nearest] <= _SIZE_TOLERANCE:
        return published[nearest]
    size = re.match(r"e?[\d.]+[bm]", tag)
    return f"{name.rpartition('/')[2]} {size[0] if size else ''}".strip()
