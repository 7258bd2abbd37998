"""A GGUF file's weights, in memory."""

import ctypes
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tui.base.errors import Cancelled, DeckError, OutOfMemory
from tui.native import kernel_library
from tui.native.runtime import CapturedLog, api, capture_log, ggml

# Keyed by (mmap, mlock). With -1, llama.cpp maps the file if the devices support that.
_LOAD_MODES = {(True, False): -1, (False, False): 0, (False, True): 2, (True, True): 3}
_INTEGER, _STRING = 0, 3
_BUFFER = re.compile(r"(\S+)\s+(model|KV|RS|compute) buffer size =\s*([0-9.]+) MiB")
_OFFLOADED = re.compile(r"offloaded (\d+)/\d+ layers")

Buffers = Counter[tuple[str, str]]  # bytes by (device, "weights" or "cache" or "compute")


@dataclass(frozen=True)
class Options:
    n_ctx: int
    threads: int
    batch: int = 128
    sequences: int = 1  # that share the context's KV cache
    gpu_layers: int = 0
    devices: tuple[int, ...] = ()
    split: tuple[float, ...] = ()
    cache_type: str = "f16"
    # Attention gets a list of each sequence's cells. On CUDA only one kernel takes that, and it
    # converts a quantized KV cache to f16 in every pass.
    lists_cells: bool = True
    mmap: bool = True
    mlock: bool = False
    own_kernels: bool = False
    head_layers: bool = False  # load the file's MTP layers too, or the file is a head
    hidden: str = ""  # whose hidden states a pass keeps: "all" its tokens', or its "outputs'"
    rollback: int = 0  # earlier recurrent states to keep, where llama.cpp can
    swa_ring: bool = False  # sliding windows drop what they have left behind
    pins_cells: bool = False  # that have left a sliding window, so that none is overwritten
    in_ram: str = ""  # a pattern for tensors that stay in RAM, wherever their layer is
    dry: bool = False  # allocate nothing
    bare_vocabulary: tuple[str, int] | None = None  # a family and a size, in place of the tokenizer


class Refused(DeckError):
    """llama.cpp rejected the file."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason


class _TensorOverride(ctypes.Structure):
    """llama_model_tensor_buft_override"""

    _fields_ = [("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p)]


class Weights:
    def __init__(self, path: Path, options: Options, progress: Callable[[float], bool]) -> None:
        """`progress` gets a fraction, and cancels the load by returning False."""
        self.name, self.path = path.name, path
        self.handle: Any = None
        try:
            with capture_log() as log:
                self.own_kernels = options.own_kernels and not kernel_library.problem()
                with kernel_library.enabled(self.own_kernels):
                    self._load(path, options, progress, log)
        except BaseException:
            self.close()
            raise
        self.buffers = buffers_in(log)
        offloaded = [int(found[1]) for line in log.lines if (found := _OFFLOADED.search(line))]
        self.gpu_layers = offloaded[-1] if offloaded else 0

    def _load(
        self, path: Path, options: Options, progress: Callable[[float], bool], log: CapturedLog
    ) -> None:
        cancelled = False

        def report(fraction: float, _data: object) -> bool:
            nonlocal cancelled
            cancelled = cancelled or not progress(fraction)
            return not cancelled

        # llama.cpp keeps these pointers, so the objects must live as long as the model.
        self._devices = (ctypes.c_void_p * (len(options.devices) + 1))(*options.devices)
        self._split = (ctypes.c_float * api.llama_max_devices())(*options.split)
        self._report = api.llama_progress_callback(report)
        params = api.llama_model_default_params()
        params.devices = ctypes.cast(self._devices, ctypes.c_void_p)
        params.tensor_split = self._split
        params.n_gpu_layers = options.gpu_layers
        params.load_mode = _LOAD_MODES[options.mmap, options.mlock]
        params.load_mtp = options.head_layers
        params.no_alloc = options.dry
        params.no_host = self.own_kernels  # or a GPU's pinned memory would take the weights in RAM
        if options.in_ram:
            ram = ggml("ggml_backend_cpu_buffer_type", ctypes.c_void_p)()
            self._tensor_overrides = (_TensorOverride * 2)(
                _TensorOverride(options.in_ram.encode(), ram)
            )
            params.tensor_buft_overrides = ctypes.addressof(self._tensor_overrides)
        if options.bare_vocabulary:
            params.kv_overrides = self._overrides = _without_tokenizer(*options.bare_vocabulary)
        params.progress_callback = self._report
        self.handle = api.llama_model_load_from_file(os.fsencode(path), params)
        if cancelled:
            raise Cancelled
        if not self.handle:
            raise self.failure(log, "load")
        # EAGLE-3 and DFlash heads have an encoder too, for their target's features.
        has_encoder = api.llama_model_has_encoder(self.handle) and not options.head_layers
        if has_encoder or api.llama_model_is_diffusion(self.handle):
            raise DeckError(f"{self.name} is not a decoder-only model, so it can't chat here.")

    def failure(self, log: CapturedLog, action: str) -> DeckError:
        if log.out_of_memory:
            return OutOfMemory(
                f"Out of memory: can't {action} {self.name}. "
                "Choose a smaller context with `-c`, or a smaller quantization."
            )
        return Refused(f"llama.cpp can't {action} {self.name}: {log.reason}.", log.reason)

    def close(self) -> None:
        if self.handle:
            api.llama_model_free(self.handle)
        self.handle = None
        # Otherwise glibc keeps the tokenizer's many small allocations, about 30 MB per model.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)


def _without_tokenizer(family: str, size: int) -> Any:
    overrides = (api.llama_model_kv_override * 3)()
    scheme, count, _end = overrides
    scheme.tag, scheme.key, scheme.value.val_str = _STRING, b"tokenizer.ggml.model", b"no_vocab"
    count.tag, count.key, count.value.val_i64 = (
        _INTEGER,
        f"{family}.vocab_size".encode()[:127],
        size,
    )
    return overrides


def buffers_in(log: CapturedLog) -> Buffers:
    """The buffer sizes that llama.cpp logged."""
    parts = {"model": "weights", "KV": "cache", "RS": "cache", "compute": "compute"}
    buffers: Buffers = Counter()
    for line in log.lines:
        if "buffer size" in line and (found := _BUFFER.search(line)):  # the log can be very long
            name = found[1].split("[")[0]
            host = name.startswith(("CPU", "AMX", "BLAS")) or name.endswith("_Host")
            device = "CPU" if host else found[1] if "[" in found[1] else name.split("_")[0]
            buffers[device, parts[found[2]]] += int(float(found[3]) * (1 << 20))
    return buffers
