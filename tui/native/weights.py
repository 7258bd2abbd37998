"""A GGUF file's weights, in memory."""

import ctypes
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tui.errors import Cancelled, DeckError, OutOfMemory
from tui.native import kernel_library
from tui.native.runtime import Transcript, api, listen

_NO_MMAP, _MMAP = 0, 1
_BUFFER = re.compile(r"(\S+)\s+(model|KV|RS|compute) buffer size =\s*([0-9.]+) MiB")
_OFFLOADED = re.compile(r"offloaded (\d+)/\d+ layers")

Buffers = Counter[tuple[str, str]]  # bytes, by device and by weights, cache or compute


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
    head_layers: bool = False  # load the file's MTP layers too
    hidden: str = ""  # whose hidden states a pass keeps: "all" its tokens', or its "outputs'"
    rollback: int = 0  # earlier recurrent states to keep, where llama.cpp can


class Weights:
    def __init__(self, path: Path, options: Options, progress: Callable[[float], bool]) -> None:
        """`progress` gets a fraction, and cancels the load by returning False."""
        self.name = path.name
        self.handle: Any = None
        try:
            with listen() as heard:
                self.own_kernels = options.own_kernels and not kernel_library.problem()
                with kernel_library.enabled(self.own_kernels):
                    self._load(path, options, progress, heard)
        except BaseException:
            self.close()
            raise
        self.buffers = buffers_in(heard)
        offloaded = [int(found[1]) for line in heard.lines if (found := _OFFLOADED.search(line))]
        self.gpu_layers = offloaded[-1] if offloaded else 0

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
        params.load_mtp = options.head_layers
        params.progress_callback = self._report
        self.handle = api.llama_model_load_from_file(os.fsencode(path), params)
        if cancelled:
            raise Cancelled
        if not self.handle:
            raise self.failure(heard, "load")
        if api.llama_model_has_encoder(self.handle) or api.llama_model_is_diffusion(self.handle):
            raise DeckError(f"{self.name} doesn't write a token at a time, so it can't chat here.")

    def failure(self, heard: Transcript, action: str) -> DeckError:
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

    def close(self) -> None:
        if self.handle:
            api.llama_model_free(self.handle)
        self.handle = None
        # glibc would keep the tokenizer's many small blocks, some 30 MB a model.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)


def buffers_in(heard: Transcript) -> Buffers:
    """What llama.cpp says that it has allocated."""
    parts = {"model": "weights", "KV": "cache", "RS": "cache", "compute": "compute"}
    buffers: Buffers = Counter()
    for line in heard.lines:
        if found := _BUFFER.search(line):
            name = found[1].split("[")[0]
            host = name.startswith(("CPU", "AMX", "BLAS")) or name.endswith("_Host")
            device = "CPU" if host else found[1].split("_")[0]
            buffers[device, parts[found[2]]] += int(float(found[3]) * (1 << 20))
    return buffers
