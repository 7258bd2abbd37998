"""Making a drafter's context compute only some rows of its output matrix, on any device.

The rows are copied to a matrix of their own. In each graph that llama.cpp builds, the product with
the output matrix is replaced by one with that copy, scattered among logits of -inf. llama.cpp does
the same for a head with a `d2t` tensor, so all that follows the product works unchanged.

llama.cpp shows a new graph only to a backend sampler. So this registers one that samples nothing,
for a sequence that doesn't exist.
"""

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_float, c_int, c_int64, c_uint32, c_void_p

import numpy as np
from numpy.typing import NDArray

from tui.native import tensors
from tui.native.context import Context
from tui.native.file_rows import FileRows
from tui.native.runtime import ggml
from tui.native.tensors import F32, I64, Tensor, TensorHeader, call

_NO_SEQUENCE = 255
_MATRIX_NAMES = (b"output.weight", b"token_embd.weight", b"shared_head_head.weight")
_PACKED_BUFFER = b"CPU_STRIPS"  # our kernels', which pack a tensor if its name ends in ".weight"
_PAGE = 32  # rows that are written together, since those kernels interleave neighbours
_WEIGHTS_USAGE = 1  # an operation runs on the device that has its weights

_Name = CFUNCTYPE(c_void_p, c_void_p)
_Init = CFUNCTYPE(c_bool, c_void_p, c_void_p, c_uint32)
_Apply = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p, c_void_p)
_Reset = CFUNCTYPE(None, c_void_p)


class _SamplerFunctions(ctypes.Structure):
    """llama_sampler_i"""

    _fields_ = (
        ("name", _Name),
        ("on_host", c_void_p * 5),
        ("init", _Init),
        ("accept", c_void_p),
        ("apply", _Apply),
        ("set_input", c_void_p),
        ("reset", _Reset),
        ("copy_state", c_void_p),
    )


class NativeOutputRows:
    """Freed with its context. Where the rows can't be copied, the whole matrix is used."""

    def __init__(self, context: Context, size: int) -> None:
        """`size` is a multiple of `_PAGE`."""
        self.n_vocab, self.size, self.saving = context.n_vocab, size, 0.0
        self._context = context
        self._tokens = np.arange(size, dtype=np.intp)  # by row
        self._copy: _Copy | None = None
        self._has_failed = self._is_new_graph = False
        self._sampler: int | None = None
        self._name = ctypes.create_string_buffer(b"output rows")
        self._functions = _SamplerFunctions(
            name=_Name(lambda _: ctypes.addressof(self._name)),
            init=_Init(lambda *_: True),
            apply=_Apply(self._on_graph),
            reset=_Reset(self._on_new_graph),
        )
        context.resources.callback(lambda: call("llama_sampler_free", self._sampler))

    def use(self, is_cut: bool) -> None:
        """Choose between the rows and the whole matrix, from the next pass on."""
        last, self._sampler = self._sampler, None
        if is_cut:  # a chain can be registered only once
            self._sampler = ggml("llama_sampler_chain_init", c_void_p, c_bool)(True)
            link = call("llama_sampler_init", ctypes.addressof(self._functions), None)
            call("llama_sampler_chain_add", self._sampler, link)
        register = ggml("llama_set_sampler", c_bool, c_void_p, c_int, c_void_p)
        register(self._context.handle, _NO_SEQUENCE, self._sampler)
        call("llama_sampler_free", last)

    def replace(self, rows: NDArray[np.intp], tokens: NDArray[np.intp]) -> None:
        """Give these rows to other tokens. No token may have two."""
        self._tokens[rows] = tokens
        if self._copy:
            self._copy.update(self._tokens, np.unique(rows // _PAGE).tolist())

    def _on_new_graph(self, _sampler: int) -> None:
        self._is_new_graph = True

    def _on_graph(self, _sampler: int, arena: int, graph: int, _logits: int) -> None:
        """It is called many times for each graph."""
        is_new, self._is_new_graph = self._is_new_graph, False
        if not is_new or self._has_failed:
            return
        found = ((at, node) for at, node in _products(graph) if self._gives_logits(node))
        index, product = next(found, (0, None))
        if product and (copy := self._copy or self._make_copy(graph, _source(product, 0))):
            _splice(arena, graph, index, copy)

    def _gives_logits(self, product: TensorHeader) -> bool:
        is_wide = product.shape[:] == [self.n_vocab, product.shape[1], 1, 1]
        return bool(is_wide and _source(product, 0).name.endswith(_MATRIX_NAMES))

    def _make_copy(self, graph: int, matrix: TensorHeader) -> "_Copy | None":
        try:
            with contextlib.ExitStack() as resources:
                self._copy = _Copy(matrix, self._tokens, self._context, resources)
                self._context.resources.push(resources.pop_all())
        except (OSError, MemoryError):
            self._has_failed = True
            return None
        read = sum(_bytes_read(product) for _, product in _products(graph))
        self.saving = (self.n_vocab - self.size) * matrix.strides[1] / read
        return self._copy


class _Copy:
    """Some tokens' rows of a matrix, with their ids, on the matrix's device."""

    def __init__(
        self,
        matrix: TensorHeader,
        tokens: NDArray[np.intp],
        context: Context,
        resources: contextlib.ExitStack,
    ) -> None:
        self._file = FileRows(context.files, matrix)
        resources.callback(self._file.close)
        arena = tensors.new_arena(4 * ctypes.sizeof(TensorHeader))
        resources.callback(call, "ggml_free", arena)
        self.matrix = tensors.new_tensor(arena, matrix.type, (matrix.shape[0], len(tokens)))
        self.ids = tensors.new_tensor(arena, I64, (len(tokens),))
        header = TensorHeader.from_address(self.matrix)
        matrix_type = call("ggml_backend_buffer_get_type", matrix.buffer)
        plain_type = _plain_buffer_type(matrix_type)
        is_packed = _name_of(matrix_type) == _PACKED_BUFFER
        header.name = b"output_rows.weight" if is_packed else b"output_rows"
        for tensor, buffer_type in (
            (self.matrix, matrix_type if is_packed else plain_type),
            (self.ids, plain_type),
        ):
            if not (buffer := tensors.allocate(tensor, buffer_type)):
                raise MemoryError
            resources.callback(call, "ggml_backend_buffer_free", buffer)
            ggml("ggml_backend_buffer_set_usage", None, c_void_p, c_int)(buffer, _WEIGHTS_USAGE)
        if header.extra:
            raise OSError("this backend keeps a layout of its own, so rows can't be replaced")
        tensors.write(self.matrix, self._file.read(tokens))
        self.update(tokens, [])

    def update(self, tokens: NDArray[np.intp], pages: list[int]) -> None:
        """Each page is written as a whole tensor, which a backend can pack by itself."""
        whole = TensorHeader.from_address(self.matrix)
        page, page_bytes = TensorHeader.from_buffer_copy(whole), _PAGE * whole.strides[1]
        page.shape[1], page.strides[2], page.strides[3] = _PAGE, page_bytes, page_bytes
        for index in pages:
            page.data = whole.data + index * page_bytes
            with contextlib.suppress(OSError):  # a stale row can only spoil a guess
                rows = self._file.read(tokens[index * _PAGE : (index + 1) * _PAGE])
                tensors.write(ctypes.addressof(page), rows)
        tensors.write(self.ids, tokens.astype(np.int64, copy=False))


def _name_of(buffer_type: int) -> bytes:
    return bytes(ggml("ggml_backend_buft_name", c_char_p, c_void_p)(buffer_type))


def _plain_buffer_type(buffer_type: int) -> int:
    """The type on the same device that keeps tensors as they are written."""
    if ggml("ggml_backend_buft_is_host", c_bool, c_void_p)(buffer_type):
        return int(call("ggml_backend_cpu_buffer_type"))
    device = call("ggml_backend_buft_get_device", buffer_type)
    return int(call("ggml_backend_dev_buffer_type", device))


def _nodes(graph: int) -> NDArray[np.uint64]:
    count = ggml("ggml_graph_n_nodes", c_int, c_void_p)(graph)
    pointer = ctypes.cast(call("ggml_graph_nodes", graph), ctypes.POINTER(ctypes.c_uint64))
    return np.ctypeslib.as_array(pointer, (count,))


def _source(node: TensorHeader, index: int) -> TensorHeader:
    return TensorHeader.from_address(node.sources[index])


def _products(graph: int) -> Iterator[tuple[int, TensorHeader]]:
    """The graph's products with their indices, from the last to the first."""
    nodes, name = _nodes(graph).tolist(), ggml("ggml_op_name", c_char_p, c_int)
    for index in reversed(range(len(nodes))):
        node = TensorHeader.from_address(nodes[index])
        if name(node.operation) in (b"MUL_MAT", b"MUL_MAT_ID"):
            yield index, node


def _bytes_read(product: TensorHeader) -> int:
    """Of its weights, for one token."""
    weights = _source(product, 0)
    experts = _source(product, 2).shape[0] if product.sources[2] else 1
    return int(weights.strides[2] * experts) if weights.name.endswith(b".weight") else 0


def _reshaped(arena: int, tensor: Tensor, *shape: int) -> Tensor:
    reshape = ggml(
        f"ggml_reshape_{len(shape)}d", c_void_p, c_void_p, c_void_p, *[c_int64] * len(shape)
    )
    return int(reshape(arena, tensor, *shape))


def _splice(arena: int, graph: int, index: int, copy: _Copy) -> None:
    """Make node `index`, a product with the whole matrix, the scattered product with the copy."""
    count, address = len(nodes := _nodes(graph)), int(nodes[index])
    product = TensorHeader.from_address(address)
    n_vocab, outputs = product.shape[:2]
    cut = call("ggml_mul_mat", arena, copy.matrix, product.sources[1])
    cut = _reshaped(arena, cut, 1, TensorHeader.from_address(cut).shape[0], outputs)
    fill = ggml("ggml_fill", c_void_p, c_void_p, c_void_p, c_float)
    # ggml fills a row at a time, so the rows must be long.
    blank = fill(arena, tensors.new_tensor(arena, F32, (n_vocab, outputs)), -np.inf)
    blank = _reshaped(arena, blank, 1, n_vocab, outputs)
    logits = _reshaped(arena, call("ggml_set_rows", arena, blank, cut, copy.ids), n_vocab, outputs)
    call("ggml_build_forward_expand", graph, logits)
    # Later nodes point at the product, so it stays, as a copy of the new nodes' result.
    result = TensorHeader.from_address(call("ggml_cont", arena, logits))
    product.operation, product.sources = result.operation, result.sources
    product.parameters = result.parameters
    tail = _nodes(graph)[index:]
    tail[:] = np.roll(tail, len(tail) - (count - index))
