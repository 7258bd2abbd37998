"""What the library knows about one model."""

import hashlib
import re

from msgspec import Struct

from tui.errors import DeckError

SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
QUANTIZATION = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:I?Q\d(?:_[a-z0-9]{1,3}){1,3}|TQ\d_\d|BF16|FP?16|FP?32|MXFP4(?:_MOE)?)"
    r"(?![a-z0-9])",
    re.IGNORECASE,
)


class Shape(Struct, frozen=True, array_like=True):
    """What memory use follows from."""

    layer_bytes: tuple[int, ...] = ()
    layer_cache: tuple[int, ...] = ()  # cached values a token; 0 for a recurrent layer
    state_bytes: int = 0  # of all recurrent layers, whatever the context
    input_bytes: int = 0
    output_bytes: int = 0  # 0 where the output layer is the input layer again
    embedding: int = 0
    feed_forward: int = 0
    learned_positions: bool = False  # so there are none past the trained context
    main_type: str = ""  # the type that holds most of the weights


class Vocabulary(Struct, frozen=True, array_like=True):
    scheme: str = ""
    size: int = 0
    blocks: tuple[str, ...] = ()


class Coupling(Struct, frozen=True, array_like=True):
    """What a trained head and its target must have in common."""

    family: str
    width: int  # of a hidden state
    layout: tuple[int, ...]  # the layers before the head, or the shape of a cache that it shares


class HeadLayers(Struct, frozen=True, array_like=True):
    count: int
    size_bytes: int


class ModelInfo(Struct, frozen=True, kw_only=True):
    name: str
    path: str
    source: str = "folder"
    repo: str | None = None
    # chat, base, embedding, projector, adapter, vocabulary, draft-head, other or damaged
    kind: str = "damaged"
    problem: str | None = None
    family: str = ""
    quantization: str = ""
    size_bytes: int = 0
    parameters: int = 0
    active_parameters: int = 0
    context: int = 0
    shards: int = 1
    modified: int = 0
    sample: str = ""  # a digest of some of every tensor
    vocabulary: Vocabulary = Vocabulary()
    shape: Shape = Shape()
    coupling: Coupling | None = None
    head: HeadLayers | None = None

    @property
    def usable(self) -> bool:
        return self.problem is None

    @property
    def is_head(self) -> bool:
        """Whether it is a head and nothing else, which can draft but not be a target."""
        return self.head is not None and self.kind == "draft-head"

    @property
    def can_draft(self) -> bool:
        return self.usable or self.is_head

    @property
    def has_head(self) -> bool:
        return self.head is not None and self.usable

    @property
    def label(self) -> str:
        """The name without the words that nearly every model carries."""
        short = QUANTIZATION.sub("", self.name)
        short = re.sub(r"(?i)[-_. ](instruct|it|chat|gguf)(?![a-z0-9])", "", short)
        return re.sub(r"[-_ ]+", " ", short).strip(" .:") or self.name

    @property
    def key(self) -> str:
        """Identifies these weights wherever the file lies, for keeping measurements."""
        return hashlib.sha256(f"{self.unsampled_key} {self.sample}".encode()).hexdigest()[:16]

    @property
    def unsampled_key(self) -> str:
        """Two fine-tunes can share it. Race results that were stored under it still count."""
        facts = (self.family, self.size_bytes, self.quantization, self.modified, self.vocabulary)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def require_usable(self) -> None:
        if self.problem:
            raise DeckError(f"{self.path} {self.problem}.")
