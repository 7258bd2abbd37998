"""The record of the files that draftdeck downloaded or converted. No others may be deleted."""

import contextlib
import json
import os
from pathlib import Path

from tui.base import files
from tui.base.errors import DeckError, os_reason

PARTIAL = ".draftdeck.incomplete"  # ends the name of a file that is being downloaded


class Owned:
    """Maps a model's path to the files that came with it: shards, cache blobs, source weights."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def _read(self) -> dict[str, list[str]]:
        try:
            record = files.read_json(self._path, 1 << 26)
        except DeckError:
            return {}
        return record if isinstance(record, dict) else {}

    def has(self, model: str) -> bool:
        return _owns(self._read(), model)

    def unshared(self) -> dict[Path, set[Path]]:
        """Each model's files, less those that a model on disk needs too."""
        record = {Path(model): set(map(Path, names)) for model, names in self._read().items()}
        needed = {path for model, paths in record.items() if files.exists(model) for path in paths}
        return {model: paths - needed for model, paths in record.items()}

    def add(self, model: Path, created: list[Path], sources: list[Path]) -> None:
        """Record the files that were `created` for a model, and the `sources` that it used.

        A source is recorded only if draftdeck created it, since another tool may own it.
        """
        with files.locked(self._path):
            record = self._read()
            recorded = {name for names in record.values() for name in names}
            used = {str(path) for file in (*sources, *created) for path in (file, _blob_of(file))}
            names = {*record.get(str(model), ()), *map(str, created), *(used & recorded)}
            record[str(model)] = sorted(names)
            files.write_atomic(self._path, json.dumps(record, indent=1).encode())

    def delete(self, model: str) -> None:
        with files.locked(self._path):
            record = self._read()
            if not _owns(record, model):
                raise DeckError(f"draftdeck didn't fetch {model}, so it won't delete it.")
            names = record.pop(model, [])
            shared = {name for others in record.values() for name in others}
            unshared = {Path(name) for name in names if name not in shared}
            unshared |= {Path(model)} if model.endswith(PARTIAL) else set()
            for partial in (path for path in unshared if path.name.endswith(PARTIAL)):
                _require_not_downloading(partial)
            for path in unshared - _linked_elsewhere(unshared):
                try:
                    _delete(path)
                except OSError as error:
                    raise DeckError(f"Can't delete {path}: {os_reason(error)}.") from error
                with contextlib.suppress(OSError):
                    path.parent.rmdir()
            files.write_atomic(self._path, json.dumps(record, indent=1).encode())


def _owns(record: dict[str, list[str]], model: str) -> bool:
    """Another tool may have completed a download that draftdeck began."""
    is_unfinished = model in record and not files.exists(Path(model))
    return is_unfinished or model in record.get(model, ()) or model.endswith(PARTIAL)


def _require_not_downloading(partial: Path) -> None:
    if files.exists(partial):
        try:
            with files.locked(partial.with_name(partial.name.removesuffix(PARTIAL)), seconds=0):
                pass
        except DeckError:
            raise DeckError("It is still being downloaded. Stop that first.") from None


def _blob_of(path: Path) -> Path:
    """What a snapshot's link names. The blob may be a link in turn, which is not followed."""
    return Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else path


def _delete(path: Path) -> None:
    """A blob that came over Xet is a link into a store that the cache's repositories share.

    The hub's library deletes the stored file with the last link to it.
    """
    if path.parent.name == "blobs" and path.is_symlink():
        from huggingface_hub import DeleteCacheStrategy

        none: frozenset[Path] = frozenset()
        DeleteCacheStrategy(
            0, frozenset([path]), refs=none, repos=none, snapshots=none, cache_dir=path.parents[2]
        ).execute()
    path.unlink(missing_ok=True)  # the library only logs its failures


def _linked_elsewhere(paths: set[Path]) -> set[Path]:
    """The blobs among `paths` that a snapshot link outside `paths` uses, e.g. another tool's."""
    blobs = {path for path in paths if path.parent.name == "blobs"}
    snapshots = {path.parents[1] / "snapshots" for path in blobs}
    links = {link for folder in snapshots for link in folder.rglob("*") if link.is_symlink()}
    used = {link.resolve() for link in links - paths}
    return {blob for blob in blobs if blob.resolve() in used}
