"""Vision projectors (mmproj files), and which one lets a model see."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path

from tui.base import files
from tui.base.errors import DeckError
from tui.config.settings import OFF, LoadSettings
from tui.library.describe import describe
from tui.library.heads import name_words
from tui.library.info import ModelInfo

_GENERIC_WORDS = {"mmproj", "model", "vision", "gguf"}


class CannotSee(DeckError):
    pass


def has_projector_name(name: str) -> bool:
    return "mmproj" in name_words(name)


def fit_by_name(model: str, projector: str, other_models: list[str]) -> int | None:
    """How many words of its model's name a projector's file name has. None if it is another's.

    A name such as mmproj-F16.gguf fits only if the other models in its place are quantizations of
    this one.
    """
    own, words = set(name_words(model)), set(name_words(projector)) - _GENERIC_WORDS
    if words:
        return len(words) if words <= own else None
    return 0 if all(set(name_words(other)) == own for other in other_models) else None


class ProjectorFinder:
    """It lists each folder once, so make a new one for each scan."""

    def __init__(self, entry_of: Callable[[Path], ModelInfo]) -> None:
        self._entry_of = functools.cache(entry_of)
        self._listing = functools.cache(_gguf_files)

    def beside(self, model: ModelInfo) -> ModelInfo | None:
        """In the model's folder, or above a folder that holds only the shards of one model."""
        path = Path(model.path)
        for folder in path.parents[: 2 if model.shards > 1 else 1]:
            projectors, others = self._listing(folder)
            if not projectors:
                continue
            # A repository holds one model, whatever its files are called.
            rivals = [] if model.repo else [o for o in others if self._is_rival(folder / o, model)]
            fits = {name: fit_by_name(path.name, name, rivals) for name in projectors}
            if model.repo and set(fits.values()) == {None}:
                fits = dict.fromkeys(fits, 0)
            ranked = [
                (words, -entry.size_bytes, entry)
                for name, words in fits.items()
                if words is not None and _fits(entry := self._entry_of(folder / name), model)
            ]
            if ranked:
                return max(ranked, key=lambda choice: choice[:2])[2]
        return None

    def _is_rival(self, path: Path, model: ModelInfo) -> bool:
        other = self._entry_of(path)
        return other.usable and other.embedding_width == model.embedding_width

    def at(self, path: Path, model: ModelInfo) -> ModelInfo | None:
        return entry if _fits(entry := self._entry_of(path), model) else None


def _gguf_files(folder: Path) -> tuple[list[str], list[str]]:
    """The names of a folder's projectors, and of its other GGUF files."""
    names: list[str] = []
    with contextlib.suppress(OSError, ValueError):
        names = sorted(os.listdir(folder))  # noqa: PTH208 (names are faster than paths)
    names = [name for name in names if name.lower().endswith(".gguf") and name[:2] != "._"]
    projectors = list(filter(has_projector_name, names))
    return projectors, [name for name in names if name not in projectors]


def _fits(projector: ModelInfo, model: ModelInfo) -> bool:
    return projector.encoder is not None and projector.encoder.width in (0, model.embedding_width)


def named(name: str) -> ModelInfo:
    """The projector at a path that the user has given."""
    path = files.expand(name)
    try:
        entry = _described(path, path.stat().st_ctime_ns)
    except (OSError, ValueError):
        raise CannotSee(f"There is no projector at {name}.") from None
    if entry.encoder is None:
        why = entry.problem if entry.kind == "damaged" else "is not a vision projector (mmproj)"
        raise CannotSee(f"{name} {why}.")
    return entry


@functools.lru_cache(maxsize=8)
def _described(path: Path, changed: int) -> ModelInfo:
    return describe(path)


def require(model: ModelInfo, load: LoadSettings) -> ModelInfo:
    """The projector that these settings give a model."""
    cannot = f"{model.label} can't see images"
    if load.mmproj == OFF:
        raise CannotSee(f"{cannot}, since its projector is turned off with `--mmproj`.")
    projector = named(load.mmproj) if load.mmproj else model.projector
    if projector is None:
        raise CannotSee(
            f"{cannot}: it has no vision projector. Choose a model that has one, or name its "
            "mmproj file with `--mmproj`."
        )
    if not _fits(projector, model):
        raise CannotSee(f"{cannot}: {projector.name} is the projector of another model.")
    return projector


def in_use(model: ModelInfo, load: LoadSettings) -> ModelInfo | None:
    try:
        return require(model, load)
    except CannotSee:
        return None
