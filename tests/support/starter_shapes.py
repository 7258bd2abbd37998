"""The recommended starters as the library would describe them, from their published dimensions.

Compute buffers are those of llama.cpp's dry run on these shapes, rounded up. The dimensions of
Qwen 9B, Qwen 27B and Gemma 12B are assumed.
"""

from msgspec.structs import replace

from tui.hub.starters import starters
from tui.library.info import ContextMemory, KVCacheSize, ModelInfo, Shape, Vocabulary

_Q6_K, _Q8_0, _Q4_0 = 210 / 256, 34 / 32, 18 / 32


def _scratch(*megabytes):
    return tuple(size * 10**6 for size in megabytes)


def _model(starter, layers, ends, vocabulary, memory, active=1.0, beside=0, **more):
    """Its layers share what the download has beyond the input, the output and a file beside it."""
    size = int(starter.target.gigabytes * 1e9) - beside
    ends = tuple(map(int, ends))
    each, experts = (size - sum(ends)) // layers, int(starter.expert_gigabytes * 1e9 / layers)
    return ModelInfo(
        name=starter.name,
        path=starter.name,
        size_bytes=size,
        parameters=1000,
        active_parameters=int(1000 * active),
        context=131072,
        vocabulary=Vocabulary("", vocabulary),
        shape=Shape((each,) * layers, (experts,) * layers, *ends),
        context_memory=memory,
        **more,
    )


def _qwen(starter, layers, width, kv_heads, value_heads=32, tied=False, active=1.0):
    """Every fourth layer attends, as does the head. The others have a delta net's state."""
    attending = tuple(range(3, layers, 4))
    recurrent = tuple(layer for layer in range(layers) if layer not in attending)
    row = 2 * 2 * 256 * kv_heads
    state = len(recurrent) * 4 * (value_heads * 128 * 128 + 3 * 128 * (32 + value_heads))
    caches = (
        KVCacheSize(attending, row * len(attending)),
        KVCacheSize(recurrent, state=state, bytes_per_rollback=state),
    )
    scratch, of_head = (
        _scratch(42, 50, 100 + width // 100, 130 + width // 100),
        _scratch(35, 43, 69, 80),
    )
    head = ContextMemory((KVCacheSize((layers,), row),), of_head, of_head)
    table = 248320 * width
    ends = (table * _Q6_K, 0) if tied else (table * _Q4_0, table * _Q6_K)
    memory = ContextMemory(caches, scratch, scratch)
    return _model(starter, layers + 1, ends, 248320, memory, active, mtp_memory=head)


def _sliding(layers, period, window, local_row, global_row):
    whole = tuple(range(period - 1, layers, period))
    local = tuple(layer for layer in range(layers) if layer not in whole)
    caches = (
        KVCacheSize(whole, global_row * len(whole)),
        KVCacheSize(local, local_row * len(local), sliding_window=True),
    )
    return ContextMemory(caches, _scratch(42, 58, 112, 177), _scratch(42, 50, 112, 145), window)


def _gemma(starter, layers, width, global_heads, active=1.0):
    memory = _sliding(layers, 6, 1024, 2 * 2 * 8 * 256, 2 * 2 * global_heads * 512)
    ends, head_bytes = (262144 * width * _Q4_0, 0), 250 * 10**6
    target = _model(starter, layers, ends, 262144, memory, active, head_bytes)
    scratch = _scratch(35, 43, 69, 80)
    assistant = replace(
        target,
        family="gemma4-assistant",
        size_bytes=head_bytes,
        shape=Shape((head_bytes // 10,) * 4, (), head_bytes * 6 // 10),
        context_memory=ContextMemory((), scratch, scratch),
    )
    return target, assistant


def pairs():
    """Each starter's target, and its head if that is a file of its own."""
    q4, q9, g12, oss, g26, q35, q27 = (pair for pair in starters() if pair.recommended)
    oss_ends, oss_memory = (201088 * 2880 * _Q8_0,) * 2, _sliding(24, 2, 128, 2048, 2048)
    return {
        "Qwen 4B": (_qwen(q4, 32, 2560, 4, tied=True), None),
        "Qwen 9B": (_qwen(q9, 32, 4096, 4), None),
        "Gemma 12B": _gemma(g12, 48, 3840, 1),
        "gpt-oss": (_model(oss, 24, oss_ends, 201088, oss_memory, 4.2 / 20.9), None),
        "Gemma 26B": _gemma(g26, 30, 2816, 2, 3.8 / 25.2),
        "Qwen 35B": (_qwen(q35, 40, 2048, 2, active=3.5 / 35), None),
        "Qwen 27B": (_qwen(q27, 64, 5120, 4, value_heads=48), None),
    }
