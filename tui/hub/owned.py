"""The record of the files that draftdeck downloaded or converted. No others may be deleted."""

import contextlib
import json
from pathlib import Path

from tui.base import files
from tui.base.errors import DeckError, os_reason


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
        return model in self._read()

    def add(self, model: Path, created: list[Path], sources: list[Path]) -> None:
        """Record the files that were `created` for a model, and the `sources` that it used.

        A source is recorded only if draftdeck created it, since another tool may own it.
        """
        with files.locked(self._path):
            record = self._read()
            recorded = {name for names in record.values() for name in names}
            used = {str(path) for source in sources for path in (source, source.resolve())}
            names = {*record.get(str(model), ()), *map(str, created), *(used & recorded)}
            record[str(model)] = sorted(names)
            files.write_atomic(self._path, json.dumps(record, indent=1).encode())

    def delete(self, model: str) -> None:
        with files.locked(self._path):
            record = self._read()
            if model not in record:
                raise DeckError(f"draftdeck didn't fetch {model}, so it won't delete it.")
            names = record.pop(model)
            shared = {name for others in record.values() for name in others}
            unshared = {Path(name) for name in names if name not in shared}
            for path in unshared - _linked_elsewhere(unshared):
                try:
                    path.unlink(missing_ok=True)
                except OSError as error:
                    raise DeckError(f"Can't delete {path}: {os_reason(error)}.") from error
                with contextlib.suppress(OSError):
                    path.parent.rmdir()
            files.write_atomic(self._path, json.dumps(record, indent=1).encode())


def _linked_elsewhere(paths: set[Path]) -> set[Path]:
    """The blobs among `paths` that a snapshot link outside `paths` uses, e.g. another tool's."""
    blobs = {path.resolve(): path for path in paths if path.parent.name == "blobs"}
    snapshots = {path.parents[1] / "snapshots" for path in blobs.values()}
    links = {link for folder in snapshots for link in folder.rglob("*") if link.is_symlink()}
    return {blobs[blob] for link in links - paths if (blob := link.resolve()) in blobs}
