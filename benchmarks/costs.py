"""What a pass costs at each width, against what the machine's memory and cores can deliver."""

import contextlib
import statistics
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import numpy as np

from benchmarks import common
from benchmarks.common import Choices
from tui.decoding.caches.table import cache_for
from tui.decoding.calibration import sample_text
from tui.monitor.cpu import default_threads
from tui.native import kernel_library
from tui.native.model import NativeModel
from tui.native.weights import Options

_WIDTHS = (1, 2, 3, 4, 6, 8, 16)
_CONTEXT = 128
_ROUNDS = 7  # a run
_PROBE_BYTES = 1 << 30
_PEAK_ROUNDS = 10_000_000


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


def _peak_rate(threads: int) -> float:
    """8-bit multiply-adds a second on all threads, with the instructions that the kernels use."""
    with ThreadPoolExecutor(threads) as pool:
        started = time.perf_counter()
        done = sum(pool.map(kernel_library.multiply_in_registers, [_PEAK_ROUNDS] * threads))
        return done / (time.perf_counter() - started)


class _Timed:
    """A loaded model, and its figures from each round."""

    def __init__(self, path: Path, model: NativeModel) -> None:
        self.figures: dict[object, list[float]] = defaultdict(list)
        self._bytes = path.stat().st_size
        self._weights = sum(int(tensor.n_elements) for tensor in gguf.GGUFReader(path).tensors)
        self._cache = cache_for(model)
        self._text = sample_text(model.vocab, _CONTEXT + _WIDTHS[-1])
        self._cache.forward(self._text[:_CONTEXT], 0)

    def _pass_seconds(self, width: int) -> float:
        started = time.perf_counter()
        self._cache.forward(self._text[_CONTEXT : _CONTEXT + width], width)
        seconds = time.perf_counter() - started
        self._cache.rewind(_CONTEXT)
        return seconds

    def measure(self, bandwidth: float, peak_rate: float) -> None:
        self._pass_seconds(1)  # wakes the threads
        seconds = {width: self._pass_seconds(width) for width in _WIDTHS}
        further_token = (seconds[16] - seconds[8]) / 8
        self.figures["ms"].append(1000 * seconds[1])
        self.figures["GB/s"].append(self._bytes / seconds[1] / 1e9)
        self.figures["of bandwidth"].append(self._bytes / seconds[1] / bandwidth)
        self.figures["further ms"].append(1000 * further_token)
        self.figures["of peak"].append(self._weights / further_token / peak_rate)
        for width in _WIDTHS[1:]:
            self.figures[width].append(seconds[width] / seconds[1])

    def row(self) -> list[str]:
        ms, rate, share, further, peak, *multiples = map(statistics.median, self.figures.values())
        first = [f"{ms:.1f} ms", f"{rate:.1f} GB/s, {share:.0%}", f"{further:.1f} ms, {peak:.0%}"]
        return first + [f"{multiple:.2f}" for multiple in multiples]


def costs(choices: Choices) -> None:
    """The models take turns, so that the rows compare. DRAFTDECK_MAX_ISA chooses the kernels."""
    threads = default_threads()
    q8_0, q4_k_m = (common.requantized(choices, kind) for kind in ("Q8_0", "Q4_K_M"))
    sides = {
        "Q8_0": (q8_0, True),
        "Q4_K_M": (q4_k_m, True),
        "The draft": (choices.draft, True),
        "Q8_0, llama.cpp's kernels": (q8_0, False),
        "Q4_K_M, llama.cpp's kernels": (q4_k_m, False),
    }
    memory, bandwidths, peak_rates, timed = Bandwidth(threads), [], [], {}
    with contextlib.ExitStack() as stack:
        for side, (name, own) in sides.items():
            path = Path(common.model(name).path)
            model = NativeModel(path, Options(256, threads, mmap=False, own_kernels=own))
            timed[side] = _Timed(path, stack.enter_context(contextlib.closing(model)))
        for done in range(choices.runs * _ROUNDS):
            bandwidths.append(memory.measure())
            peak_rates.append(_peak_rate(threads))
            for side, (_, own) in sides.items():
                if own or done % _ROUNDS == 0:
                    timed[side].measure(bandwidths[-1], peak_rates[-1])
            common.progress(f"round {done + 1}")
    bandwidth, peak_rate = (statistics.median(some) / 1e9 for some in (bandwidths, peak_rates))
    limits = f"{bandwidth:.0f} GB/s, {peak_rate:.0f} billion multiply-adds a second"
    common.table(
        f"The cost of a pass with {kernel_library.instructions()} ({limits})",
        ("Model", "1 token", "bandwidth", "a further token, of peak", *_WIDTHS[1:]),
        ([side, *model.row()] for side, model in timed.items()),
    )
