"""Quantizing a GGUF file with llama.cpp."""

import ctypes
import os
from pathlib import Path

from gguf import LlamaFileType

from tui.base.errors import DeckError
from tui.native.runtime import api, capture_log

_WORKING_BYTES = 256 << 20


def quantize(
    source: Path, destination: Path, quantization: str, threads: int, pure: bool = False
) -> None:
    """With `pure`, every matrix gets the same type, instead of llama.cpp's usual mix of types."""
    params = api.llama_model_quantize_default_params()
    params.ftype = LlamaFileType[f"MOSTLY_{quantization}"].value
    params.pure = pure
    params.nthread = threads
    params.max_buf_size = _WORKING_BYTES
    with capture_log() as log:
        status = api.llama_model_quantize(
            os.fsencode(source), os.fsencode(destination), ctypes.byref(params)
        )
    if status != 0:
        raise DeckError(f"Quantizing to {quantization} failed: {log.reason}. Is the disk full?")
