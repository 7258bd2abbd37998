"""What the library knows about one model."""

import hashlib
import re

from msgspec import Struct, field

from tui.base.errors import DeckError
from tui.config import layers

EXPERTS = r"ffn_(up|down|gate|gate_up)_(ch|)exps"  # the tensors of routed experts
SHARD = re.compile(r"-(\d{5})-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
QUANTIZATION = re.compile(
    r"(?<![a-z0-9])(?:UD-)?(?:I?Q\d(?:_[a-z0-9]{1,3}){1,3}|TQ\d_\d|BF16|FP?16|FP?32|MXFP4(?:_MOE)?)"
    r"(?![a-z0-9])",
    re.IGNORECASE,
)
UNFINISHED = "unfinished"  # the kind of a download that was interrupted
# By `ModelInfo.head_kind`. Of several heads for one target, the earliest kind is preferred, as in
# llama.cpp.
HEAD_NAMES = {
    "mtp": "MTP",
    "dspark": "DSpark",
    "dflash2": "DFlash2",
    "dflash": "DFlash",
    "eagle3": "EAGLE-3",
}


class Shape(Struct, frozen=True, array_like=True):
    """The sizes of the weights."""

    layer_bytes: tuple[int, ...] = ()
    expert_bytes: tuple[int, ...] = ()  # the part of `layer_bytes` that is routed experts
    input_bytes: int = 0
    output_bytes: int = 0  # 0 with tied embeddings
    learned_positions: bool = False  # if so, the context can't exceed the trained length
    main_type: str = ""  # the ggml type of most of the weights
    # The part of `input_bytes` that isn't the token embeddings, such as Gemma's for each layer.
    other_input_bytes: int = 0

    @property
    def tied_bytes(self) -> int:
        """The embeddings that also serve as the output layer. A device gets a copy of them."""
        return 0 if self.output_bytes else self.input_bytes - self.other_input_bytes


class KVCacheSize(Struct, frozen=True, array_like=True):
    """The size in bytes of one KV cache or recurrent state, divided evenly among its layers."""

    layers: tuple[int, ...]
    bytes_per_token: float = 0  # with an f16 KV cache
    sliding_window: bool = False  # whether these layers use sliding-window attention
    state: int = 0  # the recurrent state, whose size doesn't depend on the context
    bytes_per_rollback: int = 0


class ContextMemory(Struct, frozen=True, array_like=True):
    """What llama.cpp allocates for a context, beside the weights."""

    caches: tuple[KVCacheSize, ...] = ()
    scratch: tuple[int, ...] = ()  # compute buffer, for each dry-run batch and context size
    # `scratch` again, with a ring buffer for the sliding-window layers.
    swa_ring_scratch: tuple[int, ...] = ()
    window: int = 0  # the sliding window's length in tokens


# `ModelInfo.key` hashes this struct's repr, so renaming it or a field orphans stored measurements.
class Vocabulary(Struct, frozen=True, array_like=True):
    scheme: str = ""
    size: int = 0
    blocks: tuple[str, ...] = ()


class MtpSignature(Struct, frozen=True, array_like=True):
    """What an MTP head and its target must have in common."""

    family: str
    width: int  # of a hidden state
    layout: tuple[int, ...]  # the target's layer count, or the shape of the shared KV cache


class HeadLayers(Struct, frozen=True, array_like=True):
    count: int
    size_bytes: int


class FeatureHead(Struct, frozen=True, array_like=True):
    """An EAGLE-3, DFlash or DSpark head. It drafts from the inputs of some target layers."""

    kind: str  # eagle3, dflash, dflash2 or dspark
    layers: tuple[int, ...]  # of the target. Its layer count stands for its last layer's output.
    width: int  # the target's hidden size
    block: int = 0  # for DFlash and DSpark: the tokens in one pass, the anchor token included
    first_guess: int = 0  # the first row of a block's logits that is a guess
    causal: bool = True
    has_confidence: bool = False

    @property
    def feature_width(self) -> int:
        return len(self.layers) * self.width


class LayerInputs(Struct, frozen=True, array_like=True):
    """What a target can give a `FeatureHead`."""

    width: int
    layers: int
    lossless: int  # exposing a layer below this index leaves the target's arithmetic as it is


class ImageEncoder(Struct, frozen=True, array_like=True):
    """What a vision projector gives its model."""

    width: int  # of an embedding, or 0 if the file doesn't say
    bidirectional: bool  # an image's tokens attend to one another, so they must share one batch


class Default(Struct, frozen=True, array_like=True):
    """A default setting that the model's publisher recommends."""

    key: str
    value: int | float | str | tuple[str, ...]


class ModelInfo(Struct, frozen=True, kw_only=True):
    name: str
    path: str
    source: str = "folder"
    repo: str | None = None
    # chat, base, embedding, reranker, projector, adapter, vocabulary, draft-head, other, damaged
    # or unfinished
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
    sample: str = ""  # a digest of a sample from every tensor
    vocabulary: Vocabulary = Vocabulary()
    shape: Shape = Shape()
    # `name` is the field's name in the library's cache file.
    context_memory: ContextMemory = field(default=ContextMemory(), name="needs")
    # For an MTP head inside the model's own file.
    mtp_memory: ContextMemory = field(default=ContextMemory(), name="head_needs")
    mtp_signature: MtpSignature | None = field(default=None, name="coupling")
    head: HeadLayers | None = None
    feature_head: FeatureHead | None = None
    layer_inputs: LayerInputs | None = None
    embedding_width: int = 0
    encoder: ImageEncoder | None = None  # if the file is a vision projector
    projector: "ModelInfo | None" = None  # the one that was found beside this model
    defaults: tuple[Default, ...] = ()
    # For a file that only Ollama can load: an equivalent hub repository, or search words.
    # For an unfinished download: what fetches the rest.
    instead: str | None = None

    @property
    def setting(self) -> str:
        """How a profile refers to this model.

        Ollama models go by tag and not by path, since tags with different defaults may share a
        file.
        """
        return self.name if self.source == "ollama" else self.path

    @property
    def default_layer(self) -> layers.Layer:
        return layers.nest({default.key: default.value for default in self.defaults})

    @property
    def usable(self) -> bool:
        return self.problem is None

    @property
    def is_refused(self) -> bool:
        """Whether this is a language model that llama.cpp can't load."""
        return self.kind in ("chat", "base") and not self.usable

    @property
    def is_head(self) -> bool:
        """Whether the file holds only a head, so it can be a draft but not a target."""
        return self.head is not None and self.kind == "draft-head"

    @property
    def head_kind(self) -> str:
        """For a file with a head: its key in `HEAD_NAMES`."""
        return self.feature_head.kind if self.feature_head else "mtp"

    @property
    def head_label(self) -> str:
        return f"{HEAD_NAMES[self.head_kind]} head"

    @property
    def head_article(self) -> str:
        return "an" if self.head_kind in ("mtp", "eagle3") else "a"

    @property
    def takes_heads(self) -> bool:
        """Whether any kind of head can draft for a model of this architecture."""
        return self.mtp_signature is not None or self.layer_inputs is not None

    @property
    def can_draft(self) -> bool:
        return self.usable or self.is_head

    @property
    def has_head(self) -> bool:
        return self.head is not None and self.usable

    @property
    def label(self) -> str:
        """A short name, without the quantization and common words such as "instruct"."""
        short = QUANTIZATION.sub("", self.name)
        short = re.sub(r"(?i)[-_. ](instruct|it|chat|gguf)(?![a-z0-9])", "", short)
        return re.sub(r"[-_ ]+", " ", short).strip(" .:") or self.name

    @property
    def key(self) -> str:
        """The key for stored measurements. It identifies the weights, whatever their path."""
        facts = (self.family, self.size_bytes, self.quantization, self.modified, self.vocabulary)
        header = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        return hashlib.sha256(f"{header} {self.sample}".encode()).hexdigest()[:16]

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
