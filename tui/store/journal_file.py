"""A journal's form on disk: JSON with a checksum, and a folder for its large values.

The JSON is written again at each pause in typing. An image or a long text is written once, to a
file that is named by its SHA-256.
"""

import hashlib
import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import msgspec

from tui.base import files
from tui.base.errors import DeckError
from tui.store import part_json

MAX_BYTES = 1 << 30
_VERSION = 2
_MAX_INLINE = 4096
_REFERENCE = "sha256"


class _Envelope(msgspec.Struct):
    version: int
    checksum: int = 0
    contents: msgspec.Raw = msgspec.Raw(b"")


def _to_version_2(data: bytes) -> _Envelope:
    """Version 1 had the contents beside the version, and no checksum."""
    document = json.loads(data)
    del document["version"]
    contents = json.dumps(document).encode()
    return _Envelope(2, zlib.crc32(contents), msgspec.Raw(contents))


class JournalFile:
    """Only the process that holds the journal's lock may use it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder = path.with_suffix(".values")
        self._digests: dict[str | bytes, str] = {}  # of the values that are in the folder

    def read(self, shape: Any) -> Any:
        data = files.read_limited(self._path, MAX_BYTES)
        try:
            envelope = msgspec.json.decode(data, type=_Envelope)
            if envelope.version > _VERSION:
                raise DeckError(f"{self._path} is from a newer draftdeck, and is left untouched.")
            if envelope.version == 1:
                envelope = _to_version_2(data)
            if zlib.crc32(contents := bytes(envelope.contents)) != envelope.checksum:
                raise ValueError("the checksum differs")
            return part_json.convert(json.loads(contents, object_hook=self._resolved), shape)
        except (OSError, *part_json.DECODE_ERRORS):
            raise DeckError(f"{self._path} may hold unsent text, but is damaged.") from None

    def _resolved(self, item: dict[str, Any]) -> Any:
        if item.keys() != {_REFERENCE}:
            return item
        data = (self._folder / str(item[_REFERENCE])).read_bytes()
        if hashlib.sha256(data).hexdigest() != item[_REFERENCE]:
            raise ValueError("the digest differs")
        return json.loads(data)

    def write(self, contents: object) -> None:
        used: dict[str | bytes, str] = {}

        def with_references(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: with_references(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [with_references(item) for item in value]
            if not isinstance(value, str | bytes) or len(value) <= _MAX_INLINE:
                return value
            used[value] = self._stored(value)
            return {_REFERENCE: used[value]}

        document = with_references(msgspec.to_builtins(contents, builtin_types=(bytes,)))
        data = msgspec.json.format(msgspec.json.encode(document))
        envelope = _Envelope(_VERSION, zlib.crc32(data), msgspec.Raw(data))
        files.write_atomic(self._path, msgspec.json.encode(envelope))
        self._digests, names = used, set(used.values())
        for path in self._folder.glob("*"):
            if path.name not in names:
                path.unlink()

    def _stored(self, value: str | bytes) -> str:
        if value not in self._digests:
            data = msgspec.json.encode(value)
            digest = hashlib.sha256(data).hexdigest()
            files.write_atomic(self._folder / digest, data)
            self._digests[value] = digest
        return self._digests[value]

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
        self._digests = {}
        shutil.rmtree(self._folder, ignore_errors=True)
