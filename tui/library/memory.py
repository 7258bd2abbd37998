"""Estimating a model's memory use from its tensor sizes and llama.cpp's dry run."""

from collections.abc import Sequence
from dataclasses import dataclass

from tui.config.settings import DEFAULT_CONTEXT, HIDDEN_ROWS, MAX_WIDTH, MIN_CONTEXT
from tui.library.feature_heads import kept_rows
from tui.library.info import ContextMemory, ModelInfo
from tui.library.measure_memory import BATCHES, CONTEXTS

_SIZE_RELATIVE_TO_F16 = {"f16": 1.0, "q8_0": 34 / 64, "q4_0": 18 / 64}
_KV_CACHE_PADDING = 256
_TOKENIZER_BYTES = 330  # for each token: llama.cpp's tables of texts, pieces and merges
_CONTEXT_BYTES = 6 << 20
_CHECKPOINTS = 5
_ROLLBACK_SHARE = 0.05  # memory for rollback states, as a fraction of the weights
# A head needs the least. Drafts of four or five tokens still gain, and longer ones rarely do.
MIN_ROLLBACK, _USEFUL_ROLLBACK, _MAX_ROLLBACK = 3, 5, 7


@dataclass(frozen=True)
class Footprint:
    weights: int = 0
    kv_cache: int = 0
    compute: int = 0

    @property
    def total(self) -> int:
        return self.weights + self.kv_cache + self.compute


@dataclass(frozen=True)
class ContextParams:
    """The settings that a context's memory use depends on."""

    n_ctx: int
    cache_type: str = "f16"
    batch: int = BATCHES[0]
    swa_ring: bool = False  # sliding-window layers cache only their window (no `swa_full`)
    slots: int = 1  # each has its own window in a ring buffer, and its own recurrent states
    rollback: int = MIN_ROLLBACK  # further copies of those, for each slot


def context_size(model: ModelInfo, chosen: int | None) -> int:
    """The context size to use.

    The default is capped: a 128k KV cache takes gigabytes that few chats fill.
    """
    if chosen == 0 and model.context:
        return max(model.context, MIN_CONTEXT)
    if chosen and model.shape.learned_positions:
        return min(chosen, model.context or chosen)
    return chosen or max(min(model.context or DEFAULT_CONTEXT, DEFAULT_CONTEXT), MIN_CONTEXT)


def state_bytes(model: ModelInfo) -> int:
    return sum(cache.state for cache in model.context_memory.caches)


def rollback_depth(model: ModelInfo) -> int:
    """How many draft tokens a recurrent target should be able to roll back, if memory is ample.

    Each takes a copy of the recurrent state. A longer draft starts with a snapshot.
    """
    affordable = int(_ROLLBACK_SHARE * model.size_bytes / max(state_bytes(model), 1))
    return min(max(affordable, _USEFUL_ROLLBACK), _MAX_ROLLBACK)


def _padded_cells(tokens: int) -> int:
    return tokens + -tokens % _KV_CACHE_PADDING


def kv_bytes_by_layer(model: ModelInfo, setup: ContextParams) -> list[int]:
    """KV cache bytes for each layer, including any MTP head in the file (the default draft)."""
    sizes = [0] * len(model.shape.layer_bytes)
    for context_memory in (model.context_memory, model.mtp_memory):
        for cache in context_memory.caches:
            kept = (
                context_memory.window * setup.slots + setup.batch
                if setup.swa_ring and cache.sliding_window
                else setup.n_ctx
            )
            size = (
                cache.bytes_per_token
                * _padded_cells(min(kept, setup.n_ctx))
                * _SIZE_RELATIVE_TO_F16[setup.cache_type]
            )
            size += setup.slots * (cache.state + setup.rollback * cache.bytes_per_rollback)
            for layer in cache.layers:
                sizes[min(layer, len(sizes) - 1)] += int(size / len(cache.layers))
    return sizes


def _scratch(context_memory: ContextMemory, setup: ContextParams) -> int:
    measured = context_memory.swa_ring_scratch if setup.swa_ring else context_memory.scratch
    if not measured:
        return 0

    def interpolate(sizes: Sequence[float], ends: tuple[int, int], at: int) -> float:
        return sizes[0] + (sizes[1] - sizes[0]) * (at - ends[0]) / (ends[1] - ends[0])

    by_batch = [
        interpolate(row, CONTEXTS, _padded_cells(setup.n_ctx))
        for row in (measured[:2], measured[2:])
    ]
    return max(int(interpolate(by_batch, BATCHES, setup.batch)), 0)


def scratch_bytes(model: ModelInfo, setup: ContextParams) -> int:
    """The compute buffer that each device needs for a forward pass."""
    return _scratch(model.context_memory, setup) + _scratch(model.mtp_memory, setup)


def _overhead_bytes(model: ModelInfo, setup: ContextParams) -> int:
    """RAM used beside llama.cpp's buffers: logits, tokenizer, checkpoints, hidden states."""
    checkpoint = state_bytes(model)
    if setup.swa_ring:
        bytes_per_token = sum(
            cache.bytes_per_token for cache in model.context_memory.caches if cache.sliding_window
        )
        checkpoint += int(
            bytes_per_token * model.context_memory.window * _SIZE_RELATIVE_TO_F16[setup.cache_type]
        )
    size = _CONTEXT_BYTES + _CHECKPOINTS * checkpoint
    size += (4 * MAX_WIDTH + _TOKENIZER_BYTES) * model.vocabulary.size
    if model.mtp_signature and not model.is_head:
        size += 4 * model.mtp_signature.width * min(setup.n_ctx, HIDDEN_ROWS)
    if head := model.feature_head:
        # A batch's features are also in the target's compute buffer and in its output buffer.
        size += 4 * head.feature_width * (min(setup.n_ctx, kept_rows(head)) + 2 * setup.batch)
    return size


def estimate(model: ModelInfo, setup: ContextParams) -> Footprint:
    shape = model.shape
    return Footprint(
        sum(shape.layer_bytes) + shape.input_bytes + shape.output_bytes,
        sum(kv_bytes_by_layer(model, setup)),
        scratch_bytes(model, setup) + _overhead_bytes(model, setup),
    )
