"""The embedding model that is loaded beside the chat's."""

import time
from collections.abc import Sequence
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
from tui.prompt.vocab import MAX_CHARACTERS_PER_TOKEN

if TYPE_CHECKING:
    from tui.native.embedder import NativeEmbedder

_MAX_TOKENS = 2048  # a text is one batch, whose memory grows with it
_JOB_SECONDS = 0.2  # after which the replies in progress get a round


class Embedding(NamedTuple):
    vector: NDArray[np.float32]
    tokens: int


def _tokens(native: "NativeEmbedder", text: str, name: str, model: ModelInfo) -> list[int]:
    size = f"{len(text)} characters"
    if len(text) <= native.n_ctx * MAX_CHARACTERS_PER_TOKEN:
        tokens = native.vocab.encode_enclosed(text)
        if 0 < len(tokens) <= native.n_ctx:
            return tokens
        size = f"{len(tokens)} tokens"
    raise UsageError(f"{name} has {size}, and {model.name} takes from 1 to {native.n_ctx} tokens.")


class Embeddings:
    """A thread of its own loads and tokenizes, and hands the passes to the engine's thread."""

    def __init__(self, thread: EngineThread, loader: Loader) -> None:
        self._thread = thread
        self._loader = loader
        self._requests = ThreadPoolExecutor(1, "embeddings")
        self._loaded: tuple[str, NativeEmbedder] | None = None  # with the model's key

    def embed(
        self, model: ModelInfo, texts: Sequence[str], load: LoadSettings
    ) -> Job[list[Embedding]]:
        def run(cancel: CancelToken) -> list[Embedding]:
            native, found = self._embedder(model, load), list[Embedding]()
            inputs = [_tokens(native, text, f"Input {n}", model) for n, text in enumerate(texts)]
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

        return self._thread.start_on(self._requests, run)

    def _embedder(self, model: ModelInfo, load: LoadSettings) -> "NativeEmbedder":
        from tui.native.embedder import NativeEmbedder

        if self._loaded is None or self._loaded[0] != model.key:
            self._unload()
            n_ctx = min(model.context or _MAX_TOKENS, _MAX_TOKENS)
            choice, threads = self._loader.hardware.kernels, load.threads or default_threads()
            own = choice.default_for_machine(load.kernels, model.shape.main_type) == OWN
            native = NativeEmbedder(Path(model.path), n_ctx, threads, own)
            self._loader.require_unchanged(model, native.close)
            self._loaded = model.key, native
        return self._loaded[1]

    def _unload(self) -> None:
        if self._loaded:
            self._loaded[1].close()
        self._loaded = None

    def close(self) -> None:
        self._requests.shutdown()
        self._unload()
