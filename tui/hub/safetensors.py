"""Reading a safetensors file one tensor at a time."""

import math
import struct
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from tui.base.errors import DeckError

MAX_HEADER_BYTES = 16 << 20
_NUMPY_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_CHUNK_VALUES = 1 << 22


class _TensorEntry(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def read(self, dtype: type[np.floating]) -> NDArray[np.floating]:
        """The values as `dtype`. Converting in chunks avoids a second full-size array."""
        result = np.empty(math.prod(self.shape), dtype)
        with self.path.open("rb") as handle, np.errstate(over="ignore", invalid="ignore"):
            handle.seek(self.offset)
            for start in range(0, len(result), _CHUNK_VALUES):
                part = result[start : start + _CHUNK_VALUES]
                values = np.fromfile(handle, _NUMPY_DTYPES[self.dtype], len(part))
                if self.dtype == "BF16":  # BF16 is the upper 16 bits of a float32
                    values = (values.astype(np.uint32) << 16).view(np.float32)
                part[:] = values
                if not np.isfinite(part).all():
                    raise DeckError(f"{self.path.name} holds values that F16 can't represent.")
        return result.reshape(self.shape)


def read_indexes(paths: list[Path]) -> dict[str, StoredTensor]:
    return {name: tensor for path in paths for name, tensor in read_index(path).items()}


def read_index(path: Path, skip: str | None = None) -> dict[str, StoredTensor]:
    """Tensors whose names end in `skip` are left out."""
    size = path.stat().st_size
    with path.open("rb") as handle:
        (length,) = struct.unpack("<Q", handle.read(8).ljust(8, b"\xff"))
        if length > min(MAX_HEADER_BYTES, size - 8):
            raise DeckError(f"{path.name} is incomplete or not safetensors: its header is cut.")
        try:
            raw = msgspec.json.decode(handle.read(length), type=dict[str, msgspec.Raw])
            raw.pop("__metadata__", None)
            entries = {
                name: msgspec.json.decode(item, type=_TensorEntry) for name, item in raw.items()
            }
        except (msgspec.MsgspecError, ValueError, RecursionError) as error:
            raise DeckError(f"{path.name} has a damaged header: {error}.") from None
    tensors = {}
    for name, entry in entries.items():
        if skip and name.endswith(skip):
            continue
        if entry.dtype not in _NUMPY_DTYPES:
            raise DeckError(f"{path.name} stores {name} as {entry.dtype}, which isn't supported.")
        start, end = entry.data_offsets
        valid_shape = len(entry.shape) <= 4 and all(0 < side < 1 << 40 for side in entry.shape)
        item_bytes = np.dtype(_NUMPY_DTYPES[entry.dtype]).itemsize
        if not valid_shape or start < 0 or end - start != math.prod(entry.shape) * item_bytes:
            raise DeckError(f"{path.name} has a damaged header: the shape of {name} is wrong.")
        if 8 + length + end > size:
            raise DeckError(f"{path.name} is incomplete: it is cut short in the weights.")
        tensors[name] = StoredTensor(path, entry.dtype, tuple(entry.shape), 8 + length + start)
    return tensors
