"""Reading rows of a matrix from its GGUF file, since a backend may have rearranged its copy."""

import ctypes
import glob
import os
import re
from collections.abc import Iterator, Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tui.native.runtime import ggml
from tui.native.tensors import TensorHeader, call

_FIRST_PART = re.compile(r"(.*)-00001(-of-\d{5}\.gguf)")


class _Parameters(ctypes.Structure):
    """gguf_init_params"""

    _fields_ = (("no_data", c_bool), ("arena", c_void_p))


class FileRows:
    """The file stays open, so it may be moved or deleted meanwhile."""

    def __init__(self, files: Sequence[Path], matrix: TensorHeader) -> None:
        """Raises `OSError` if none of the models' files has the matrix."""
        self._row_bytes: int = matrix.strides[1]
        for path in (part for file in files for part in _parts(file)):
            if start := _offset(path, matrix):
                self._start, self._file = start, os.open(path, os.O_RDONLY)
                return
        raise FileNotFoundError(matrix.name)

    def read(self, rows: NDArray[np.intp]) -> NDArray[np.uint8]:
        data = np.zeros((len(rows), self._row_bytes), np.uint8)
        starts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist()]
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=True):
            offset = self._start + int(rows[start]) * self._row_bytes
            os.preadv(self._file, [data[start:end].data], offset)
        return data

    def close(self) -> None:
        os.close(self._file)


def matrix_in(path: Path, name: str) -> TensorHeader | None:
    """The type and the shape of a file's tensor."""
    arena = c_void_p()
    if not (header := _read_header(path, ctypes.addressof(arena))):
        return None
    try:
        found = ggml("ggml_get_tensor", c_void_p, c_void_p, c_char_p)(arena, name.encode())
        return TensorHeader.from_buffer_copy(TensorHeader.from_address(found)) if found else None
    finally:
        call("ggml_free", arena.value)
        call("gguf_free", header)


def _read_header(path: Path, arena: int | None = None) -> int | None:
    read = ggml("gguf_init_from_file", c_void_p, c_char_p, _Parameters)
    header: int | None = read(os.fsencode(path), _Parameters(True, arena))
    return header


def _parts(path: Path) -> Iterator[Path]:
    if split := _FIRST_PART.fullmatch(path.name):
        return path.parent.glob(f"{glob.escape(split[1])}-?????{split[2]}")
    return iter([path])


def _offset(path: Path, matrix: TensorHeader) -> int | None:
    if not (header := _read_header(path)):
        return None
    try:
        index = ggml("gguf_find_tensor", c_int64, c_void_p, c_char_p)(header, matrix.name)
        if index < 0:
            return None
        kind = ggml("gguf_get_tensor_type", c_int, c_void_p, c_int64)(header, index)
        size, offset = (
            ggml(f"gguf_get_tensor_{what}", c_size_t, c_void_p, c_int64)(header, index)
            for what in ("size", "offset")
        )
        start: int = ggml("gguf_get_data_offset", c_size_t, c_void_p)(header) + offset
        return start if (kind, size) == (matrix.type, matrix.strides[2]) else None
    finally:
        call("gguf_free", header)
