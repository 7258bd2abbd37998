"""How far each quantization strays from F16, on our kernels and on llama.cpp's."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.common import Choices
from tui.config.settings import MAX_WIDTH
from tui.monitor.cpu import default_threads
from tui.native.model import NativeModel
from tui.native.quantize import quantize
from tui.native.weights import Options

_TOKENS = 1024
# Types with blocks of 256 need the target, since the draft's rows are no multiple of that.
_OF_THE_TARGET = ("Q8_0", "Q4_K_M", "Q5_K_M", "Q6_K", "IQ4_XS")
_OF_THE_DRAFT = ("Q8_0", "Q5_0", "Q4_0", "MXFP4_MOE", "BF16")


def _log_probabilities(path: Path, text: str, own: bool) -> np.ndarray:
    options = Options(_TOKENS, default_threads(), own_kernels=own)
    with contextlib.closing(NativeModel(path, options)) as model:
        tokens = model.vocab.encode(text)[:_TOKENS]
        starts = range(0, _TOKENS, MAX_WIDTH)
        logits = np.concatenate(
            [model.decode(tokens[at : at + MAX_WIDTH], at, MAX_WIDTH).copy() for at in starts]
        ).astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def _compare(repository: str, quantizations: Sequence[str], text: str) -> None:
    source = Path(common.model(f"{repository}:F16").path)
    reference, rows = _log_probabilities(source, text, own=False), []

    def divergence(path: Path, own: bool) -> float:
        gaps = reference - _log_probabilities(path, text, own)
        return float((np.exp(reference) * gaps).sum(axis=1).mean())

    for name in quantizations:
        with common.scratch() as folder:
            path = folder / "model.gguf"
            # llama.cpp gives MXFP4 to experts alone, unless it is told to use one type throughout.
            quantize(source, path, name, default_threads(), pure=name == "MXFP4_MOE")
            stock, own = divergence(path, own=False), divergence(path, own=True)
        rows.append((name, f"{stock:.3g}", f"{own:.3g}", f"{own / stock:.3f}"))
        common.progress(" ".join(rows[-1]))
    title = f"Mean KL divergence from F16: {repository}, {_TOKENS} tokens"
    common.table(title, ("Quantization", "llama.cpp's kernels", "ours", "ratio"), rows)


def quality(choices: Choices) -> None:
    for model, quantizations in ((choices.draft, _OF_THE_DRAFT), (choices.target, _OF_THE_TARGET)):
        _compare(model.partition(":")[0], quantizations, common.real_text(choices))
