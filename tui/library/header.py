"""Reading a GGUF header, quickly and without trusting it."""

import hashlib
import math
import os
import stat
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tui.base.errors import DeckError, os_reason

MAX_HEADER_BYTES = 256 << 20
MAX_KEYS = 65_536
MAX_TENSORS = 65_536
MAX_ITEMS = 4_000_000
MAX_STRING_BYTES = 64 << 20
VOCABULARY_BLOCK = 2048
_SAMPLE_BYTES = 1024

TOKENS = "tokenizer.ggml.tokens"
TOKEN_TYPES = "tokenizer.ggml.token_type"

_STRING, _ARRAY = 8, 9
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_SMALL_ARRAY = 4096
_OLD_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg", b"ggml", b"ggmf", b"ggjt")
_unpack_length = struct.Struct("<Q").unpack_from


class BadFile(DeckError):
    """The message is a clause that completes "This file ..."."""


@dataclass(frozen=True)
class Tensor:
    name: str
    elements: int
    type: str
    offset: int
    size: int


@dataclass
class Header:
    metadata: dict[str, Any] = field(default_factory=dict)
    tensors: list[Tensor] = field(default_factory=list)
    vocabulary_size: int = 0
    # A digest of each block of token texts, so most vocabularies compare without rereading files.
    vocabulary_blocks: list[str] = field(default_factory=list)
    file_size: int = 0
    weights_start: int = 0

    def number(self, key: str, default: int = 0) -> int:
        value = self.metadata.get(key)
        return value if isinstance(value, int) and 0 <= value < 1 << 32 else default

    def text(self, key: str) -> str:
        value = self.metadata.get(key)
        return value if isinstance(value, str) else ""


def read_header(path: Path, with_tokens: bool = False) -> Header:
    """Raises `BadFile`. Long arrays are left out, unless `with_tokens` asks for the vocabulary."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise BadFile("is unreadable: it is not a regular file")
        with path.open("rb") as handle:
            return _Reader(handle.read, os.fstat(handle.fileno()).st_size, with_tokens).read()
    except OSError as error:
        raise BadFile(f"is unreadable: {os_reason(error)}") from error


def read_start(read: Callable[[int], bytes], file_size: int) -> Header:
    """The header of a remote file. `read(n)` returns the next `n` bytes, or more."""
    return _Reader(read, file_size, with_tokens=False).read()


def sample_weights(path: Path, header: Header) -> str:
    """A digest of a sample from every tensor, since a fine-tune may change only some tensors."""
    digest = hashlib.sha256()
    try:
        with path.open("rb", buffering=0) as handle:
            for tensor in header.tensors:
                handle.seek(header.weights_start + tensor.offset + tensor.size // 2)
                digest.update(handle.read(min(_SAMPLE_BYTES, tensor.size // 2)))
    except OSError as error:
        raise BadFile(f"is unreadable: {os_reason(error)}") from error
    return digest.hexdigest()[:16]


def _identify_non_gguf(start: bytes) -> str:
    """Say what a file is, given that it doesn't start with the GGUF magic number."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not start:
        return "is empty. Download it again"
    if b"GGUF".startswith(start):
        return "is incomplete: it is cut short in the header. Download it again"
    if text.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model. Run `git lfs pull`"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml", b"<!--")):
        return "is an HTML page, not a model. Download the file itself, not its page"
    if start[:4] in _OLD_MAGICS:
        return "is in the old GGML format. Get a GGUF build of it"
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return "is safetensors, not GGUF. `draftdeck pull owner/repo` converts Llama checkpoints"
    return "is not a GGUF file"


class _Reader:
    def __init__(self, read: Callable[[int], bytes], file_size: int, with_tokens: bool) -> None:
        self._read = read
        self._with_tokens = with_tokens
        self._data = bytearray(read(1 << 16))
        self._offset = 0
        self._items_left = MAX_ITEMS
        self._header = Header(file_size=file_size)

    def read(self) -> Header:
        if self._data[:4] != b"GGUF":
            raise BadFile(_identify_non_gguf(bytes(self._data[:256])))
        _, version = self._unpack("4sI")
        if version not in (2, 3):
            raise BadFile(f"is GGUF version {version}, and only versions 2 and 3 can be read")
        tensors, keys = self._unpack("QQ")
        _check_limit(tensors, MAX_TENSORS, "tensors")
        _check_limit(keys, MAX_KEYS, "metadata keys")
        for _ in range(keys):
            key = self._string()
            self._header.metadata[key] = self._value(key)
        self._header.tensors = [self._tensor() for _ in range(tensors)]
        self._check_weights()
        return self._header

    def _buffer_until(self, end: int) -> None:
        """Make sure that the file is buffered up to offset `end`."""
        if end <= len(self._data):
            return
        if end <= self._header.file_size:
            _check_limit(end, MAX_HEADER_BYTES, "header bytes")
            self._data += self._read(end - len(self._data) + (1 << 20))
        if end > len(self._data):
            raise BadFile("is incomplete: it is cut short in the header. Download it again")

    def _advance(self, count: int) -> int:
        """Advance by `count` bytes, and return the offset at which they start."""
        self._buffer_until(self._offset + count)
        self._offset += count
        return self._offset - count

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        layout = "<" + layout
        return struct.unpack_from(layout, self._data, self._advance(struct.calcsize(layout)))

    def _bytes(self) -> bytes:
        (count,) = self._unpack("Q")
        _check_limit(count, MAX_STRING_BYTES, "bytes in one string")
        return bytes(self._data[self._advance(count) : self._offset])

    def _string(self) -> str:
        return self._bytes().decode(errors="replace")

    def _value(self, key: str) -> Any:
        (kind,) = self._unpack("I")
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._unpack(_scalar(kind))[0]
        kind, count = self._unpack("IQ")
        wanted = self._with_tokens and key in (TOKENS, TOKEN_TYPES)
        _check_limit(count, MAX_ITEMS, "items in one array")
        if kind != _STRING:
            if wanted or count <= _SMALL_ARRAY:
                self._count_items(count)
                return list(self._unpack(f"{count}{_scalar(kind)}"))
            self._advance(count * struct.calcsize("<" + _scalar(kind)))
            return None
        self._count_items(count)
        if wanted:
            return [self._bytes() for _ in range(count)]
        digests = [
            self._skip_strings(min(VOCABULARY_BLOCK, count - first), key == TOKENS)
            for first in range(0, count, VOCABULARY_BLOCK)
        ]
        if key == TOKENS:
            self._header.vocabulary_size, self._header.vocabulary_blocks = count, digests
        return None

    def _count_items(self, items: int) -> None:
        self._items_left -= items
        _check_limit(MAX_ITEMS - self._items_left, MAX_ITEMS, "array items")

    def _skip_strings(self, count: int, digest: bool) -> str:
        """Skip `count` strings, and return their digest if `digest` is set.

        This is the hot loop of a scan, so more of the file is read only when unpacking fails.
        """
        data, at = self._data, self._offset
        while True:
            try:
                for count in range(count, 0, -1):  # noqa: B007, B020 (a retry resumes from it)
                    at += 8 + _unpack_length(data, at)[0]
                break
            except (struct.error, OverflowError):
                self._buffer_until(at + 8)
        start = self._advance(at - self._offset)
        if not digest:
            return ""
        return hashlib.sha1(data[start:at], usedforsecurity=False).hexdigest()[:10]

    def _tensor(self) -> Tensor:
        from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType  # slow to import

        name = self._string()
        (dimensions,) = self._unpack("I")
        _check_limit(dimensions, 4, "dimensions in one tensor")
        *shape, kind, offset = self._unpack(f"{dimensions}QIQ")
        elements = math.prod(shape)
        _check_limit(elements, 1 << 44, "values in one tensor")
        if kind not in GGML_QUANT_SIZES:  # newer than the gguf package; left to llama.cpp
            return Tensor(name, elements, f"type {kind}", offset, elements // 8)
        block, block_bytes = GGML_QUANT_SIZES[kind]
        label = GGMLQuantizationType(kind).name
        return Tensor(name, elements, label, offset, elements // block * block_bytes)

    def _check_weights(self) -> None:
        if not self._header.tensors:
            return
        alignment = self._header.metadata.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment <= 0 or alignment & (alignment - 1):
            raise BadFile("is damaged: its alignment is not a power of two")
        start = self._offset + -self._offset % alignment
        self._header.weights_start = start
        needed = start + max(tensor.offset + tensor.size for tensor in self._header.tensors)
        if needed > self._header.file_size:
            raise BadFile(
                f"is incomplete: it is cut short in the weights, at {self._header.file_size:,} "
                f"of {needed:,} bytes. Download it again"
            )


def _scalar(kind: int) -> str:
    if kind not in _SCALARS:
        raise BadFile(f"is damaged: its header has a value of unknown type {kind}")
    return _SCALARS[kind]


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise BadFile(f"is damaged: it claims {count:,} {what}, and the limit is {limit:,}")
