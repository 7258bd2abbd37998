"""The file of the kernels' measured speeds."""

import contextlib
from pathlib import Path

import msgspec

from tui.base import files
from tui.base.errors import DeckError

_MAX_BYTES = 1 << 20


def read(path: Path) -> dict[str, float]:
    """Empty if the file is missing or damaged."""
    return files.read_cache(path, dict[str, float]) or _from_version_1(path)


def _from_version_1(path: Path) -> dict[str, float]:
    """Version 1 is a bare JSON object, with no checksum."""
    with contextlib.suppress(DeckError, msgspec.ValidationError):
        speeds = msgspec.convert(files.read_json(path, _MAX_BYTES), dict[str, float])
        files.write_cache(path, speeds)
        return speeds
    return {}
