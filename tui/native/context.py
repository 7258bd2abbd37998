"""A llama.cpp context: one KV cache for some weights, and the results of its last forward pass."""

import contextlib
import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import Cancelled, DeckError, KVCacheFull, OutOfMemory
from tui.config.settings import MAX_WIDTH
from tui.native import kernel_library
from tui.native.runtime import api, capture_log, ggml
from tui.native.weights import Options, Weights, buffers_in

_CACHE_TYPES = {"f16": 1, "q4_0": 2, "q8_0": 8}
_FLASH_ATTENTION_AUTO = -1
_MTP = 1
_NO_CELL_LISTS = "LLAMA_KV_ROWS_DISABLE"
_ABORTED, _NO_KV_SLOT, _NO_MEMORY = 2, 1, -2

# llama.cpp asks "should I stop?" after every operation. A Python callback would wait for the
# interpreter's lock each time, so the C library's strlen answers from a one-character string.
_STRLEN = ctypes.cast(ctypes.CDLL(None).strlen, api.ggml_abort_callback)

# One type for views of any length, since ctypes is slow to make an array type.
_Floats = ctypes.c_float * (1 << 40)


class _PoolParameters(ctypes.Structure):
    """ggml_threadpool_params"""

    _fields_ = (
        ("cpu_mask", ctypes.c_bool * 512),
        *((name, ctypes.c_int) for name in ("threads", "priority", "poll")),
        *((name, ctypes.c_bool) for name in ("strict_cpu", "paused")),
    )


@functools.cache
def _thread_pool(caller: int, threads: int) -> int:
    """Without a pool, a build that lacks OpenMP starts new threads for each of a pass's CPU parts.

    All the contexts that one thread runs share it, since an idle pool's threads spin for a while.
    """
    parameters = ggml("ggml_threadpool_params_default", _PoolParameters, ctypes.c_int)(threads)
    new_pool = ggml("ggml_threadpool_new", ctypes.c_void_p, ctypes.POINTER(_PoolParameters))
    return int(new_pool(ctypes.byref(parameters)))


@contextlib.contextmanager
def _listing_cells(wanted: bool) -> Iterator[None]:
    """llama.cpp has only a variable for this, which it reads when it makes a context."""
    sets = not wanted and _NO_CELL_LISTS not in os.environ
    if sets:
        os.environ[_NO_CELL_LISTS] = "1"
    try:
        yield
    finally:
        if sets:
            del os.environ[_NO_CELL_LISTS]


class Context:
    def __init__(
        self,
        weights: Weights,
        options: Options,
        as_head: bool = False,
        target: "Context | None" = None,
    ) -> None:
        """`target` is the context that a head drafts for. `as_head` runs the MTP layers."""
        self.name = weights.name
        # A head may borrow its target's weights.
        self.files: tuple[Path, ...] = (weights.path, *(target.files if target else ()))
        self.n_vocab: int = api.llama_vocab_n_tokens(api.llama_model_get_vocab(weights.handle))
        self.width: int = api.llama_model_n_embd_out(weights.handle)  # of a hidden state
        self.layer_width: int = api.llama_model_n_embd(weights.handle)  # of a layer's input
        self.resources = contextlib.ExitStack()  # closed with the context
        self._exposed: tuple[int, ...] = ()
        # Whether every pass so far was made of operations that give a token the same logits at
        # any batch width. Operations on other devices can't be seen from here.
        self.batch_invariant = weights.own_kernels and not options.gpu_layers
        self._pins_cells, self._is_ring = options.pins_cells, options.swa_ring
        self._sequences, self._threads = options.sequences, options.threads
        self._pool = 0  # the thread pool that is attached
        self.last_written: set[int] = set()  # the sequences that took cells most recently
        self._stop = ctypes.create_string_buffer(2)
        params = self._parameters(options)
        params.ctx_other = target and target.handle
        if as_head:
            params.ctx_type = _MTP
        with (
            capture_log() as log,
            kernel_library.enabled(weights.own_kernels),
            _listing_cells(options.lists_cells),
        ):
            if weights.own_kernels and not options.devices:
                kernel_library.defer_snapshots()
            self.handle: Any = api.llama_init_from_model(weights.handle, params)
        if not self.handle:
            raise weights.failure(log, f"make a context of {options.n_ctx} tokens for")
        self.memory = api.llama_get_memory(self.handle)
        if not self.memory:
            self.close()
            raise DeckError(f"{self.name} has no KV cache, so it can't generate text.")
        self.log, self.buffers = log, buffers_in(log)
        # llama.cpp cuts the batch down to the context, and asserts on a longer one.
        self.batch: int = api.llama_n_batch(self.handle)
        if options.hidden:
            api.llama_set_embeddings_nextn(self.handle, True, options.hidden == "outputs")

    def _parameters(self, options: Options) -> Any:
        params = api.llama_context_default_params()
        params.n_ctx = options.n_ctx
        params.n_seq_max = options.sequences * (2 if options.pins_cells else 1)
        params.n_batch = params.n_ubatch = options.batch
        params.n_outputs_max = params.n_outputs_max_per_seq = MAX_WIDTH
        params.n_threads = params.n_threads_batch = options.threads
        params.type_k = params.type_v = _CACHE_TYPES[options.cache_type]
        params.n_rs_seq = options.rollback
        # Flash attention on a unified KV cache sums in the same order at every batch width, which
        # makes a wide pass equal to single-token passes bit for bit.
        params.flash_attn_type = _FLASH_ATTENTION_AUTO
        params.kv_unified = True
        # A sliding window's ring buffer reorders llama.cpp's sums, and drops cells that a long
        # rollback needs.
        params.swa_full = not options.swa_ring
        params.no_perf = True
        params.abort_callback = _STRLEN
        params.abort_callback_data = ctypes.addressof(self._stop)
        return params

    def begin_pass(self, tokens: int, outputs: int) -> None:
        if (pool := _thread_pool(threading.get_ident(), self._threads)) != self._pool:
            ggml("llama_attach_threadpool", None, *[ctypes.c_void_p] * 3)(self.handle, pool, pool)
            self._pool = pool
        if not (0 < tokens <= self.batch and outputs <= min(tokens, MAX_WIDTH)):
            raise ValueError(f"a pass can't hold {tokens} tokens with {outputs} outputs")

    def logits(self, status: int, outputs: int) -> NDArray[np.float32]:
        """The logits of the pass that returned `status`, as a view that the next pass
        overwrites.
        """
        if status == _ABORTED:
            raise Cancelled
        if status == _NO_MEMORY:
            raise OutOfMemory(f"Out of memory while running {self.name}. Try a smaller context.")
        if status == _NO_KV_SLOT:
            raise KVCacheFull(f"llama.cpp can't run {self.name}: its KV cache is full.")
        if status != 0:
            raise DeckError(
                f"llama.cpp can't run {self.name}: error {status}. The log has the details."
            )
        if not outputs:
            api.llama_synchronize(self.handle)
            return np.empty((0, self.n_vocab), np.float32)
        logits = api.llama_get_logits(self.handle)
        if not logits:
            raise DeckError(f"{self.name} gives no logits, so it is not a model that writes text.")
        return _view(logits, outputs, self.n_vocab)

    def hidden(self, rows: int) -> NDArray[np.float32]:
        """The hidden states of the last pass, as a view that the next pass overwrites."""
        states = api.llama_get_embeddings_nextn(self.handle) if rows else None
        return _view(states, rows, self.width) if states else np.empty((0, self.width), np.float32)

    def outputs_by_sequence(
        self, status: int, counts: Sequence[int]
    ) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """`logits` and `hidden` of a pass in which each sequence had this many outputs."""
        ends = list(itertools.accumulate(counts))
        logits, states = self.logits(status, ends[-1]), self.hidden(ends[-1])
        return [(logits[a:b], states[a:b]) for a, b in itertools.pairwise((0, *ends))]

    def expose_layers(self, layers: tuple[int, ...]) -> None:
        """From the next pass on, output the inputs of these layers and of no others.

        llama.cpp aborts in that pass if the architecture's graph doesn't offer them.
        """
        for layer in {*layers} ^ {*self._exposed}:
            api.llama_set_embeddings_layer_inp(self.handle, layer, layer in layers)
        self._exposed = layers

    def features(self, rows: int) -> NDArray[np.float32]:
        """The exposed layers' inputs in the last pass, side by side."""
        inputs = (api.llama_get_embeddings_layer_inp(self.handle, n) for n in self._exposed)
        return np.hstack([_view(pointer, rows, self.layer_width) for pointer in inputs])

    @property
    def shared_memory(self) -> int | None:
        """The handle of the KV cache, if its cells may be out of order."""
        return self.memory if self._sequences > 1 or self._is_ring else None

    def length(self, seq_id: int) -> int:
        return int(api.llama_memory_seq_pos_max(self.memory, seq_id)) + 1

    def holds_only(self, seq_id: int) -> bool:
        return not any(self.length(other) for other in range(self._sequences) if other != seq_id)

    def truncate(self, seq_id: int, length: int) -> bool:
        if length == 0 and self.holds_only(seq_id):
            api.llama_memory_clear(self.memory, False)
            return True
        self.unpin(seq_id, length)
        return bool(api.llama_memory_seq_rm(self.memory, seq_id, length, -1))

    def shadow_of(self, seq_id: int) -> int:
        return self._sequences + seq_id

    def pin(self, seq_id: int, start: int) -> None:
        """llama.cpp never overwrites a cell that is in two sequences, so each gets a shadow."""
        api.llama_memory_seq_cp(self.memory, seq_id, self.shadow_of(seq_id), start, -1)

    def unpin(self, seq_id: int, start: int) -> None:
        if self._pins_cells:
            api.llama_memory_seq_rm(self.memory, self.shadow_of(seq_id), start, -1)

    def interrupt(self, stop: bool) -> None:
        self._stop.value = b"x" if stop else b""

    def close(self) -> None:
        if self.handle:
            api.llama_free(self.handle)
            self.resources.close()
        self.handle = None


def _view(pointer: Any, rows: int, columns: int) -> NDArray[np.float32]:
    raw = _Floats.from_address(ctypes.addressof(pointer.contents))
    return np.frombuffer(memoryview(raw), np.float32, rows * columns).reshape(rows, columns)
