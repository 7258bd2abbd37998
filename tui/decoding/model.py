"""What decoding needs from a model. `tui.native` provides it, and so do the tests' fakes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tui.decoding.hidden_states import States

Logits = NDArray[np.float32]


class Model(Protocol):
    """A model, bound to one sequence of its KV cache. `NativeModel` documents the methods."""

    seq_id: int
    n_ctx: int
    n_vocab: int
    batch: int  # the most tokens in one forward pass
    cache_kind: str  # its key in `caches/table.py`
    sliding_window: int  # its length, or 0 for none
    swa_ring: bool  # its sliding window is a ring buffer, which drops old tokens
    rollback_depth: int  # how many tokens of the last pass a recurrent model can drop

    @property
    def batch_invariant(self) -> bool:
        """Whether every operation so far gives a token the same logits at any batch width."""

    def decode_batch(
        self, passes: Sequence[tuple[Self, Sequence[int], int, int]]
    ) -> list[Logits]: ...
    def interrupt(self, stop: bool) -> None: ...
    def hidden(self) -> States: ...
    def expose_layers(self, layers: tuple[int, ...]) -> None: ...
    def features(self) -> States: ...
    def truncate(self, length: int) -> bool: ...
    def snapshot(self) -> bytearray: ...
    def snapshot_at(self, length: int) -> bytearray | None: ...
    def restore(self, snapshot: bytearray, length: int) -> bool: ...
    def share_prefix(self, source: Self, length: int) -> bool: ...
    def cache_bytes(self) -> int: ...
    def cache_data(self) -> bytearray: ...
    def save_cache(self, path: Path) -> bool: ...
    def load_cache(self, cells: bytearray | Path, length: int) -> bool: ...


class OutputRows(Protocol):
    """The rows of its output matrix that a drafter computes. Other tokens get a logit of -inf."""

    n_vocab: int
    size: int  # how many rows. At first they are those of the lowest ids.
    saving: float  # the share of a pass that leaving the others out saves; 0 until one has run

    def replace(self, rows: NDArray[np.intp], tokens: NDArray[np.intp]) -> None: ...
    def use(self, is_cut: bool) -> None: ...


class MtpHead(Protocol):
    """Takes each token with the hidden state of the position before, and gives the next state."""

    n_vocab: int
    batch: int
    width: int  # of a hidden state
    shares_cache: bool  # it attends to the target's KV cache, and has none of its own
    chain: int  # above 1: it has this many layers, one for each draft token of a round

    def decode(
        self, tokens: Sequence[int], hidden: States, start: int, outputs: bool, layer: int = 0
    ) -> tuple[Logits, States]: ...
    def decode_batch(
        self, passes: Sequence[tuple[Self, Sequence[int], States, int]]
    ) -> list[tuple[Logits, States]]: ...
    def truncate(self, length: int) -> bool: ...


class Eagle3Head(MtpHead, Protocol):
    feature_width: int

    def encode(self, features: States) -> States:
        """The head's input state for each row of the target's features."""


class DFlashHead(Protocol):
    """Guesses a block of tokens in one pass, from the target's features in its KV cache."""

    n_ctx: int
    batch: int
    feature_width: int
    block: int  # the tokens in a pass, the anchor token included
    first_guess: int  # the first row of a block's logits that is a guess
    is_markov: bool  # DSpark: each row is conditioned on the greedy guess of the row before

    def inject(self, features: States, start: int) -> None: ...
    def draft(self, anchor: int, start: int, length: int) -> tuple[Logits, States | None]: ...
    def truncate(self, length: int) -> bool: ...


class DFlash2Head(DFlashHead, Protocol):
    def lattice(self, anchor: int, start: int, length: int) -> tuple[NDArray[np.intp], Logits]: ...
