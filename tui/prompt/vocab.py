"""What is needed of a tokenizer. `tui.native` provides it, and so do the tests' scripts."""

from collections.abc import Sequence
from typing import Protocol

from tui.base.errors import UsageError

MAX_CHARACTERS_PER_TOKEN = 64  # on average, so a longer text can't fit and needn't be tokenized


class Vocab(Protocol):
    size: int
    bos: int | None
    eos: int | None
    wants_bos: bool
    adds_space_prefix: bool

    @property
    def specials(self) -> dict[str, int]: ...
    @property
    def infill_marks(self) -> dict[str, int]: ...
    @property
    def pieces(self) -> list[bytes]: ...
    def encode(self, text: str) -> list[int]: ...
    def piece(self, token: int) -> bytes: ...
    def ends_turn(self, token: int) -> bool: ...
    def is_control(self, token: int) -> bool: ...
    def strips(self, token: int) -> tuple[bool, bool]: ...


def decode(vocab: Vocab, tokens: Sequence[int]) -> str:
    """The tokens' text, with each control token as its name."""
    if wrong := [token for token in tokens if not 0 <= token < vocab.size]:
        raise UsageError(f"There is no token {wrong[0]}: the model has {vocab.size}.")
    return b"".join(map(vocab.piece, tokens)).decode(errors="replace")


def encode_mid_text(vocab: Vocab, text: str) -> list[int]:
    """Tokenize text that continues other text, without the space that SentencePiece puts first."""
    if vocab.adds_space_prefix:
        tokens, wanted = vocab.encode(f"\n{text}"), text.encode()
        for start in range(len(tokens[:3])):  # past that space and the newline
            if b"".join(map(vocab.piece, tokens[start:])) == wanted:
                return tokens[start:]
    return vocab.encode(text)
