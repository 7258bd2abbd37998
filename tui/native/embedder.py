"""An embedding model, which turns a text into a vector, or a reranker, whose vector is a score."""

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import DeckError
from tui.native import kernel_library
from tui.native.runtime import api, capture_log
from tui.native.token_types import TokenTypes
from tui.native.vocab import NativeVocab
from tui.native.weights import Options, Weights

_NO_POOLING, _MEAN_POOLING, _RANKING = 0, 1, 4
# Texts share a pass up to these. A wider pass saves nothing more, and outgrows the CPU's cache.
_SHARED_TOKENS, _MOST_TEXTS = 256, 32


class NativeEmbedder:
    """A vector never varies: texts share a pass only where every operation is batch-invariant."""

    def __init__(
        self, path: Path, n_ctx: int, threads: int, own_kernels: bool, ranks: bool = False
    ) -> None:
        self.name, self.n_ctx = path.name, n_ctx
        self._context: Any = None
        self._batch: Any = None
        self._types: TokenTypes | None = None
        options = Options(n_ctx, threads, mmap=not own_kernels, own_kernels=own_kernels)
        self._weights = Weights(path, options, lambda _: True)
        try:
            self.vocab = NativeVocab(self._weights.handle)
            self._vocab = api.llama_model_get_vocab(self._weights.handle)
            self._separator: int = api.llama_vocab_sep(self._vocab)
            self._is_word_piece = api.llama_vocab_type(self._vocab) == api.LLAMA_VOCAB_TYPE_WPM
            if ranks and self._is_word_piece:
                self._types = TokenTypes.of(path)
            self._batch = api.llama_batch_init(n_ctx, self._types.width if self._types else 0, 1)
            self.width: int = 1 if ranks else api.llama_model_n_embd_out(self._weights.handle)
            self._open(threads, _RANKING if ranks else None)  # few rerankers' files name it
            pooling = api.llama_pooling_type(self._context)
            # llama.cpp's mean would round by a text's place in the pass, so numpy takes it. It also
            # serves a file that names no pooling.
            self._takes_mean = pooling in (_NO_POOLING, _MEAN_POOLING)
            is_encoder = not api.llama_get_memory(self._context)
            shares = own_kernels and is_encoder and not ranks  # a score may come from that mean
            self._most_texts = min(_MOST_TEXTS, n_ctx) if shares else 1
            api.llama_free(self._context)
            self._open(threads, _NO_POOLING if self._takes_mean else pooling, self._most_texts)
            self._is_invariant = False
            self.embed([[self._separator if self._types else 0]])  # shows whether it is
        except BaseException:
            self.close()
            raise

    def _open(self, threads: int, pooling: int | None = None, texts: int = 1) -> None:
        params = api.llama_context_default_params()
        params.n_ctx = params.n_batch = params.n_ubatch = self.n_ctx
        params.n_seq_max, params.kv_unified = texts, True
        params.n_threads = params.n_threads_batch = threads
        params.embeddings = params.no_perf = True
        params.op_offload = False
        if pooling is not None:
            params.pooling_type = pooling
        with capture_log() as log, kernel_library.enabled(self._weights.own_kernels):
            self._context = api.llama_init_from_model(self._weights.handle, params)
        if not self._context:
            raise self._weights.failure(log, "make a context for")

    @property
    def rerank_template(self) -> str:
        source: bytes | None = api.llama_model_chat_template(self._weights.handle, b"rerank")
        return (source or b"").decode(errors="replace")

    def encode_pair(self, query: str, document: str) -> list[int]:
        """For a reranker with no template: between the special tokens that its file asks for."""
        vocab, separator = self.vocab, self._separator
        if self._is_word_piece:  # BERT's files disagree on those
            return [*vocab.encode_enclosed(query), *vocab.encode(document), separator]
        last = separator if vocab.eos is None else vocab.eos
        start = [vocab.bos] if vocab.wants_bos else []
        end = [last] if api.llama_vocab_get_add_eos(self._vocab) else []
        between = [separator] if api.llama_vocab_get_add_sep(self._vocab) else []
        tokens = (*start, *vocab.encode(query), *end, *between, *vocab.encode(document), *end)
        return [token for token in tokens if token is not None and token >= 0]

    def passes(self, texts: Sequence[list[int]]) -> Iterator[list[list[int]]]:
        """Texts of 1 to `n_ctx` tokens, in order, in the groups that `embed` takes."""
        most, room = self._most_texts if self._is_invariant else 1, min(_SHARED_TOKENS, self.n_ctx)
        group: list[list[int]] = []
        for text in texts:
            if group and (len(group) == most or sum(map(len, group)) + len(text) > room):
                yield group
                group = []
            group.append(text)
        if group:
            yield group

    def embed(self, texts: Sequence[list[int]]) -> list[NDArray[np.float32]]:
        if memory := api.llama_get_memory(self._context):
            api.llama_memory_clear(memory, False)
        batch, at = self._batch, 0
        for seq_id, text in enumerate(texts):
            if self._types:
                rows = self._types.embeddings(text, text.index(self._separator) + 1)
                np.ctypeslib.as_array(batch.embd, (self.n_ctx, rows.shape[1]))[at:][: len(text)] = (
                    rows
                )
            else:
                np.ctypeslib.as_array(batch.token, (self.n_ctx,))[at:][: len(text)] = text
            for position in range(len(text)):
                batch.pos[at], batch.seq_id[at][0] = position, seq_id
                batch.n_seq_id[at] = batch.logits[at] = 1
                at += 1
        batch.n_tokens = at
        with kernel_library.enabled(self._weights.own_kernels):
            if api.llama_decode(self._context, batch):
                raise self._failure()
            self._is_invariant = self._weights.own_kernels and not kernel_library.uncovered()
        if self._takes_mean:
            states = self._rows(api.llama_get_embeddings(self._context), at)
            ends = itertools.pairwise([0, *itertools.accumulate(map(len, texts))])
            vectors = [states[first:end].mean(axis=0) for first, end in ends]
        else:
            pooled = (api.llama_get_embeddings_seq(self._context, n) for n in range(len(texts)))
            vectors = [self._rows(pointer, 1)[0] for pointer in pooled]
        if len(texts) > 1 and not np.isfinite(vectors).all():  # an overflow reaches its neighbours
            return [vector for text in texts for vector in self.embed([text])]
        return vectors

    def _rows(self, pointer: Any, count: int) -> NDArray[np.float32]:
        if not pointer:
            raise self._failure()
        data = ctypes.string_at(pointer, 4 * count * self.width)
        return np.frombuffer(data, np.float32).reshape(count, self.width)

    def _failure(self) -> DeckError:
        return DeckError(f"llama.cpp can't run {self.name}. The log has the details.")

    def close(self) -> None:
        if self._context:
            api.llama_free(self._context)
        if self._batch:
            api.llama_batch_free(self._batch)
        if self._types:
            self._types.close()
        self._context = self._batch = self._types = None
        self._weights.close()
