"""The weights that each name has stood for in requests for embeddings. An index outlasts a run."""

import json
from pathlib import Path

import msgspec

from tui.base import files
from tui.base.errors import DeckError
from tui.library.fingerprint import fingerprint
from tui.library.info import ModelInfo

_MAX_BYTES = 16 << 20


class EmbeddingNames:
    def __init__(self, path: Path) -> None:
        self.path = path

    def _read(self) -> dict[str, str]:
        stored = files.read_json(self.path, _MAX_BYTES) if files.exists(self.path) else {}
        try:
            return msgspec.convert(stored, dict[str, str])
        except msgspec.ValidationError as error:
            raise DeckError(f"{self.path} is damaged: {error}.") from None

    def meaning(self, name: str) -> str | None:
        """A fingerprint, or None for a name that is new."""
        return self._read().get(name.casefold())

    def bind(self, name: str, model: ModelInfo) -> str:
        """The name's meaning, which is this model unless another request has come first."""
        with files.locked(self.path):
            names = self._read()
            meant = names.setdefault(name.casefold(), fingerprint(model))
            files.write_atomic(self.path, json.dumps(names, indent=1).encode())
        return meant
