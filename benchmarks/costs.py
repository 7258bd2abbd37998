"""What a pass costs at each width, against what the machine's memory can deliver."""

import contextlib
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.common import Choices
from tui.decoding.calibration import sample_text
from tui.decoding.kv_cache import KVCache
from tui.monitor.cpu import default_threads
from tui.native.model import NativeModel
from tui.native.weights import Options

_WIDTHS = (1, 2, 4, 6, 8, 16)
_CONTEXT = 32
_ROUNDS = 7  # a run
_PROBE_BYTES = 1 << 30


class Bandwidth:
    """Reading a large array on every thread, as one, two or four streams a thread."""

    def __init__(self, threads: int) -> None:
        self._parts = np.ones((threads, 4, _PROBE_BYTES // threads // 16), np.float32)
        self._pool = ThreadPoolExecutor(threads)

    def measure(self) -> float:
        """Bytes a second, by whichever way is fastest now."""
        short = np.ones(4096, np.float32)
        ways = (
            lambda part: part.view(np.int32).max(),
            lambda part: part[:2].ravel() @ part[2:].ravel(),
            lambda part: part.reshape(-1, len(short)) @ short,
        )
        seconds = []
        for way in ways:
            started = time.perf_counter()
            list(self._pool.map(way, self._parts))
            seconds.append(time.perf_counter() - started)
        return self._parts.nbytes / min(seconds)


def _pass_seconds(cache: KVCache, text: list[int], width: int) -> float:
    started = time.perf_counter()
    cache.forward(text[_CONTEXT : _CONTEXT + width], width)
    seconds = time.perf_counter() - started
    cache.rewind(_CONTEXT)
    return seconds


def costs(choices: Choices) -> None:
    threads, rows = default_threads(), []
    bandwidth = Bandwidth(threads)
    for quantization in ("Q8_0", "Q4_K_M", "F16"):
        path = Path(common.model(common.requantized(choices, quantization)).path)
        for own in (True, False):
            options = Options(256, threads, mmap=False, own_kernels=own)
            found = defaultdict(list)
            with contextlib.closing(NativeModel(path, options)) as model:
                cache, text = KVCache(model), sample_text(model.vocab, _CONTEXT + _WIDTHS[-1])
                cache.forward(text[:_CONTEXT], 0)
                for _ in range(choices.runs * (_ROUNDS if own else 1)):
                    limit = bandwidth.measure()
                    seconds = {width: _pass_seconds(cache, text, width) for width in _WIDTHS}
                    found["ms"].append(1000 * seconds[1])
                    found["limit"].append(limit / 1e9)
                    found["share"].append(path.stat().st_size / seconds[1] / limit)
                    for width in _WIDTHS[1:]:
                        found[width].append(seconds[width] / seconds[1])
            ms, limit, share, *multiples = map(statistics.median, found.values())
            figures = (f"{ms:.0f} ms", f"{share:.0%} of {limit:.0f} GB/s")
            name = f"{quantization}, {'own' if own else 'stock'}"
            rows.append((name, *figures, *(f"{multiple:.2f}" for multiple in multiples)))
            common.progress(" ".join(rows[-1]))
    common.table("The cost of a pass", ("Target", "1 token", "bandwidth", *_WIDTHS[1:]), rows)
