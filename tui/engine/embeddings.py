"""An embedding model or a reranker that is loaded beside the chat's."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import UsageError
from tui.config.settings import LoadSettings
from tui.engine.jobs import CancelToken, Job
from tui.engine.kernels import OWN
from tui.engine.loader import Loader
from tui.engine.thread import EngineThread
from tui.library.info import ModelInfo
from tui.monitor.cpu import default_threads
from tui.prompt.rerank import RerankTemplate
from tui.prompt.vocab import MAX_CHARACTERS_PER_TOKEN

if TYPE_CHECKING:
    from tui.native.embedder import NativeEmbedder

_MAX_TOKENS = 2048  # a text is one batch, whose memory grows with it
_JOB_SECONDS = 0.2  # after which the replies in progress get a round


class Embedding(NamedTuple):
    vector: NDArray[np.float32]  # from a reranker, only the score
    tokens: int


class _Loaded(NamedTuple):
    model: ModelInfo
    native: "NativeEmbedder"
    encode: Callable[..., list[int]]  # a text, or for a reranker a query and a text

    def tokens(self, name: str, *texts: str) -> list[int]:
        length, most = sum(map(len, texts)), self.native.n_ctx
        size = f"{length} characters"
        if length <= most * MAX_CHARACTERS_PER_TOKEN:
            tokens = self.encode(*texts)
            if 0 < len(tokens) <= most:
                return tokens
            size = f"{len(tokens)} tokens"
        raise UsageError(f"{name} has {size}, and {self.model.name} takes from 1 to {most} tokens.")


class Embeddings:
    """A thread of its own loads and tokenizes, and hands the passes to the engine's thread."""

    def __init__(self, thread: EngineThread, loader: Loader) -> None:
        self._thread = thread
        self._loader = loader
        self._requests = ThreadPoolExecutor(1, "embeddings")
        self._loaded: _Loaded | None = None
        self._last_used = math.inf  # which it also is while in use, or being unloaded

    def embed(
        self, model: ModelInfo, texts: Sequence[str], load: LoadSettings, query: str | None = None
    ) -> Job[list[Embedding]]:
        """A reranker needs the `query`."""

        def run(cancel: CancelToken) -> list[Embedding]:
            loaded, found = self._load(model, load), list[Embedding]()
            native, tokens = loaded.native, loaded.tokens
            inputs = [
                tokens(f"Input {n}", text)
                if query is None
                else tokens(f"Document {n}, with the query,", query, text)
                for n, text in enumerate(texts)
            ]
            passes = native.passes(inputs)

            def embed_some(_: CancelToken) -> None:
                deadline = time.monotonic() + _JOB_SECONDS
                while len(found) < len(inputs) and time.monotonic() < deadline:
                    group = next(passes)
                    found.extend(map(Embedding, native.embed(group), map(len, group)))

            while len(found) < len(inputs):
                cancel.check()
                self._thread.submit(embed_some).result()
            return found

        def use(cancel: CancelToken) -> list[Embedding]:
            self._last_used = math.inf
            try:
                return run(cancel)
            finally:
                self._last_used = time.monotonic()

        return self._thread.start_on(self._requests, use)

    def unused_since(self, moment: float) -> ModelInfo | None:
        loaded = self._loaded
        return loaded.model if loaded and self._last_used < moment else None

    def unload(self) -> Job[None]:
        self._last_used = math.inf
        return self._thread.start_on(self._requests, lambda _: self._unload())

    def _load(self, model: ModelInfo, load: LoadSettings) -> _Loaded:
        from tui.native.embedder import NativeEmbedder

        if self._loaded is None or self._loaded.model.key != model.key:
            self._unload()
            n_ctx = min(model.context or _MAX_TOKENS, _MAX_TOKENS)
            choice, threads = self._loader.hardware.kernels, load.threads or default_threads()
            own = choice.default_for_machine(load.kernels, model.shape.main_type) == OWN
            ranks = model.kind == "reranker"
            native = NativeEmbedder(Path(model.path), n_ctx, threads, own, ranks)
            self._loader.require_unchanged(model, native.close)
            encode = native.encode_pair if ranks else native.vocab.encode_enclosed
            if ranks and (template := native.rerank_template):
                encode = RerankTemplate(native.vocab, template).encode
            self._loaded = _Loaded(model, native, encode)
        return self._loaded

    def _unload(self) -> None:
        if self._loaded:
            self._loaded.native.close()
        self._loaded = None

    def close(self) -> None:
        self._requests.shutdown()
        self._unload()
