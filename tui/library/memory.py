"""How much memory a model will take, from its header alone."""

from dataclasses import dataclass

from tui.library.info import ModelInfo
from tui.settings import DEFAULT_CONTEXT, HIDDEN_ROWS, MAX_WIDTH, MIN_CONTEXT

_BYTES_A_VALUE = {"f16": 2.0, "q8_0": 34 / 32, "q4_0": 18 / 32}
_CACHE_PADDING = 256
_TOKENIZER_BYTES = 330  # for each token: llama.cpp's tables of texts, pieces and merges
_CONTEXT_BYTES = 6 << 20
_SNAPSHOTS = 5
_ROLLBACK_SHARE = 0.05  # of the weights
_SHALLOWEST, _DEEPEST = 3, 15


@dataclass(frozen=True)
class Footprint:
    weights: int = 0
    cache: int = 0
    working: int = 0

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.working


def context_size(model: ModelInfo, chosen: int | None) -> int:
    """A model trained for 128k tokens would spend gigabytes on a cache that few chats fill."""
    if chosen and model.shape.learned_positions:
        return min(chosen, model.context or chosen)
    return chosen or max(min(model.context or DEFAULT_CONTEXT, DEFAULT_CONTEXT), MIN_CONTEXT)


def rollback_depth(model: ModelInfo) -> int:
    """How many guesses a recurrent target can drop in place. Each takes a copy of its state."""
    affordable = int(_ROLLBACK_SHARE * model.size_bytes / max(model.shape.state_bytes, 1))
    return min(max(affordable, _SHALLOWEST), _DEEPEST)


def layer_caches(model: ModelInfo, n_ctx: int, cache_type: str) -> list[int]:
    cells = n_ctx + -n_ctx % _CACHE_PADDING
    recurrent = max(model.shape.layer_cache.count(0), 1)
    states = model.shape.state_bytes * (1 + rollback_depth(model))
    return [
        int(values * cells * _BYTES_A_VALUE[cache_type]) or states // recurrent
        for values in model.shape.layer_cache
    ]


def compute_bytes(model: ModelInfo, n_ctx: int, batch: int) -> int:
    """A device's scratch space for one pass."""
    shape = model.shape
    activations = 4 * batch * (3 * shape.feed_forward + 4 * shape.embedding) + 2 * batch * n_ctx
    return max(activations, 4 * MAX_WIDTH * model.vocabulary.size)


def estimate(model: ModelInfo, n_ctx: int, cache_type: str = "f16", batch: int = 128) -> Footprint:
    shape = model.shape
    working = compute_bytes(model, n_ctx, batch) + _CONTEXT_BYTES + _SNAPSHOTS * shape.state_bytes
    working += (4 * MAX_WIDTH + _TOKENIZER_BYTES) * model.vocabulary.size
    if model.coupling and not model.is_head:
        working += 4 * model.coupling.width * min(n_ctx, HIDDEN_ROWS)
    weights = sum(shape.layer_bytes) + shape.input_bytes + shape.output_bytes
    return Footprint(weights, sum(layer_caches(model, n_ctx, cache_type)), working)
