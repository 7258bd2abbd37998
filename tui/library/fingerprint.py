"""What tells two models of one name apart."""

import contextlib
import functools
import hashlib
from pathlib import Path

from tui.library.info import ModelInfo

_HEAD_BYTES = 1 << 20  # which hold metadata, such as an embedding model's pooling


@functools.lru_cache(maxsize=4096)
def fingerprint(model: ModelInfo) -> str:
    """Unlike `ModelInfo.key`, it is the same for a copy or a second download. It is stored."""
    digest = hashlib.sha256(f"{model.size_bytes} {model.sample}".encode())
    with contextlib.suppress(OSError), Path(model.path).open("rb") as file:  # a load says why not
        digest.update(file.read(_HEAD_BYTES))
    return digest.hexdigest()[:8]
