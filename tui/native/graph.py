"""Running single ggml operations on one device, outside any model."""

import contextlib
import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import OutOfMemory
from tui.native import tensors
from tui.native.runtime import ggml
from tui.native.tensors import F16, F32, I32, Tensor, TensorHeader, call

_TYPES = {np.dtype(np.float32): F32, np.dtype(np.float16): F16, np.dtype(np.int32): I32}
_ARENA_BYTES = 1 << 18


def quantize(values: NDArray[np.float32], ggml_type: int) -> NDArray[np.uint8]:
    """Quantize each row of `values` to `ggml_type`, and return the raw bytes."""
    *rows, columns = values.shape
    row_bytes = ggml("ggml_row_size", c_size_t, c_int, c_int64)(ggml_type, columns)
    source, result = np.ascontiguousarray(values), np.empty((*rows, row_bytes), np.uint8)
    arguments = (c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p)
    ggml("ggml_quantize_chunk", c_size_t, *arguments)(
        ggml_type, source.ctypes.data, result.ctypes.data, 0, values.size // columns, columns, None
    )
    return result


class Graph(contextlib.ExitStack):
    """A ggml graph whose memory is freed on leaving the `with` block.

    Shapes are in numpy's order, with the contiguous axis last.
    """

    def __init__(self, device: int | None = None) -> None:
        """With no `device`, it runs on the CPU."""
        super().__init__()
        self._is_on_cpu = device is None
        self._device = device

    def __enter__(self) -> Self:
        self._arena = tensors.new_arena(_ARENA_BYTES)
        self.callback(call, "ggml_free", self._arena)
        if self._is_on_cpu:
            self._backend = call("ggml_backend_cpu_init")
            self._device = call("ggml_backend_get_device", self._backend)
        else:
            self._backend = call("ggml_backend_dev_init", self._device, None)
        self.callback(call, "ggml_backend_free", self._backend)
        self._buffer_type = call("ggml_backend_dev_buffer_type", self._device)
        return super().__enter__()

    def tensor(self, data: NDArray[Any], ggml_type: int | None = None) -> Tensor:
        """A tensor holding `data`. If `ggml_type` is given, each row of `data` is raw bytes."""
        tensor = self._new_tensor(data, ggml_type)
        self._allocate(tensor, self._buffer_type)
        self.fill(tensor, data)
        return tensor

    def pinned(self, data: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """A copy in the memory from which the device reads fastest, valid within the block."""
        if not (buffer_type := call("ggml_backend_dev_host_buffer_type", self._device)):
            return data
        base = call("ggml_backend_buffer_get_base", self._buffer(buffer_type, data.nbytes))
        copy = np.frombuffer(
            memoryview((ctypes.c_uint8 * data.nbytes).from_address(base)), np.uint8
        )
        copy[:] = data.ravel()
        return copy

    def is_repacked(self, weights: Tensor) -> bool:
        buffer = TensorHeader.from_address(weights).buffer
        return bool(call("ggml_backend_buffer_get_type", buffer) != self._buffer_type)

    def weights(self, data: NDArray[np.uint8], ggml_type: int, experts: bool = False) -> Tensor:
        """A weight tensor, in the buffer type that llama.cpp's loader would choose for it."""
        tensor = self._new_tensor(data, ggml_type)
        ggml("ggml_set_name", c_void_p, c_void_p, c_char_p)(tensor, b"trial.weight")
        header = TensorHeader.from_address(tensor)
        row = np.empty((1 if experts else header.shape[2], 1, header.shape[0]), np.float32)
        ids = [self._new_tensor(np.empty((1, 1), np.int32))] if experts else []
        use = call(
            "ggml_mul_mat_id" if experts else "ggml_mul_mat",
            *(self._arena, tensor, self._new_tensor(row), *ids),
        )
        supports = ggml("ggml_backend_dev_supports_op", c_bool, c_void_p, c_void_p)
        for buffer_type in (*self._extra_buffer_types(), self._buffer_type):
            header.buffer = self._buffer(buffer_type, 0)
            if supports(self._device, use):
                break
        header.buffer = None
        self._allocate(tensor, buffer_type)
        self.fill(tensor, data)
        return tensor

    def operation(
        self, name: str, *sources: Tensor | None, numbers: Sequence[float] = ()
    ) -> Tensor:
        """Add a call of the ggml function `name` to the graph, without computing it."""
        arguments = [c_void_p] * (1 + len(sources)) + [c_float] * len(numbers)
        result: Tensor = ggml(name, c_void_p, *arguments)(self._arena, *sources, *numbers)
        self._allocate(result, self._buffer_type)
        return result

    def swap_axes(self, tensor: Tensor) -> Tensor:
        """A view with the two middle axes swapped, as attention expects of a KV cache."""
        permute = ggml("ggml_permute", c_void_p, c_void_p, c_void_p, *[c_int] * 4)
        view: Tensor = permute(self._arena, tensor, 0, 2, 1, 3)
        call("ggml_backend_view_init", view)
        return view

    def compute(self, result: Tensor, threads: int) -> NDArray[np.float32]:
        """Compute `result`, and return it as a 4-D array."""
        new_graph = ggml("ggml_new_graph_custom", c_void_p, c_void_p, c_size_t, c_bool)
        graph = new_graph(self._arena, 16, False)
        call("ggml_build_forward_expand", graph, result)
        if self._is_on_cpu:
            ggml("ggml_backend_cpu_set_n_threads", None, c_void_p, c_int)(self._backend, threads)
        call("ggml_backend_graph_compute", self._backend, graph)
        values = np.empty(TensorHeader.from_address(result).shape[::-1], np.float32)
        tensors.read(result, values)
        return values

    def _new_tensor(self, data: NDArray[Any], ggml_type: int | None = None) -> Tensor:
        shape = list(data.shape[::-1])
        if ggml_type is None:
            ggml_type = _TYPES[data.dtype]
        else:
            blocks = shape[0] // ggml("ggml_type_size", c_size_t, c_int)(ggml_type)
            shape[0] = blocks * ggml("ggml_blck_size", c_int64, c_int)(ggml_type)
        return tensors.new_tensor(self._arena, ggml_type, shape)

    def _extra_buffer_types(self) -> list[int]:
        find = ggml("ggml_backend_reg_get_proc_address", c_void_p, c_void_p, c_char_p)
        registry = call("ggml_backend_dev_backend_reg", self._device)
        address = find(registry, b"ggml_backend_dev_get_extra_bufts")
        listed = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(self._device)
        types: list[int] = []
        while listed[len(types)]:
            types.append(listed[len(types)])
        return types

    def _buffer(self, buffer_type: int, size: int) -> int:
        return self._own(tensors.new_buffer(buffer_type, size))

    def _allocate(self, tensor: Tensor, buffer_type: int) -> None:
        self._own(tensors.allocate(tensor, buffer_type))

    def _own(self, buffer: int | None) -> int:
        if not buffer:
            raise OutOfMemory("Out of memory while testing the kernels.")
        self.callback(call, "ggml_backend_buffer_free", buffer)
        return buffer

    def fill(self, tensor: Tensor, data: NDArray[Any]) -> None:
        tensors.write(tensor, np.ascontiguousarray(data))
