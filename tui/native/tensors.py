"""ggml's tensors and buffers, for the code that builds or changes a graph."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any

from numpy.typing import NDArray

from tui.native.runtime import ggml

F32, F16, I32, I64 = 0, 1, 26, 27

Tensor = int


class TensorHeader(ctypes.Structure):
    """ggml_tensor. Its shape and strides have the contiguous axis first."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("shape", c_int64 * 4),
        ("strides", c_size_t * 4),
        ("operation", c_int),
        ("parameters", c_int32 * 16),
        ("flags", c_int32),
        ("sources", c_void_p * 10),
        ("view_of", c_void_p),
        ("view_offset", c_size_t),
        ("data", c_void_p),
        ("name", c_char * 64),
        ("extra", c_void_p),
        ("padding", c_char * 8),
    )


class _Arena(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_data", c_bool))


def call(name: str, *pointers: int | None) -> Any:
    """Call a ggml function that takes pointers and returns a pointer."""
    return ggml(name, c_void_p, *[c_void_p] * len(pointers))(*pointers)


def new_arena(size: int) -> int:
    """Memory for tensors' headers, which `ggml_free` frees."""
    return int(ggml("ggml_init", c_void_p, _Arena)(_Arena(size, None, True)))


def new_tensor(arena: int, ggml_type: int, shape: Sequence[int]) -> Tensor:
    new = ggml("ggml_new_tensor", c_void_p, c_void_p, c_int, c_int, POINTER(c_int64))
    return int(new(arena, ggml_type, len(shape), (c_int64 * len(shape))(*shape)))


def new_buffer(buffer_type: int, size: int) -> int | None:
    """None if memory is short. `ggml_backend_buffer_free` frees it."""
    allocate = ggml("ggml_backend_buft_alloc_buffer", c_void_p, c_void_p, c_size_t)
    buffer: int | None = allocate(buffer_type, size)
    return buffer


def allocate(tensor: Tensor, buffer_type: int) -> int | None:
    """Give the tensor a `new_buffer` of its own."""
    size_of = ggml("ggml_backend_buft_get_alloc_size", c_size_t, c_void_p, c_void_p)
    if buffer := new_buffer(buffer_type, size_of(buffer_type, tensor)):
        base = call("ggml_backend_buffer_get_base", buffer)
        call("ggml_backend_tensor_alloc", buffer, tensor, base)
    return buffer


def write(tensor: Tensor, data: NDArray[Any]) -> None:
    _transfer("ggml_backend_tensor_set", tensor, data)


def read(tensor: Tensor, into: NDArray[Any]) -> None:
    _transfer("ggml_backend_tensor_get", tensor, into)


def _transfer(function: str, tensor: Tensor, data: NDArray[Any]) -> None:
    transfer = ggml(function, None, c_void_p, c_void_p, c_size_t, c_size_t)
    transfer(tensor, data.ctypes.data, 0, data.nbytes)
