"""The model library: one entry for each model, cached between scans."""

import hashlib
import importlib.metadata
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from tui import __version__
from tui.base import files, text
from tui.base.errors import DeckError
from tui.library import feature_heads, measure_memory, ollama, revisions
from tui.library.describe import describe, model_name, shard_paths
from tui.library.fingerprint import fingerprint
from tui.library.info import ModelInfo
from tui.library.last_seen import LastSeen
from tui.library.projectors import ProjectorFinder
from tui.library.refs import HubRef, parse_ref
from tui.library.stores import Found, discover

_CACHE_FORMAT = 11  # raise it when an entry gains a field


class NotOnDisk(DeckError):
    """The name is a hub reference that hasn't been fetched."""

    def __init__(self, ref: HubRef, near: ModelInfo | None = None) -> None:
        """`near` is the local file to use unless the repository has a better match."""
        super().__init__(f"{ref} is not on this machine. Fetch it with `draftdeck pull {ref}`.")
        self.ref = ref
        self.near = near


class Catalog:
    def __init__(
        self, models_dir: Path, folders: Callable[[], Sequence[Path]], cache: Path
    ) -> None:
        self._models_dir = models_dir
        self._folders = folders
        # The llama.cpp build decides which files load and how much memory they need.
        build = importlib.metadata.version("llama-cpp-python")
        self._cache_file = cache / f"library-{_CACHE_FORMAT}-{__version__}-{build}.json"
        self._cached: dict[str, ModelInfo] | None = None
        self._read: dict[str, ModelInfo] = {}  # also files that no scan has cached
        self._last_seen = LastSeen(cache / "last-seen.json")
        self._lock = threading.Lock()

    def _cached_entries(self) -> dict[str, ModelInfo]:
        with self._lock:
            if self._cached is None:
                self._cached = files.read_cache(self._cache_file, dict[str, ModelInfo]) or {}
            return self._cached

    def _cache_what_was_read(self) -> None:
        """So that the next run needs no dry run for a file that was named by its path."""
        cached, read = self._cached_entries(), self._read.copy()
        if read.keys() - cached.keys():
            self._cached = {k: replace(v, name="", path="") for k, v in read.items()} | cached
            files.write_cache(self._cache_file, self._cached)

    def _discover(self) -> Iterator[Found]:
        return discover(self._models_dir, self._folders())

    def scan(self) -> Iterator[ModelInfo]:
        """Yield each model as soon as its header is read. Each Ollama tag is its own entry."""
        cached = self._cached_entries()
        current: dict[str, ModelInfo] = {}
        seen: set[tuple[str, str | None]] = set()
        listed: dict[Path, ModelInfo] = {}
        projectors = ProjectorFinder(self._file_entry)
        for found in self._discover():
            identity = _identity(found.path)
            if (entry := (identity, found.tag.name if found.tag else None)) in seen:
                continue
            seen.add(entry)
            info = current.get(identity) or self._described(found.path)
            if _may_be_cached(info):
                current[identity] = replace(info, name="", path="")
            listed[found.path] = info = _with_location(info, found)
            yield _with_projector(info, found, projectors)
        self._last_seen.note(listed)
        if current.keys() != cached.keys():
            self._cached = current
            files.write_cache(self._cache_file, current)

    def feature_heads(self) -> Iterator[ModelInfo]:
        """The EAGLE-3, DFlash and DSpark heads. Unlike a scan, this describes no other file."""
        places = (found for found in self._discover() if feature_heads.may_be_one(found.path))
        return (info for info in map(self._entry, places) if info.feature_head)

    def models(self) -> list[ModelInfo]:
        return sorted(self.scan(), key=lambda info: info.name.lower())

    def find(self, name: str, as_draft: bool = False) -> ModelInfo:
        """Resolve a path, a library name or owner/repo[:TAG] to a model."""
        path = files.expand(name)
        if files.exists(path) and not os.path.isdir(path):  # noqa: PTH112
            self._last_seen.note({path: (model := self._entry_at(path.absolute()))})
            self._cache_what_was_read()
            return model
        models, ref = self.models(), parse_ref(name)
        wanted = model_name(Path(name)).lower() if "/" not in name else name.lower()
        named = [info for info in models if info.name.lower() == wanted]
        tagged = [info for info in models if ollama.is_named(info, name)]
        matches = _eligible(named, as_draft) or _eligible(tagged, as_draft)
        matches = matches or named
        if not matches and ref and not tagged:
            return self.fetched(ref, as_draft)
        matches = matches or tagged
        if not matches and files.exists(path):
            raise DeckError(f"{name} is a folder. Name a GGUF file in it.")
        if not matches and ("/" in name or name.lower().endswith(".gguf")):
            raise DeckError(f"No such file: {name}. `draftdeck models` lists what is here.")
        # No partial match of tags: rook:1b isn't rook:1b-base.
        if not matches and wanted and ":" not in wanted:
            partial = [info for info in models if wanted in info.name.lower()]
            matches = (
                _eligible(partial, as_draft) or [m for m in partial if m.is_refused] or partial
            )
        if not matches:
            hint = text.suggestion(name, (info.name for info in models))
            raise DeckError(f"No model is named {name}.{hint} `draftdeck models` lists them.")
        return _single_match(name, matches)

    def fetched(self, ref: HubRef, as_draft: bool = False) -> ModelInfo:
        """The local file that a hub reference names.

        Raises `NotOnDisk` if there is none, or if only the repository's file list can tell whether
        a local file is the one meant.
        """
        in_repo = [f for f in self._discover() if (f.repo or "").lower() == ref.repo.lower()]
        local = {
            path: self._entry(found)
            for path, found in revisions.files_of_revision(in_repo, ref.revision).items()
        }
        # A head must not be mistaken for its model while the model is still downloading.
        eligible = [path for path, info in local.items() if info.usable]
        if ref.file or (as_draft and not eligible):
            eligible += [path for path, info in local.items() if info.is_head]
        if chosen := ref.certain_match(eligible):
            return local[chosen]
        near = ref.choose(eligible) or ref.choose(p for p, info in local.items() if info.is_refused)
        raise NotOnDisk(ref, local[near] if near else None)

    def find_moved(self, name: str, as_draft: bool = False) -> ModelInfo:
        """Like `find`, but if the path is gone, look in the library for its name and weights."""
        try:
            return self.find(name, as_draft)
        except NotOnDisk:
            raise
        except DeckError:
            path = shard_paths(files.expand(name))[0]
            namesakes = [m for m in self.scan() if Path(m.path).name == path.name and m.can_draft]
            if not namesakes or "/" not in name:
                raise
            if same := [m for m in namesakes if self._last_seen.was_at(path, m)]:
                return same[0]
            raise DeckError(
                f"No such file: {name}. {namesakes[0].path} has that name, but may be another "
                "model. If it is the one, choose it again."
            ) from None

    def current(self, model: ModelInfo) -> ModelInfo:
        """The entry as it is now, since the file may have been replaced after it was listed."""
        path = Path(model.path)
        return model if self._described(path).key == model.key else self._entry_at(path)

    def _entry_at(self, path: Path) -> ModelInfo:
        """One file's entry, as a scan would give it.

        If several Ollama tags share the file, prefer one with no adapter and the fewest defaults.
        """
        identity = _identity(path)
        places = [found for found in self._discover() if _identity(found.path) == identity]

        def rank(found: Found) -> tuple[bool, bool, int]:
            tag = found.tag
            return (
                found.path != path,
                bool(tag and tag.has_adapter),
                len(tag.defaults if tag else ()),
            )

        return self._entry(min(places, key=rank, default=Found(path, "folder")))

    def _entry(self, found: Found) -> ModelInfo:
        info = _with_location(self._described(found.path), found)
        return _with_projector(info, found, ProjectorFinder(self._file_entry))

    def _file_entry(self, path: Path) -> ModelInfo:
        return _with_location(self._described(path), Found(path, "folder"))

    def _described(self, path: Path) -> ModelInfo:
        identity = _identity(path)
        info = self._cached_entries().get(identity) or self._read.get(identity) or describe(path)
        if _may_be_cached(info):
            self._read[identity] = info
        return info


def _may_be_cached(info: ModelInfo) -> bool:
    """A failed read or dry run may be temporary."""
    return info.kind != "damaged" and not measure_memory.failures(info)


def _identity(path: Path) -> str:
    """An id shared by all links to, and shards of, one model. It changes when a file does."""
    stats: list[object] = []
    for shard in shard_paths(path):
        try:
            status = shard.stat()
        except OSError:
            return f"unreadable {shard}"
        stats.append((status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))
    return hashlib.sha256(repr(stats).encode()).hexdigest()[:24]


def _with_location(info: ModelInfo, found: Found) -> ModelInfo:
    info = replace(
        info,
        name=text.wellformed(model_name(found.path)),
        path=str(found.path if info.kind == "damaged" else shard_paths(found.path)[0]),
        source=found.source,
        repo=found.repo,
    )
    return ollama.with_tag(info, found.tag) if found.tag else info


def _with_projector(info: ModelInfo, found: Found, projectors: ProjectorFinder) -> ModelInfo:
    if not info.usable:
        return info
    if found.tag:
        blob = found.tag.projector
        return replace(info, projector=projectors.at(blob, info)) if blob else info
    return replace(info, projector=projectors.beside(info))


def _eligible(models: list[ModelInfo], as_draft: bool) -> list[ModelInfo]:
    """The models that can be a target (or a draft), so other files never make a name ambiguous."""
    return [info for info in models if (info.can_draft if as_draft else info.usable)]


def _single_match(name: str, matches: list[ModelInfo]) -> ModelInfo:
    """The single match. Copies count as one, as do Ollama tags that differ only in name."""
    distinct = {(info.key, info.defaults): info for info in matches}.values()
    if len(distinct) > 1 and len({(info.name, fingerprint(info)) for info in distinct}) > 1:
        choices = ", ".join(info.setting for info in matches[:5])
        raise DeckError(f"{name} matches {len(matches)} models. Name one of them: {choices}")
    return matches[0]
