"""Scanning a library of models with 150,000-token vocabularies."""

import os
import shutil
import time
from pathlib import Path

from benchmarks import common
from benchmarks.common import Choices
from tests.support import tiny
from tui.library.catalog import Catalog


def _fill(folder: Path, original: Path, count: int) -> None:
    """Only the header is copied. The weights, which a scan only samples, are a hole."""
    data = original.read_bytes()
    header = data[: data.rindex(b"blk.1.ffn_down.weight") + 4096]
    folder.mkdir()
    for number in range(count):
        with (folder / f"model-{number}.gguf").open("wb") as copy:
            copy.write(header)
            copy.truncate(len(data))
            copy.flush()
            os.fsync(copy.fileno())
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(copy.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def scan(choices: Choices) -> None:
    rows = []
    with common.scratch() as folder:
        tokens = tiny.vocabulary([f"t{number}" for number in range(150_000)])
        merges = {"tokenizer.ggml.merges": [f"t {number}" for number in range(150_000)]}
        original = tiny.write(folder / "original", tokens=tokens, metadata=merges, quantized=True)
        for count in (200, 2000):
            _fill(folder / "models", original, count)
            row = [str(count)]
            for state in ("cold", "warm"):
                common.progress(f"{count} models, {state}")
                started = time.perf_counter()
                catalog = Catalog(folder / "models", list, folder / str(count))
                times = [time.perf_counter() - started for _ in catalog.scan()]
                row += [f"{times[0]:.2f}"] * (state == "cold")
                row.append(f"{time.perf_counter() - started:.2f}")
            rows.append(row)
            shutil.rmtree(folder / "models")
    common.table("Library scan, seconds", ("Models", "first row", "cold", "warm"), rows)
