"""What the library knows about one model."""

import hashlib
import re

from msgspec import Struct

from tui.base.errors import DeckError
from tui.config import layers

EXPERTS = r"ffn_(up|down|gate|gate_up)_(ch|)exps"  # the tensors of routed experts
SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
QUANTIZATION = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:I?Q\d(?:_[a-z0-9]{1,3}){1,3}|TQ\d_\d|BF16|FP?16|FP?32|MXFP4(?:_MOE)?)"
    r"(?![a-z0-9])",
    re.IGNORECASE,
)


class Shape(Struct, frozen=True, array_like=True):
    """The sizes of the weights."""

    layer_bytes: tuple[int, ...] = ()
    expert_bytes: tuple[int, ...] = ()  # the part of each layer's that is routed experts
    input_bytes: int = 0
    output_bytes: int = 0  # 0 where the output layer is the input layer again
    learned_positions: bool = False  # so there are none past the trained context
    main_type: str = ""  # the type that holds most of the weights


class CacheNeed(Struct, frozen=True, array_like=True):
    """The bytes of one of a model's caches, which its layers share evenly."""

    layers: tuple[int, ...]
    each_token: float = 0  # at f16
    slides: bool = False
    state: int = 0  # of recurrent layers, whatever the context
    each_rollback: int = 0


class Needs(Struct, frozen=True, array_like=True):
    """What llama.cpp allocates for a context, beside the weights."""

    caches: tuple[CacheNeed, ...] = ()
    scratch: tuple[int, ...] = ()  # for each batch and context of the dry run
    ring_scratch: tuple[int, ...] = ()
    window: int = 0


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


class Default(Struct, frozen=True, array_like=True):
    """A setting as the model's makers would have it."""

    key: str
    value: int | float | str | tuple[str, ...]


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
    needs: Needs = Needs()
    head_needs: Needs = Needs()  # of a head inside a whole model
    coupling: Coupling | None = None
    head: HeadLayers | None = None
    defaults: tuple[Default, ...] = ()
    instead: str | None = None  # of a file that only Ollama can load: a hub name, or words to seek

    @property
    def setting(self) -> str:
        """As a profile names it. Ollama's tags may share a file, and differ in their defaults."""
        return self.name if self.source == "ollama" else self.path

    @property
    def default_layer(self) -> layers.Layer:
        return layers.nest({default.key: default.value for default in self.defaults})

    @property
    def usable(self) -> bool:
        return self.problem is None

    @property
    def is_refused(self) -> bool:
        """Whether it is a language model, but one that llama.cpp can't load."""
        return self.kind in ("chat", "base") and not self.usable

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
            raise DeckError(f"{self.setting} {self.problem}.{self._remedy()}")

    def _remedy(self) -> str:
        if self.instead is None:
            return ""
        if "/" not in self.instead:
            search = f'Search huggingface.co for "{self.instead} GGUF"'
            return f" {search}, and fetch that with `draftdeck pull`."
        return f" Fetch its GGUF with `draftdeck pull {self.instead}`."
