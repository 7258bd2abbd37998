"""An EAGLE-3, DFlash or DSpark head, run on a context of its own beside its target's.

A head may borrow the target's embeddings and output layer. So it belongs to the target's thread,
and is closed before the target.
"""

import copy
import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import DeckError
from tui.config.settings import MAX_WIDTH
from tui.native import kernel_library
from tui.native.context import Context
from tui.native.model import NativeModel
from tui.native.runtime import api
from tui.native.weights import Options, Weights

_ENCODE, _DECODE = 0, 1
_Rows = NDArray[np.float32]
# A sequence's head, its tokens and embedding rows, and the position of the first.
_Part = tuple["NativeFeatureHead", Sequence[int], _Rows | None, int]


def open_context(weights: Weights, options: Options, target: Context) -> Context:
    # llama.cpp reserves a row of logits for every token of such a head's batch, so it is small.
    options = replace(options, batch=MAX_WIDTH, hidden="outputs", rollback=0)
    return Context(weights, options, target=target)


class NativeFeatureHead:
    def __init__(
        self, target: NativeModel, path: Path, options: Options, progress: Callable[[float], bool]
    ) -> None:
        self._weights = weights = Weights(path, replace(options, head_layers=True), progress)
        try:
            self.context = context = open_context(weights, options, target.context)
        except BaseException:
            weights.close()
            raise
        self._batch = api.llama_batch_ext_init(context.handle)
        self.name, self._seq_id = weights.name, 0
        self.own_kernels, self.gpu_layers = weights.own_kernels, weights.gpu_layers
        self.n_ctx, self.batch = options.n_ctx, context.batch
        self.n_vocab, self.width = context.n_vocab, context.width
        self.feature_width: int = (
            api.llama_model_target_layer_ids_n(weights.handle) * target.context.layer_width
        )
        self.buffers = weights.buffers + context.buffers

    def sequence(self, seq_id: int) -> Self:
        """The head for another of the target's sequences. It needs no closing."""
        other = copy.copy(self)
        other._seq_id = seq_id
        return other

    def _process(self, mode: int, parts: Sequence[_Part], outputs: bool) -> int:
        """Run tokens, embedding rows or both, for each sequence. Returns llama.cpp's status."""
        batch, index = self._batch, 0
        counts = [len(tokens) if rows is None else len(rows) for _, tokens, rows, _ in parts]
        self.context.begin_pass(sum(counts), sum(counts) if outputs else 0)
        api.llama_batch_ext_clear(batch)
        for (head, tokens, rows, start), count in zip(parts, counts, strict=True):
            for at in range(count):
                if tokens:
                    added = api.llama_batch_ext_add_token(batch, head._seq_id, tokens[at]) == index
                else:
                    added = api.llama_batch_ext_add(batch, head._seq_id) == index
                if added and rows is not None:
                    row = np.ascontiguousarray(rows[at], np.float32)
                    data = row.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                    embedding = api.llama_embd(data, 1, len(row))
                    added = api.llama_batch_ext_set_embd_token(batch, index, embedding)
                if not added:
                    raise DeckError(f"llama.cpp can't give {self.name} the target's features.")
                # With M-RoPE an embedding has four coordinates. For text the first three are equal.
                position = (api.llama_pos * 4)(*[start + at] * 3, 0)
                api.llama_batch_ext_set_pos(batch, index, position)
                api.llama_batch_ext_set_output_logits(batch, index, outputs)
                index += 1
        with kernel_library.enabled(self.own_kernels):
            return int(api.llama_process(self.context.handle, mode, batch))

    def truncate(self, length: int) -> bool:
        """Keep the first `length` positions of the head's KV cache."""
        return self.context.truncate(self._seq_id, length)

    def close(self) -> None:
        if self.context.handle:
            api.llama_batch_ext_free(self._batch)
        self.context.close()
        self._weights.close()


class NativeEagle3(NativeFeatureHead):
    shares_cache, chain = False, 1

    def encode(self, features: _Rows) -> _Rows:
        """The head's input state for each row of the target's features."""
        context = self.context
        # The encoder ignores positions, but llama.cpp checks that they follow the KV cache's.
        start = context.length(self._seq_id)
        context.logits(self._process(_ENCODE, [(self, (), features, start)], True), 0)
        return context.hidden(len(features)).copy()

    def decode(
        self, tokens: Sequence[int], hidden: _Rows, start: int, outputs: bool, layer: int = 0
    ) -> tuple[_Rows, _Rows]:
        """Run each token with its row of `hidden`. With `outputs`, gives their logits and states.

        It is all or none, since the graph gives its first tokens' rows whichever are asked for.
        """
        return self.decode_batch([(self, tokens, hidden, start)], outputs)[0]

    def decode_batch(
        self, passes: Sequence[tuple[Self, Sequence[int], _Rows, int]], outputs: bool = True
    ) -> list[tuple[_Rows, _Rows]]:
        """`decode` for several of this head's sequences, in one pass."""
        counts = [len(tokens) if outputs else 0 for _, tokens, _, _ in passes]
        return self.context.outputs_by_sequence(self._process(_DECODE, passes, outputs), counts)


class NativeDFlash(NativeFeatureHead):
    """DFlash, or its variants DSpark and DFlash2."""

    def __init__(
        self,
        target: NativeModel,
        path: Path,
        options: Options,
        progress: Callable[[float], bool],
        *,
        block: int,
        first_guess: int,
        causal: bool,
        has_confidence: bool,
    ) -> None:
        super().__init__(target, path, options, progress)
        handle = self._weights.handle
        self.block, self.first_guess = min(block, self.batch), first_guess
        self.is_markov: bool = (
            api.llama_model_dflash_variant(handle) == api.LLAMA_DFLASH_VARIANT_DSPARK
        )
        self._has_confidence = has_confidence
        self._mask: int = api.llama_vocab_mask(api.llama_model_get_vocab(handle))
        self._top_k: int = api.llama_model_dflash_selector_top_k(handle)
        if api.llama_model_dflash_variant(handle) == api.LLAMA_DFLASH_VARIANT_DFLASH2:
            api.llama_set_embeddings_nextn(self.context.handle, True, False)  # with no logits
        api.llama_set_causal_attn(self.context.handle, causal)

    def inject(self, features: _Rows, start: int) -> None:
        """Add the target's features for the positions from `start` on to the head's KV cache."""
        self.context.logits(self._process(_DECODE, [(self, (), features, start)], False), 0)

    def draft(self, anchor: int, start: int, length: int) -> tuple[_Rows, _Rows | None]:
        """Run a block of `length` tokens: `anchor` at position `start`, and then mask tokens.

        Returns a view of each guess's logits, and its confidence if the head has a confidence head.
        The block is removed from the KV cache again.
        """
        logits = self._run_block(anchor, start, length, True)
        if not self._has_confidence:
            return logits[self.first_guess :], None
        return logits[self.first_guess :], self.context.hidden(length)[self.first_guess :, 0]

    def _run_block(self, anchor: int, start: int, length: int, outputs: bool) -> _Rows:
        tokens = [anchor, *[self._mask] * (length - 1)]
        try:
            status = self._process(_DECODE, [(self, tokens, None, start)], outputs)
            return self.context.logits(status, length if outputs else 0)
        finally:
            self.truncate(start)

    def lattice(self, anchor: int, start: int, length: int) -> tuple[NDArray[np.intp], _Rows]:
        """`draft` for DFlash2, whose graph puts the result where hidden states would be.

        Returns each guess's candidates, and their scores after each candidate of the guess before.
        """
        self._run_block(anchor, start, length, False)
        rows, top_k = self.context.hidden(length)[1:], self._top_k
        scores = rows[:, top_k : top_k * (top_k + 1)].reshape(-1, top_k, top_k)
        return rows[:, :top_k].astype(np.intp), scores.copy()
