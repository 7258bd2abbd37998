"""Finding model files in draftdeck's folder, the user's folders and other tools' stores."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from tui.base import files
from tui.base.errors import DeckError
from tui.library import ollama

_MAX_SETTINGS_BYTES = 1 << 20


@dataclass(frozen=True)
class Found:
    path: Path
    source: str
    repo: str | None = None
    tag: ollama.OllamaTag | None = None


def _from_environment(name: str) -> Path | None:
    value = os.environ.get(name)
    return files.expand(value) if value else None


def hub_cache() -> Path:
    """The Hugging Face cache, by huggingface-hub's rules but without its import time."""
    caches = _from_environment("XDG_CACHE_HOME") or Path.home() / ".cache"
    return (
        _from_environment("HF_HUB_CACHE")
        or _from_environment("HUGGINGFACE_HUB_CACHE")
        or (_from_environment("HF_HOME") or caches / "huggingface") / "hub"
    )


def discover(own: Path, folders: Iterable[Path]) -> Iterator[Found]:
    """Every candidate file, duplicates included. Sources with better names come first."""
    for path in _gguf_files(own):
        repo = path.parent.name.replace("--", "/", 1) if "--" in path.parent.name else None
        yield Found(path, "draftdeck", repo)
    for repository in _entries(hub_cache()):
        if repository.name.startswith("models--"):
            repo = repository.name.removeprefix("models--").replace("--", "/", 1)
            for path in _gguf_files(Path(repository.path, "snapshots")):
                yield Found(path, "huggingface", repo)
    for folder in folders:
        yield from (Found(path, "folder") for path in _gguf_files(folder))
    llama = _from_environment("LLAMA_CACHE") or platformdirs.user_cache_path("llama.cpp")
    yield from (Found(path, "llama.cpp") for path in _gguf_files(llama))
    for root in _lm_studio_roots():
        for path in _gguf_files(root):
            parts = path.relative_to(root).parts
            yield Found(path, "lmstudio", "/".join(parts[:2]) if len(parts) > 2 else None)
    for root in _ollama_roots():
        for manifest in _walk(root / "manifests"):
            if tag := ollama.read_manifest(root, manifest):
                yield Found(tag.blob, "ollama", tag=tag)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except (OSError, ValueError):
        return []


def _walk(root: Path) -> Iterator[Path]:
    """Every file under `root`. Links are followed, each folder once."""
    seen: set[tuple[int, int]] = set()
    folders = [root]
    while folders:
        folder = folders.pop()
        try:
            status = folder.stat()
        except (OSError, ValueError):
            continue
        if (status.st_dev, status.st_ino) in seen:
            continue
        seen.add((status.st_dev, status.st_ino))
        for entry in _entries(folder):
            if os.path.isdir(entry.path):  # noqa: PTH112 (never raises, unlike Path.is_dir)
                folders.append(Path(entry.path))
            else:
                yield Path(entry.path)


def _gguf_files(root: Path) -> Iterator[Path]:
    for path in _walk(root):
        # "._NAME" is a resource fork, which macOS writes on non-Apple file systems.
        if path.name.lower().endswith(".gguf") and not path.name.startswith("._"):
            yield path


def _lm_studio_roots() -> list[Path]:
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache/lm-studio"]
    try:
        pointer = files.read_limited(Path.home() / ".lmstudio-home-pointer", 4096).strip()
    except DeckError:
        pointer = b""
    if pointer and b"\0" not in pointer:
        homes.insert(0, files.expand(os.fsdecode(pointer)))
    chosen = [folder for home in homes if (folder := _lm_studio_downloads(home))]
    return [*chosen, *(home / "models" for home in homes)]


def _lm_studio_downloads(home: Path) -> Path | None:
    try:
        folder = files.read_json(home / "settings.json", _MAX_SETTINGS_BYTES)["downloadsFolder"]
    except (DeckError, KeyError, TypeError):
        return None
    return home / files.expand(folder) if folder and isinstance(folder, str) else None


def _ollama_roots() -> list[Path]:
    if chosen := _from_environment("OLLAMA_MODELS"):
        return [chosen]
    return [Path.home() / ".ollama/models", Path("/usr/share/ollama/.ollama/models")]
