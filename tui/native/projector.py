"""A vision projector, which turns images into a model's input embeddings, through libmtmd."""

import ctypes
import itertools
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import Cancelled, DeckError, OutOfMemory
from tui.native import kernel_library
from tui.native.model import NativeModel
from tui.native.runtime import api, capture_log, mtmd
from tui.native.weights import buffers_in

Embeddings = NDArray[np.float32]

_NODES_BETWEEN_CHECKS = 16  # of the encoder's graph, for whether it is cancelled


class Chunk:
    """Part of a tokenized image: a tile's embeddings, or the text tokens around the tiles."""

    def __init__(self, handle: Any) -> None:
        self.handle = mtmd().mtmd_input_chunk_copy(handle)
        weakref.finalize(self, mtmd().mtmd_input_chunk_free, self.handle)
        self.length: int = mtmd().mtmd_input_chunk_get_n_tokens(handle)
        self.positions: int = mtmd().mtmd_input_chunk_get_n_pos(handle)
        self.text: list[int] | None = None
        if mtmd().mtmd_input_chunk_get_type(handle) == mtmd().MTMD_INPUT_CHUNK_TYPE_TEXT:
            tokens = mtmd().mtmd_input_chunk_get_tokens_text(handle, ctypes.c_size_t())
            self.text = tokens[: self.length]


class NativeProjector:
    def __init__(
        self,
        path: Path,
        model: NativeModel,
        device: int | None,
        own_kernels: bool,
        max_tokens: int | None,
    ) -> None:
        """With no `device` it runs on the CPU. Close it before the model."""
        self.name, self._model = path.name, model
        self.own_kernels = own_kernels
        self._is_cancelled: Callable[[], bool] = lambda: False
        self._nodes = itertools.count(1)
        self._callback = api.ggml_backend_sched_eval_callback(self._on_node)
        params = mtmd().mtmd_context_params_default()
        params.use_gpu, params.device = device is not None, device
        params.n_threads, params.print_timings = model.options.threads, False
        params.cb_eval, params.image_max_tokens = self._callback, max_tokens or -1
        with capture_log() as log, kernel_library.enabled(self.own_kernels):
            if self.own_kernels:
                kernel_library.adopt_plain_buffers()
            self._handle = mtmd().mtmd_init_from_file(
                os.fsencode(path), model.weights.handle, params
            )
        if not self._handle:
            failure = OutOfMemory if log.out_of_memory else DeckError
            raise failure(f"llama.cpp can't load the projector {self.name}: {log.reason}.")
        self.compute_bytes = sum(buffers_in(log).values())
        # The tokens of a chunk attend to one another, so they must share one forward pass.
        self.is_bidirectional: bool = mtmd().mtmd_decode_use_non_causal(self._handle, None)

    def _on_node(self, _node: object, is_asking: bool, _data: object) -> bool:
        """ggml first asks whether to pause after a node, and there whether to go on."""
        if is_asking:
            return next(self._nodes) % _NODES_BETWEEN_CHECKS == 0
        return not self._is_cancelled()

    def tokenize(self, width: int, height: int, pixels: bytes | None = None) -> list[Chunk]:
        """Without its RGB `pixels`, an image's chunks can be counted and decoded, not encoded."""
        library, marker = mtmd(), mtmd().mtmd_default_marker()
        data = ctypes.cast(ctypes.c_char_p(pixels), ctypes.POINTER(ctypes.c_uint8))
        bitmaps = (library.mtmd_bitmap_p_ctypes * 1)(library.mtmd_bitmap_init(width, height, data))
        chunks = library.mtmd_input_chunks_init()
        text = library.mtmd_input_text(marker, len(marker), False, True)
        try:
            with capture_log() as log:
                if library.mtmd_tokenize(self._handle, chunks, text, bitmaps, 1):
                    raise DeckError(f"{self.name} can't take this image: {log.reason}.")
            count = library.mtmd_input_chunks_size(chunks)
            return [Chunk(library.mtmd_input_chunks_get(chunks, index)) for index in range(count)]
        finally:
            library.mtmd_input_chunks_free(chunks)
            library.mtmd_bitmap_free(bitmaps[0])

    def encode(self, chunk: Chunk, is_cancelled: Callable[[], bool]) -> Embeddings:
        self._is_cancelled, self._nodes = is_cancelled, itertools.count(1)
        with capture_log() as log, kernel_library.enabled(self.own_kernels):
            status = mtmd().mtmd_encode_chunk(self._handle, chunk.handle)
        if is_cancelled():
            raise Cancelled
        if status:
            raise DeckError(f"{self.name} can't encode this image: {log.reason}.")
        size = chunk.length * api.llama_model_n_embd_inp(self._model.weights.handle)
        output = ctypes.string_at(mtmd().mtmd_get_output_embd(self._handle), 4 * size)
        return np.frombuffer(output, np.float32)

    def decode(
        self, model: NativeModel, chunk: Chunk, embeddings: Embeddings, position: int
    ) -> None:
        """Append a chunk to one of the model's sequences."""
        library = mtmd()
        if self.is_bidirectional and chunk.length > model.batch:
            raise DeckError(
                f"An image of {chunk.length} tokens must fit in one batch, which holds "
                f"{model.batch}. Raise the context with `-c`."
            )

        def run() -> int:
            status: int = library.mtmd_helper_decode_image_chunk(
                *(self._handle, model.context.handle, chunk.handle),
                embeddings.ctypes.data_as(ctypes.POINTER(ctypes.c_float)),
                *(position, model.seq_id, model.batch, api.llama_pos()),
                *(library.mtmd_helper_post_decode_callback(), None),
            )
            return status

        model.decode_embeddings(run, position, position + chunk.positions)

    def close(self) -> None:
        if self._handle:
            mtmd().mtmd_free(self._handle)
        self._handle = None
