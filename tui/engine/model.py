"""What the engine needs from a model. `tui.native` provides it, and so do the tests' scripts."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Vocab(Protocol):
    bos: int | None
    eos: int | None
    wants_bos: bool
    spaces_first_word: bool

    @property
    def specials(self) -> dict[str, int]: ...
    def encode(self, text: str) -> list[int]: ...
    def piece(self, token: int) -> bytes: ...
    def ends_turn(self, token: int) -> bool: ...
    def is_control(self, token: int) -> bool: ...
    def strips(self, token: int) -> tuple[bool, bool]: ...


class Model(Protocol):
    n_ctx: int
    n_vocab: int
    batch: int
    rewindable: bool

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> Logits: ...
    def truncate(self, length: int) -> bool: ...
    def snapshot(self) -> object: ...
    def restore(self, snapshot: object, length: int) -> bool: ...
