"""A model and its cache, loaded through llama.cpp's low-level interface."""

import copy
import ctypes
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tui.errors import Cancelled, DeckError, OutOfMemory
from tui.native import kernel_library, runtime
from tui.native.runtime import Transcript, api, listen
from tui.native.vocab import NativeVocab
from tui.settings import MAX_WIDTH

_CACHE_TYPES = {"f16": 1, "q4_0": 2, "q8_0": 8}
_NO_MMAP, _MMAP = 0, 1
_FLASH_ATTENTION_AUTO = -1
_PARTIAL_STATE = 1
_ABORTED, _NO_ROOM, _NO_MEMORY = 2, 1, -2
_BUFFER = re.compile(r"(\S+)\s+(model|KV|RS|compute) buffer size =\s*([0-9.]+) MiB")
_OFFLOADED = re.compile(r"offloaded (\d+)/\d+ layers")

# llama.cpp asks "should I stop?" after every operation. A Python callback would wait for the
# interpreter's lock each time, so the C library's strlen answers from a one-character string.
_STRLEN = ctypes.cast(ctypes.CDLL(None).strlen, api.ggml_abort_callback)


@dataclass(frozen=True)
class Options:
    n_ctx: int
    threads: int
    batch: int = 128
    gpu_layers: int = 0
    devices: tuple[int, ...] = ()
    split: tuple[float, ...] = ()
    cache_type: str = "f16"
    mmap: bool = True
    own_kernels: bool = False


class NativeModel:
    """One sequence of tokens in one model. Only `interrupt` may come from another thread."""

    def __init__(
        self, path: Path, options: Options, progress: Callable[[float], bool] = lambda _: True
    ) -> None:
        """Load the model. `progress` gets a fraction, and cancels the load by returning False."""
        self.name = path.name
        self.n_ctx = options.n_ctx
        self.batch = options.batch
        runtime.start()
        self.own_kernels = options.own_kernels and not kernel_library.problem()
        # Whether every pass so far was made of operations that give a token the same logits
        # at any width. Other devices' operations can't be seen from here.
        self.invariant = self.own_kernels and not options.gpu_layers
        self._options = options
        self._owns_weights = True
        self._model: Any = None
        self._context: Any = None
        self._batch: Any = None
        self._stop = ctypes.create_string_buffer(2)
        try:
            with listen() as heard, kernel_library.enabled(self.own_kernels):
                self._load(path, options, progress, heard)
                self.vocab = NativeVocab(self._model)
                self._open(options, heard)
        except BaseException:
            self.close()
            raise
        self.n_vocab = self.vocab.size
        self.rewindable = not (
            api.llama_model_is_recurrent(self._model) or api.llama_model_is_hybrid(self._model)
        )
        self.buffers, self.gpu_layers = _placement(heard)

    def twin(self, n_ctx: int) -> "NativeModel":
        """The same weights with an empty cache of their own. Close it before this one."""
        twin = copy.copy(self)
        twin.n_ctx, twin._owns_weights = n_ctx, False
        twin._context = twin._batch = None
        twin._stop = ctypes.create_string_buffer(2)
        try:
            with listen() as heard:
                twin._open(replace(self._options, n_ctx=n_ctx), heard)
        except BaseException:
            twin.close()
            raise
        return twin

    def _load(
        self, path: Path, options: Options, progress: Callable[[float], bool], heard: Transcript
    ) -> None:
        cancelled = False

        def report(fraction: float, _data: object) -> bool:
            nonlocal cancelled
            cancelled = cancelled or not progress(fraction)
            return not cancelled

        # llama.cpp keeps these pointers, so they live as long as the model.
        self._devices = (ctypes.c_void_p * (len(options.devices) + 1))(*options.devices)
        self._split = (ctypes.c_float * api.llama_max_devices())(*options.split)
        self._report = api.llama_progress_callback(report)
        params = api.llama_model_default_params()
        params.devices = ctypes.cast(self._devices, ctypes.c_void_p)
        params.tensor_split = self._split
        params.n_gpu_layers = options.gpu_layers
        params.load_mode = _MMAP if options.mmap else _NO_MMAP
        params.progress_callback = self._report
        self._model = api.llama_model_load_from_file(os.fsencode(path), params)
        if cancelled:
            raise Cancelled
        if not self._model:
            raise self._failure(heard, "load")
        if api.llama_model_has_encoder(self._model) or api.llama_model_is_diffusion(self._model):
            raise DeckError(f"{self.name} doesn't write a token at a time, so it can't chat here.")

    def _open(self, options: Options, heard: Transcript) -> None:
        params = api.llama_context_default_params()
        params.n_ctx = options.n_ctx
        params.n_batch = params.n_ubatch = options.batch
        params.n_outputs_max = params.n_outputs_max_per_seq = MAX_WIDTH
        params.n_threads = params.n_threads_batch = options.threads
        params.type_k = params.type_v = _CACHE_TYPES[options.cache_type]
        # Flash attention on a unified cache sums in the same order at every width, which is
        # what makes a wide pass equal to single passes bit for bit.
        params.flash_attn_type = _FLASH_ATTENTION_AUTO
        params.kv_unified = True
        # A sliding window's ring buffer drops what a rewind needs, and reorders those sums.
        params.swa_full = True
        params.no_perf = True
        params.abort_callback = _STRLEN
        params.abort_callback_data = ctypes.addressof(self._stop)
        self._context = api.llama_init_from_model(self._model, params)
        if not self._context:
            raise self._failure(heard, f"make a context of {options.n_ctx} tokens for")
        self._memory = api.llama_get_memory(self._context)
        if not self._memory:
            raise DeckError(f"{self.name} keeps no cache, so it is not a model that writes text.")
        # llama.cpp cuts the batch down to the context, and asserts on a longer one.
        self.batch = api.llama_n_batch(self._context)
        self._batch = api.llama_batch_init(self.batch, 0, 1)
        for index in range(self.batch):
            self._batch.n_seq_id[index] = 1
            self._batch.seq_id[index][0] = 0
        self._tokens, self._positions, self._wanted = (
            np.ctypeslib.as_array(pointer, (self.batch,))
            for pointer in (self._batch.token, self._batch.pos, self._batch.logits)
        )

    def _failure(self, heard: Transcript, action: str) -> DeckError:
        if heard.out_of_memory:
            return OutOfMemory(
                f"Out of memory: can't {action} {self.name}. "
                "Choose a smaller context with -c, or a smaller quantization."
            )
        if "unknown model architecture" in heard.reason:
            return DeckError(
                f"{self.name} is of an unknown architecture ({heard.reason.split(': ')[-1]}). "
                "It may need a newer llama.cpp."
            )
        return DeckError(f"llama.cpp can't {action} {self.name}: {heard.reason}.")

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> NDArray[np.float32]:
        """Append tokens at position `start`. Gives the logits after the last `outputs` of them.

        The result is a view that the next call overwrites.
        """
        count = len(tokens)
        if not (0 < count <= self.batch and outputs <= min(count, MAX_WIDTH)):
            raise ValueError(f"a pass can't hold {count} tokens with {outputs} outputs")
        self._tokens[:count] = tokens
        self._positions[:count] = np.arange(start, start + count)
        self._wanted[:count] = 0
        self._wanted[count - outputs : count] = 1
        self._batch.n_tokens = count
        with kernel_library.enabled(self.own_kernels):
            status = api.llama_decode(self._context, self._batch)
            self.invariant = self.invariant and not kernel_library.uncovered()
        if status == _ABORTED:
            raise Cancelled
        if status == _NO_MEMORY:
            raise OutOfMemory(f"Out of memory while running {self.name}. Try a smaller context.")
        if status != 0:
            reason = "its cache is full" if status == _NO_ROOM else f"error {status}"
            raise DeckError(f"llama.cpp can't run {self.name}: {reason}. The log has the details.")
        if not outputs:
            api.llama_synchronize(self._context)
            return np.empty((0, self.n_vocab), np.float32)
        logits = api.llama_get_logits(self._context)
        if not logits:
            raise DeckError(f"{self.name} gives no logits, so it is not a model that writes text.")
        # A pointer-to-array type for each shape would be cached by ctypes for ever; this isn't.
        raw = (ctypes.c_float * (outputs * self.n_vocab)).from_address(
            ctypes.addressof(logits.contents)
        )
        return np.frombuffer(memoryview(raw), np.float32).reshape(outputs, self.n_vocab)

    def truncate(self, length: int) -> bool:
        """Keep the first `length` tokens. False if the cache can't go back there."""
        if length == 0:
            api.llama_memory_clear(self._memory, False)
            return True
        return bool(api.llama_memory_seq_rm(self._memory, 0, length, -1))

    def snapshot(self) -> object:
        """The part of the state that can't be rewound."""
        room = api.llama_state_seq_get_size_ext(self._context, 0, _PARTIAL_STATE)
        state = (ctypes.c_uint8 * room)()
        if not api.llama_state_seq_get_data_ext(self._context, state, room, 0, _PARTIAL_STATE):
            raise DeckError(f"llama.cpp can't save the state of {self.name}.")
        return state

    def restore(self, snapshot: Any, length: int) -> bool:
        """Go back to a snapshot that was taken after `length` tokens."""
        restored = api.llama_state_seq_set_data_ext(
            self._context, snapshot, len(snapshot), 0, _PARTIAL_STATE
        )
        return bool(restored) and self.truncate(length)

    def interrupt(self, stop: bool = True) -> None:
        """While set, a pass on the CPU gives up at its next operation and raises `Cancelled`."""
        self._stop.value = b"x" if stop else b""

    def close(self) -> None:
        if self._batch is not None:
            api.llama_batch_free(self._batch)
        if self._context:
            api.llama_free(self._context)
        if self._model and self._owns_weights:
            api.llama_model_free(self._model)
        self._batch = self._context = self._model = None
        # glibc would keep the tokenizer's many small blocks, some 30 MB a model.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)


def _placement(heard: Transcript) -> tuple[dict[tuple[str, str], int], int]:
    """Bytes by (device, weights | cache | compute), and the layers that left the CPU."""
    parts = {"model": "weights", "KV": "cache", "RS": "cache", "compute": "compute"}
    buffers: Counter[tuple[str, str]] = Counter()
    layers = 0
    for line in heard.lines:
        if found := _BUFFER.search(line):
            name = found[1].split("[")[0]
            host = name.startswith(("CPU", "AMX", "BLAS")) or name.endswith("_Host")
            device = "CPU" if host else found[1].split("_")[0]
            buffers[device, parts[found[2]]] += int(float(found[3]) * (1 << 20))
        elif found := _OFFLOADED.search(line):
            layers = int(found[1])
    return dict(buffers), layers
