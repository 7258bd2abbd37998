"""One message of a chat."""

import hashlib
import json
import uuid
from typing import Literal, NamedTuple

from msgspec import Struct, field

from tui.message import parts
from tui.message.parts import Parts, Turn
from tui.message.stats import Stats


def new_key() -> str:
    return uuid.uuid4().hex


def derived_key(*facts: object) -> str:
    """A key that is the same wherever it is made from these facts."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


class Span(NamedTuple):
    """A stretch of a reply that came from one source."""

    length: int
    source: str
    rejected: str  # the text of the draft tokens that were rejected at its first token


class Details(Struct, frozen=True, omit_defaults=True):
    """How a reply was generated, or how a model took a user's message."""

    model: str | None = None
    draft: str | None = None
    stats: Stats | None = None
    seed: int | None = None
    spans: tuple[Span, ...] = ()
    continues: str | None = None  # the key of the shorter reply that this one continues
    image_tokens: tuple[int, ...] = ()  # for each image of a user's message
    quantization: str | None = None  # the model's

    @property
    def writer(self) -> str:
        """Who wrote a reply. It tells two files of one model apart."""
        return " ".join(filter(None, (self.model, self.quantization))) or "assistant"


class Message(Struct, frozen=True):
    role: Literal["user", "assistant", "tool"]
    parts: Parts
    details: Details = Details()
    key: str = field(default_factory=new_key)
    parent: str | None = None  # messages with one parent are versions of each other
    shown: float = 0.0  # when a branch that ends here was last chosen

    @property
    def content(self) -> str:
        return parts.content(self.parts)

    @property
    def turn(self) -> Turn:
        return Turn(self.role, self.parts)
