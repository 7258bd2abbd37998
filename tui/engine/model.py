"""What the engine needs from a model. `tui.native` provides it, and so do the tests' scripts."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Model(Protocol):
    n_ctx: int
    n_vocab: int
    batch: int
    rewindable: bool

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> Logits: ...
    def truncate(self, length: int) -> bool: ...
    def snapshot(self) -> object: ...
    def restore(self, snapshot: object, length: int) -> bool: ...
