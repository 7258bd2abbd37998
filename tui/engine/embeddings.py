"""The embedding model that is loaded beside the chat's. It is used only on the engine's thread."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import UsageError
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
    def __init__(self) -> None:
        self._loaded: tuple[str, NativeEmbedder] | None = None  # with the model's key

    def embed_some(
        self, model: ModelInfo, texts: Sequence[str], first: int, threads: int | None
    ) -> list[Embedding]:
        """The embeddings from text number `first` on: at least one, and as many as time allows."""
        native, found = self._embedder(model, threads), list[Embedding]()
        deadline = time.monotonic() + _JOB_SECONDS
        for index in range(first, len(texts)):
            tokens = _tokens(native, texts[index], f"Input {index}", model)
            found.append(Embedding(native.embed(tokens), len(tokens)))
            if time.monotonic() > deadline:
                break
        return found

    def _embedder(self, model: ModelInfo, threads: int | None) -> "NativeEmbedder":
        from tui.native.embedder import NativeEmbedder

        if self._loaded is None or self._loaded[0] != model.key:
            self.close()
            n_ctx = min(model.context or _MAX_TOKENS, _MAX_TOKENS)
            native = NativeEmbedder(Path(model.path), n_ctx, threads or default_threads())
            self._loaded = model.key, native
        return self._loaded[1]

    def close(self) -> None:
        if self._loaded:
            self._loaded[1].close()
        self._loaded = None
