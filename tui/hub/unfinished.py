"""Downloads and conversions that were interrupted, as entries of the library."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tui.base import files, text
from tui.hub.owned import PARTIAL, Owned
from tui.library import revisions
from tui.library.describe import model_name
from tui.library.info import UNFINISHED, ModelInfo
from tui.library.refs import MAIN, HubRef, quantization_of
from tui.library.stores import hub_cache


def downloads(owned: Owned) -> Iterator[ModelInfo]:
    """Each has the path that its model would have, and `instead` is what fetches the rest."""
    partials = set(hub_cache().glob(f"models--*/blobs/*{PARTIAL}"))
    for model, paths in owned.unshared().items():
        partials -= paths
        left = [path for path in paths if files.exists(path)]
        has_weights = any(path.name.endswith((PARTIAL, ".gguf", ".safetensors")) for path in left)
        if has_weights and not files.exists(model):
            yield _entry(model_name(model), model, _ref_of(model), left)
    for path in sorted(partials):  # from a release that kept no record, or of several models
        repo = _repo_of(path.parents[1])
        yield _entry(f"{repo.rpartition('/')[2]}-{path.name[:8]}", path, HubRef(repo), [path])


def _entry(name: str, path: Path, ref: HubRef, left: list[Path]) -> ModelInfo:
    size = 0
    for real in {each.resolve() for each in left}:
        with contextlib.suppress(OSError):  # a download that is running has renamed it
            size += real.stat().st_size
    return ModelInfo(
        name=text.wellformed(name),
        path=str(path),
        source="huggingface",
        repo=ref.repo,
        kind=UNFINISHED,
        problem=f"is an unfinished download, which holds {text.size(size)}",
        quantization=quantization_of(path.name),
        size_bytes=size,
        instead=str(ref),
    )


def _repo_of(folder: Path) -> str:
    return folder.name.removeprefix("models--").replace("--", "/", 1)


def _ref_of(model: Path) -> HubRef:
    """The reverse of `download.cached_path`, or of the path that `pull` gives a conversion."""
    if model.is_relative_to(hub_cache()):
        folder, _, commit, *name = model.relative_to(hub_cache()).parts
        repo = _repo_of(Path(folder))
        return HubRef(repo, None, "/".join(name), revisions.name_of(repo, commit))
    is_main = "--" in model.parent.name
    repo = _repo_of(model.parent if is_main else model.parent.parent)
    return HubRef(repo, model.stem.rpartition("-")[2], None, MAIN if is_main else model.parent.name)
