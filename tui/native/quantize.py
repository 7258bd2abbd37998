"""Quantizing a GGUF file with llama.cpp."""

import ctypes
import os
from pathlib import Path

from tui.errors import DeckError
from tui.native.runtime import api, listen

_FILE_TYPES = {"Q4_0": 2, "Q8_0": 7, "Q4_K_M": 15}
_WORKING_BYTES = 256 << 20


def quantize(source: Path, destination: Path, quantization: str, threads: int) -> None:
    params = api.llama_model_quantize_default_params()
    params.ftype = _FILE_TYPES[quantization]
    params.nthread = threads
    params.max_buf_size = _WORKING_BYTES
    with listen() as heard:
        status = api.llama_model_quantize(
            os.fsencode(source), os.fsencode(destination), ctypes.byref(params)
        )
    if status != 0:
        raise DeckError(f"Quantizing to {quantization} failed: {heard.reason}. Is the disk full?")
