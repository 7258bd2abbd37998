"""The weights that each path last held, by which a model that has moved is recognized."""

import hashlib
import os
import threading
from collections.abc import Mapping
from pathlib import Path

from tui.base import files
from tui.library.describe import shard_paths
from tui.library.fingerprint import fingerprint
from tui.library.info import ModelInfo

_Seen = dict[str, tuple[str, str]]  # by place: the model's key and its fingerprint


class LastSeen:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock = threading.Lock()

    def _read(self) -> _Seen:
        return files.read_cache(self._file, _Seen) or {}

    def note(self, models: Mapping[Path, ModelInfo]) -> None:
        with self._lock:
            seen = self._read()
            changed = {
                _place(path): (model.key, fingerprint(model))
                for path, model in models.items()
                if model.can_draft and model.key not in seen.get(_place(path), ())
            }
            if changed:
                files.write_cache(self._file, seen | changed)

    def was_at(self, path: Path, model: ModelInfo) -> bool:
        return fingerprint(model) in self._read().get(_place(path), ())


def _place(path: Path) -> str:
    """A digest, since a path need not be valid UTF-8."""
    return hashlib.sha256(os.fsencode(shard_paths(path.absolute())[0])).hexdigest()[:24]
