"""The library: one entry a model, remembered between scans."""

import hashlib
import importlib.metadata
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from tui import __version__, files, text
from tui.errors import DeckError
from tui.library.describe import describe, model_name, shard_paths
from tui.library.info import ModelInfo
from tui.library.refs import HubRef, parse_ref
from tui.library.stores import Found, discover

_CACHE_FORMAT = 5  # raise it when an entry gains a field


class NotOnDisk(DeckError):
    """The name is a hub reference that hasn't been fetched."""

    def __init__(self, ref: HubRef) -> None:
        super().__init__(f"{ref} is not on this machine. Fetch it with `draftdeck pull {ref}`.")
        self.ref = ref


class Catalog:
    def __init__(self, own: Path, folders: Sequence[Path], cache: Path) -> None:
        self._own = own
        self._folders = folders
        # What can be loaded, and what it needs, depends on the build of llama.cpp.
        build = importlib.metadata.version("llama-cpp-python")
        self._cache_file = cache / f"library-{_CACHE_FORMAT}-{__version__}-{build}.json"
        self._known: dict[str, ModelInfo] | None = None
        self._lock = threading.Lock()

    def scan(self) -> Iterator[ModelInfo]:
        """Yield each model as soon as it is read."""
        with self._lock:
            if self._known is None:
                self._known = files.read_cache(self._cache_file, dict[str, ModelInfo]) or {}
            known = self._known
        current: dict[str, ModelInfo] = {}
        seen: set[str] = set()
        for found in discover(self._own, self._folders):
            identity = _identity(found.path)
            if identity in seen:
                continue
            seen.add(identity)
            info = known.get(identity) or describe(found.path)
            if info.kind != "damaged":  # its problem may pass without the file changing
                current[identity] = replace(info, name="", path="")
            yield _placed(info, found)
        if current.keys() != known.keys():
            self._known = current
            files.write_cache(self._cache_file, current)

    def models(self) -> list[ModelInfo]:
        return sorted(self.scan(), key=lambda info: info.name.lower())

    def find(self, name: str, as_draft: bool = False) -> ModelInfo:
        """The model that a path, a library name or owner/repo[:QUANT] stands for."""
        path = files.expand(name)
        if files.exists(path) and not os.path.isdir(path):  # noqa: PTH112
            return self._at(path.absolute())
        models = self.models()
        ref = parse_ref(name)
        wanted = model_name(Path(name)).lower() if "/" not in name else name.lower()
        matches = [info for info in models if info.name.lower() == wanted]
        if not matches and ref:
            return _fetched(ref, models, heads_too=as_draft)
        if not matches and files.exists(path):
            raise DeckError(f"{name} is a folder. Name a GGUF file in it.")
        if not matches and ("/" in name or name.lower().endswith(".gguf")):
            raise DeckError(f"No such file: {name}. `draftdeck models` lists what is here.")
        matches = matches or [info for info in models if wanted and wanted in info.name.lower()]
        # A head's name holds its model's.
        matches = [info for info in matches if as_draft or not info.is_head] or matches
        if not matches:
            hint = text.suggestion(name, (info.name for info in models))
            raise DeckError(f"No model is named {name}.{hint} `draftdeck models` lists them.")
        if len({(info.name, info.size_bytes) for info in matches}) > 1:
            choices = ", ".join(info.path for info in matches[:5])
            raise DeckError(f"{name} fits {len(matches)} models. Name one by its path: {choices}")
        return matches[0]

    def fetched(self, ref: HubRef) -> ModelInfo:
        return _fetched(ref, self.models())

    def find_moved(self, name: str, as_draft: bool = False) -> ModelInfo:
        """Like `find`, but a file that has left its place is looked for by name."""
        try:
            return self.find(name, as_draft)
        except NotOnDisk:
            raise
        except DeckError:
            wanted = shard_paths(Path(name))[0].name
            same = [m for m in self.scan() if Path(m.path).name == wanted and m.can_draft]
            if len({info.size_bytes for info in same}) != 1:
                raise
            return same[0]

    def _at(self, path: Path) -> ModelInfo:
        """One file's entry, with the name and source that a scan would give it."""
        identity = _identity(path)
        found = next(
            (f for f in discover(self._own, self._folders) if _identity(f.path) == identity),
            Found(path, "folder"),
        )
        return _placed((self._known or {}).get(identity) or describe(found.path), found)


def _identity(path: Path) -> str:
    """Equal for all links to, and shards of, one model. It changes when a file does."""
    facts: list[object] = []
    for shard in shard_paths(path):
        try:
            status = shard.stat()
        except OSError:
            return f"unreadable {shard}"
        facts.append((status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _placed(info: ModelInfo, found: Found) -> ModelInfo:
    return replace(
        info,
        name=text.wellformed(found.name or model_name(found.path)),
        path=str(found.path if info.kind == "damaged" else shard_paths(found.path)[0]),
        source=found.source,
        repo=found.repo,
    )


def _fetched(ref: HubRef, models: list[ModelInfo], heads_too: bool = False) -> ModelInfo:
    here = [info for info in models if (info.repo or "").lower() == ref.repo.lower()]
    # A head must not be taken for a model whose download is yet to finish.
    ours = {info.path: info for info in here if info.usable}
    if ref.file or (heads_too and not ours):
        ours |= {info.path: info for info in here if info.is_head}
    chosen = ref.choose(list(ours))
    if chosen is None:
        raise NotOnDisk(ref)
    return ours[chosen]
