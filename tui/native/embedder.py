"""An embedding model, which turns a text into one vector."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import DeckError, UsageError
from tui.native.runtime import api, capture_log
from tui.native.vocab import NativeVocab
from tui.native.weights import Options, Weights

_NO_POOLING, _MEAN_POOLING, _RANKING = 0, 1, 4


class NativeEmbedder:
    """It runs on llama.cpp's CPU kernels, one text to a pass, so a vector never varies."""

    def __init__(self, path: Path, n_ctx: int, threads: int) -> None:
        self.name, self.n_ctx = path.name, n_ctx
        self._context: Any = None
        self._weights = Weights(path, Options(n_ctx, threads), lambda _: True)
        try:
            self.vocab = NativeVocab(self._weights.handle)
            self._open(threads)
            if api.llama_pooling_type(self._context) == _NO_POOLING:  # the file doesn't say
                api.llama_free(self._context)
                self._open(threads, _MEAN_POOLING)
            if api.llama_pooling_type(self._context) == _RANKING:
                raise UsageError(f"{self.name} is a reranker, which gives scores and no vectors.")
        except BaseException:
            self.close()
            raise
        self.width: int = api.llama_model_n_embd_out(self._weights.handle)

    def _open(self, threads: int, pooling: int | None = None) -> None:
        params = api.llama_context_default_params()
        params.n_ctx = params.n_batch = params.n_ubatch = self.n_ctx
        params.n_threads = params.n_threads_batch = threads
        params.embeddings = params.no_perf = True
        params.op_offload = False
        if pooling is not None:
            params.pooling_type = pooling
        with capture_log() as log:
            self._context = api.llama_init_from_model(self._weights.handle, params)
        if not self._context:
            raise self._weights.failure(log, "make a context for")

    def embed(self, tokens: list[int]) -> NDArray[np.float32]:
        """For 1 to `n_ctx` tokens."""
        if memory := api.llama_get_memory(self._context):
            api.llama_memory_clear(memory, False)
        ids = (api.llama_token * len(tokens))(*tokens)
        status = api.llama_decode(self._context, api.llama_batch_get_one(ids, len(tokens)))
        vector = None if status else api.llama_get_embeddings_seq(self._context, 0)
        if not vector:
            raise DeckError(f"llama.cpp can't run {self.name}. The log has the details.")
        return np.array(vector[: self.width], np.float32)

    def close(self) -> None:
        if self._context:
            api.llama_free(self._context)
        self._context = None
        self._weights.close()
