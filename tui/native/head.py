"""An MTP head, which runs in a separate llama.cpp context from its target."""

import contextlib
import copy
import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import DeckError
from tui.native import kernel_library
from tui.native.context import Context
from tui.native.model import NativeModel
from tui.native.runtime import api
from tui.native.weights import Options, Weights

_DECODE = 1


class NativeHead:
    """Shares memory with its target, so use it on the target's thread and close it first."""

    def __init__(self, target: NativeModel, own: Weights | None = None) -> None:
        """`own` holds the weights of a separate head file. Without it, use the target's file."""
        weights = own or target.weights
        self._own = own
        self._seq_id = target.seq_id
        self.name = weights.name
        self.own_kernels, self.gpu_layers = weights.own_kernels, weights.gpu_layers
        # A head that shares the target's KV cache must use the same cache type and size.
        options = replace(target.options, hidden="outputs", rollback=0)
        # Creating a context clears any KV cells that it shares with the target. Only a head that
        # reads just the output tokens' hidden states can share them.
        may_share = target.options.hidden == "outputs"
        with target.preserving_cache() if may_share else contextlib.nullcontext():
            self.context = context = Context(weights, options, True, target.context)
        self._batch = api.llama_batch_ext_init(context.handle)
        self.n_ctx, self.batch = target.n_ctx, context.batch
        self.n_vocab, self.width = context.n_vocab, context.width
        self.buffers = own.buffers + context.buffers if own else context.buffers
        self.shares_cache: bool = api.llama_get_ctx_other(context.handle) == target.context.handle
        self.chain: int = 1 if self.shares_cache else api.llama_model_n_layer_nextn(weights.handle)
        if context.width != target.context.width:
            self.close()
            raise DeckError(f"{self.name} reads hidden states of another size than the target's.")

    @classmethod
    def load(
        cls, target: NativeModel, path: Path, options: Options, progress: Callable[[float], bool]
    ) -> "NativeHead":
        weights = Weights(path, replace(options, head_layers=True), progress)
        try:
            return cls(target, weights)
        except BaseException:
            weights.close()
            raise

    def sequence(self, seq_id: int) -> Self:
        """The head for another of the target's sequences. It needs no closing."""
        other = copy.copy(self)
        other._seq_id = seq_id
        return other

    def decode(
        self,
        tokens: Sequence[int],
        hidden: NDArray[np.float32],
        start: int,
        outputs: bool,
        layer: int = 0,
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Run each token with its row of `hidden`. With `outputs`, return logits and states.

        Outputs are for all tokens or none, since Qwen's MTP head returns the first tokens' hidden
        states whichever tokens are requested.
        """
        return self.decode_batch([(self, tokens, hidden, start)], outputs, layer)[0]

    def decode_batch(
        self,
        passes: Sequence[tuple[Self, Sequence[int], NDArray[np.float32], int]],
        outputs: bool = True,
        layer: int = 0,
    ) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """`decode` for several of this head's sequences, in one pass."""
        context, batch = self.context, self._batch
        counts = [len(tokens) if outputs else 0 for _, tokens, _, _ in passes]
        rows = np.concatenate([hidden for _, _, hidden, _ in passes], dtype=np.float32)
        context.begin_pass(len(rows), sum(counts))
        places = (
            (h, t, at) for h, tokens, _, start in passes for at, t in enumerate(tokens, start)
        )
        api.llama_batch_ext_clear(batch)
        for index, ((head, token, position), row) in enumerate(zip(places, rows, strict=True)):
            state = api.llama_embd(row.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), 1, len(row))
            api.llama_batch_ext_add_token(batch, head._seq_id, token)
            api.llama_batch_ext_set_pos(batch, index, ctypes.byref(api.llama_pos(position)))
            api.llama_batch_ext_set_output_logits(batch, index, outputs)
            if not api.llama_batch_ext_set_embd_state(batch, index, state):
                raise DeckError(f"llama.cpp can't give {self.name} the target's hidden states.")
        api.llama_set_nextn_layer_offset(context.handle, layer)
        with kernel_library.enabled(self.own_kernels):
            status = api.llama_process(context.handle, _DECODE, batch)
        return context.outputs_by_sequence(status, counts)

    def truncate(self, length: int) -> bool:
        """Keep the first `length` positions. A shared KV cache is left for the target to cut."""
        return self.shares_cache or self.context.truncate(self._seq_id, length)

    def close(self) -> None:
        if self.context.handle:
            api.llama_batch_ext_free(self._batch)
        self.context.close()
        if self._own:
            self._own.close()
