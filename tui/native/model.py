"""A model and its KV cache, loaded through llama.cpp's low-level interface."""

import contextlib
import copy
import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tui.base.errors import DeckError
from tui.native import kernel_library
from tui.native.context import Context
from tui.native.runtime import api
from tui.native.vocab import NativeVocab
from tui.native.weights import Options, Weights

_PARTIAL_STATE = 1
_ALL_SEQUENCES = -1


def _buffer(data: bytearray) -> tuple[Any, int]:
    """A pointer and a size. An array type of that size would be cached by ctypes for ever."""
    return ctypes.pointer(ctypes.c_uint8.from_buffer(data)), len(data)


class NativeModel:
    """One sequence of tokens in one model. Only `interrupt` may come from another thread."""

    def __init__(
        self, path: Path, options: Options, progress: Callable[[float], bool] = lambda _: True
    ) -> None:
        """Load the model. `progress` gets a fraction, and cancels the load by returning False."""
        self.weights = Weights(path, options, progress)
        self._owns_weights = True
        self.seq_id = 0
        handle = self.weights.handle
        self._is_recurrent = api.llama_model_is_recurrent(handle) or api.llama_model_is_hybrid(
            handle
        )
        self.sliding_window: int = api.llama_model_n_swa(handle)
        attention = "sliding window" if self.sliding_window else "full"
        self.cache_kind = "recurrent" if self._is_recurrent else attention
        is_full_size = bool(self.sliding_window and not (options.swa_ring or self._is_recurrent))
        options = replace(options, pins_cells=is_full_size)
        try:
            self.vocab = NativeVocab(self.weights.handle)
            self._open(options)
        except BaseException:
            self.weights.close()
            raise
        self.name, self.n_vocab = path.name, self.vocab.size
        self.own_kernels, self.gpu_layers = self.weights.own_kernels, self.weights.gpu_layers
        self.buffers = self.weights.buffers + self.context.buffers
        self.swa_ring = options.swa_ring
        self.rollback_depth: int = api.llama_n_rs_seq(self.context.handle)

    @property
    def batch_invariant(self) -> bool:
        return self.context.batch_invariant

    @property
    def chat_template(self) -> str | None:
        source: bytes | None = api.llama_model_chat_template(self.weights.handle, None)
        return source.decode(errors="replace") if source else None

    def sequence(self, seq_id: int) -> "NativeModel":
        """Another of the `options.sequences` sequences in this context. It needs no closing."""
        if not 0 <= seq_id < self.options.sequences:
            raise ValueError(f"the context has no sequence {seq_id}")
        if seq_id not in self._sequences:
            other = self._sequences[seq_id] = copy.copy(self)
            other.seq_id, other._intact_from, other._last_image = seq_id, 0, (0, 0)
        return self._sequences[seq_id]

    def with_new_context(self, n_ctx: int) -> "NativeModel":
        """A model with the same weights and a new, empty KV cache. Close it before this model."""
        other = copy.copy(self)
        other._owns_weights = False
        other._open(replace(self.options, n_ctx=n_ctx, sequences=1))
        return other

    def _open(self, options: Options) -> None:
        self.context, self._sequences = Context(self.weights, options), {self.seq_id: self}
        self.options, self.n_ctx, self.batch = options, options.n_ctx, self.context.batch
        # This sequence's part of the last pass's tokens, and of its outputs.
        self._token_rows = self._output_rows = range(0)
        # A sliding window's cache has the full window of every position from this one on.
        self._intact_from = 0
        # Under M-RoPE, where llama.cpp takes the last image to end, and where the text goes on.
        self._last_image = (0, 0)
        self._batch = api.llama_batch_init(self.batch, 0, 1)
        np.ctypeslib.as_array(self._batch.n_seq_id, (self.batch,))[:] = 1
        self._tokens, self._positions, self._wants_logits = (
            np.ctypeslib.as_array(pointer, (self.batch,))
            for pointer in (self._batch.token, self._batch.pos, self._batch.logits)
        )

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> NDArray[np.float32]:
        """Append tokens at position `start`. Returns the logits after the last `outputs` of them.

        The result is a view that the next call overwrites.
        """
        return self.decode_batch([(self, tokens, start, outputs)])[0]

    def decode_batch(
        self, passes: Sequence[tuple[Self, Sequence[int], int, int]]
    ) -> list[NDArray[np.float32]]:
        """`decode` for several sequences of this context, in one forward pass."""
        n_tokens = n_outputs = 0
        self.context.begin_pass(sum(len(p[1]) for p in passes), sum(p[3] for p in passes))
        for model, tokens, start, outputs in passes:
            model._add_to_batch(tokens, start, outputs, n_tokens)
            model._token_rows = range(n_tokens, n_tokens := n_tokens + len(tokens))
            model._output_rows = range(n_outputs, n_outputs := n_outputs + outputs)
        self._batch.n_tokens = n_tokens
        self.context.last_written = {model.seq_id for model, *_ in passes}
        with kernel_library.enabled(self.own_kernels, self.context.shared_memory):
            status = api.llama_decode(self.context.handle, self._batch)
            if kernel_library.uncovered():
                self.context.batch_invariant = False
        logits = self.context.logits(status, n_outputs)
        for model, _, start, _ in passes:
            model._pin(start)
        if self.vocab.suppressed:
            logits[:, self.vocab.suppressed] = -np.inf
        return [logits[model._output_rows.start : model._output_rows.stop] for model, *_ in passes]

    def _add_to_batch(self, tokens: Sequence[int], start: int, outputs: int, first: int) -> None:
        self._continue_at(start)
        end = first + len(tokens)
        self._tokens[first:end] = tokens
        self._positions[first:end] = np.arange(start, start + len(tokens))
        self._wants_logits[first:end] = 0
        self._wants_logits[end - outputs : end] = 1
        for seq_ids in self._batch.seq_id[first:end]:
            seq_ids[0] = self.seq_id

    def decode_embeddings(self, run: Callable[[], int], start: int, end: int) -> None:
        """`run` appends an image's embeddings at these positions, and gives llama.cpp's status."""
        self._continue_at(start)
        self.context.last_written = {self.seq_id}
        with kernel_library.enabled(self.own_kernels, self.context.shared_memory):
            self.context.logits(run(), outputs=0)
        self._last_image = (self._cached_length(), end)
        self._pin(start)

    def _pin(self, start: int = 0) -> None:
        if self.options.pins_cells:
            self.context.pin(self.seq_id, start)

    def _continue_at(self, start: int) -> None:
        """llama.cpp would silently continue from an empty KV cache."""
        cached = self._cached_length()
        if start != cached and (cached, start) != self._last_image:
            raise DeckError(f"{self.name} has lost its KV cache. Try again.")
        self._intact_from = start

    def hidden(self) -> NDArray[np.float32]:
        """The hidden states of the last pass's last tokens, if `options.hidden` is set."""
        kept = {"all": self._token_rows, "outputs": self._output_rows, "": range(0)}
        rows = kept[self.options.hidden]
        return self.context.hidden(rows.stop)[rows.start :]

    def expose_layers(self, layers: tuple[int, ...]) -> None:
        """Choose the layers whose inputs `features` gives, from the next pass on."""
        self.context.expose_layers(layers)

    def features(self) -> NDArray[np.float32]:
        """The exposed layers' inputs, side by side, for each token of the last pass."""
        return self.context.features(self._token_rows.stop)[self._token_rows.start :]

    def truncate(self, length: int) -> bool:
        """Keep the first `length` tokens. False if the KV cache can't be rolled back that far."""
        if length > self._cached_length() or not self._has_window(length):
            return False
        self._intact_from = min(self._intact_from, length)
        return self.context.truncate(self.seq_id, length)

    def _has_window(self, length: int) -> bool:
        """Whether the KV cache still has the sliding window for position `length`.

        Cells that have left the window are overwritten unless they are pinned, and aren't saved.
        llama.cpp doesn't check this, and would continue without them.
        """
        if not self.sliding_window:
            return True
        is_latest = self.seq_id in self.context.last_written
        intact_from = self._intact_from if is_latest else self._cached_length()
        return length == 0 or length >= intact_from or self._window_is_cached(length)

    def _window_is_cached(self, length: int) -> bool:
        first_needed = max(length - self.sliding_window + 1, 0)
        return bool(
            0 <= api.llama_memory_seq_pos_min(self.context.memory, self.seq_id) <= first_needed
        )

    def _cached_length(self) -> int:
        return self.context.length(self.seq_id)

    def share_prefix(self, source: Self, length: int) -> bool:
        """Give this empty sequence the cells of another's first `length` positions, uncopied."""
        api.llama_memory_seq_cp(self.context.memory, source.seq_id, self.seq_id, 0, length)
        self._intact_from = length
        self._pin()
        if self.sliding_window and not self._window_is_cached(length):
            self.context.truncate(self.seq_id, 0)
        return self._cached_length() == length

    @contextlib.contextmanager
    def preserving_cache(self) -> Iterator[None]:
        """Restore the KV cache cell for cell after the block, whatever the block does to it."""
        context, intact_from = self.context.handle, self._intact_from
        # Save all sequences, since saving by id drops the cells that have left a sliding window.
        # Restore a lone one by id, or the next tokens would overwrite those cells.
        is_lone = self.context.holds_only(self.seq_id) and not self.options.pins_cells
        restored = self.seq_id if is_lone else _ALL_SEQUENCES
        state = (ctypes.c_uint8 * api.llama_state_seq_get_size(context, _ALL_SEQUENCES))()
        size = api.llama_state_seq_get_data(context, state, len(state), _ALL_SEQUENCES)
        try:
            yield
        finally:
            api.llama_memory_clear(self.context.memory, False)
            api.llama_state_seq_set_data(context, state, size, restored)
            self._intact_from = intact_from

    def cache_bytes(self) -> int:
        return int(api.llama_state_seq_get_size(self.context.handle, self.seq_id))

    def save_cache(self, path: Path) -> bool:
        no_tokens = (api.llama_token * 1)()
        handle, name = self.context.handle, os.fsencode(path)
        return bool(api.llama_state_seq_save_file(handle, name, self.seq_id, no_tokens, 0))

    def cache_data(self) -> bytearray:
        data = bytearray(self.cache_bytes())
        api.llama_state_seq_get_data(self.context.handle, *_buffer(data), self.seq_id)
        return data

    def load_cache(self, cells: bytearray | Path, length: int) -> bool:
        """Replace the KV cache with a saved one. On failure, the KV cache is empty."""
        handle = self.context.handle
        if isinstance(cells, Path):
            no_tokens, count = (api.llama_token * 1)(), ctypes.c_size_t()
            read = api.llama_state_seq_load_file(
                handle, os.fsencode(cells), self.seq_id, no_tokens, 1, ctypes.byref(count)
            )
        else:
            read = api.llama_state_seq_set_data(handle, *_buffer(cells), self.seq_id)
        self._intact_from, self.context.last_written = length, {self.seq_id}
        self._pin()
        if read and self._cached_length() == length:
            return True
        self.truncate(0)
        return False

    def snapshot(self) -> bytearray:
        """Copy what `truncate` can't roll back: a recurrent state, or a window's cells."""
        return self._snapshot_of(self.seq_id)

    def snapshot_at(self, length: int) -> bytearray | None:
        """The snapshot of an earlier length, if its window's cells are pinned and still there."""
        if not (length and self.options.pins_cells and self._window_is_cached(length)):
            return None
        shadow = self.context.shadow_of(self.seq_id)
        api.llama_memory_seq_rm(self.context.memory, shadow, length, -1)
        try:
            return self._snapshot_of(shadow)
        finally:
            self._pin(length)

    def _snapshot_of(self, seq_id: int) -> bytearray:
        context = self.context.handle
        state = bytearray(api.llama_state_seq_get_size_ext(context, seq_id, _PARTIAL_STATE))
        if not api.llama_state_seq_get_data_ext(context, *_buffer(state), seq_id, _PARTIAL_STATE):
            raise DeckError(f"llama.cpp can't save the state of {self.name}.")
        return state

    def restore(self, snapshot: bytearray, length: int) -> bool:
        """Go back to a snapshot that was taken after `length` tokens."""
        self.context.unpin(self.seq_id, 0)
        restored = api.llama_state_seq_set_data_ext(
            self.context.handle, *_buffer(snapshot), self.seq_id, _PARTIAL_STATE
        )
        self._intact_from, self.context.last_written = length, {self.seq_id}
        self._pin()
        return bool(restored) and self.truncate(length)

    def interrupt(self, stop: bool = True) -> None:
        """While set, a forward pass on the CPU raises `Cancelled` at its next operation."""
        self.context.interrupt(stop)

    def close(self) -> None:
        if self.context.handle:
            api.llama_batch_free(self._batch)
        self.context.close()
        if self._owns_weights:
            self.weights.close()
