"""What the engine needs from a model. `tui.native` provides it, and so do the tests' scripts."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tui.decoding.hidden_states import States

Logits = NDArray[np.float32]


class Model(Protocol):
    n_ctx: int
    n_vocab: int
    batch: int
    ring: bool  # its cache drops old tokens, so that a deep `truncate` may be refused
    rewindable: bool
    rollback: int  # if it isn't: how many guesses a pass may hold and still drop them in place

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> Logits: ...
    def hidden(self) -> States: ...
    def truncate(self, length: int) -> bool: ...
    def snapshot(self) -> object: ...
    def restore(self, snapshot: object, length: int) -> bool: ...


class Head(Protocol):
    """It reads each token with the hidden state of the place before, and gives the next state."""

    n_vocab: int
    batch: int
    width: int
    shares_cache: bool  # it attends to the target's, and has none of its own
    chain: int  # above 1: it has this many layers, one for each guess of a round

    def decode(
        self, tokens: Sequence[int], hidden: States, start: int, guessing: bool, layer: int = 0
    ) -> tuple[Logits, States]: ...
    def truncate(self, length: int) -> bool: ...
