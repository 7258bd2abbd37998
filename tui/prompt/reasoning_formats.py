"""The formats in which model families set their reasoning apart from their answer."""

import functools
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tui.message.parts import THINK_END, THINK_START


@dataclass(frozen=True)
class ReasoningFormat:
    """One family's markers. A reply in this format reads: opening, reasoning, closing, answer."""

    signature: str  # only this family's templates and vocabularies contain it
    opening: str
    closing: str
    ends: tuple[str, ...] = ()  # markers that end the reasoning, if `closing` isn't the only one
    skipped: tuple[str, ...] = ()  # markers that are never shown
    wrappers: tuple[tuple[str, str], ...] = ()  # pairs of markers around the answer
    headers: tuple[tuple[str, str], ...] = ()  # pairs of markers around a channel's name
    direct: str = ""  # starts an answer that has no reasoning
    implied: bool = False  # a reply starts with reasoning even without the opening


def _tags(name: str, *other_ends: str) -> ReasoningFormat:
    return ReasoningFormat(f"<{name}>", f"<{name}>", f"</{name}>", ends=(f"</{name}>", *other_ends))


THINK = ReasoningFormat(THINK_START, THINK_START, THINK_END)
THINKING_CHANNELS = ("analysis", "thought", "to=self")
_FINAL = "<|channel|>final<|message|>"
_APRIEL = ("[BEGIN FINAL RESPONSE]", "[END FINAL RESPONSE]")
FORMATS = (
    ReasoningFormat(  # gpt-oss, LLM-jp
        "<|channel|>",
        "<|channel|>analysis<|message|>",
        f"<|end|><|start|>assistant{_FINAL}",
        headers=(("<|channel|>", "<|message|>"), ("<|start|>", "<|message|>")),
        direct=_FINAL,
    ),
    ReasoningFormat(  # Muse
        "to=self",
        " to=self<|message|>",
        "<|eom|><|start|>assistant to=user<|message|>",
        headers=((" to=", "<|message|>"), ("<|start|>", "<|message|>")),
        direct=" to=user<|message|>",
    ),
    ReasoningFormat(  # Gemma 4
        "<|channel>", "<|channel>thought\n", "<channel|>", headers=(("<|channel>", "\n"),)
    ),
    ReasoningFormat(  # Solar Open
        "<|begin|>",
        "<|think|>",
        "<|end|><|begin|>assistant<|content|>",
        ends=("<|content|>",),
        skipped=("<|begin|>assistant",),
        direct="<|content|>",
    ),
    ReasoningFormat(  # Inkling
        "<|content_thinking|>",
        "<|content_thinking|>",
        "<|end_message|><|message_model|><|content_text|>",
        ends=("<|content_text|>",),
        direct="<|content_text|>",
    ),
    ReasoningFormat(  # Kimi K3
        "<|open|>",
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|><|open|>response<|sep|>",
        ends=("<|close|>think<|sep|>",),
        skipped=("<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|close|>message<|sep|>"),
    ),
    ReasoningFormat(  # Cohere
        "<|START_THINKING|>",
        "<|START_THINKING|>",
        "<|END_THINKING|>",
        wrappers=(("<|START_RESPONSE|>", "<|END_RESPONSE|>"), ("<|START_TEXT|>", "<|END_TEXT|>")),
    ),
    ReasoningFormat("<|inner_prefix|>", "<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
    ReasoningFormat("[THINK]", "[THINK]", "[/THINK]"),  # Mistral
    ReasoningFormat(  # Apriel
        _APRIEL[0], "Here are my reasoning steps:", _APRIEL[0], wrappers=(_APRIEL,), implied=True
    ),
    ReasoningFormat("<thinking>", "<thinking>", "</thinking>"),
    ReasoningFormat(
        "<response></response>", THINK_START, THINK_END, wrappers=(("<response>", "</response>"),)
    ),  # Granite 3.3
    _tags("mm:think"),  # MiniMax M3
    _tags("seed:think"),  # Seed-OSS
    _tags("think:opensource"),  # Hunyuan 3
    _tags("ifm|think"),  # K2 Horizon, at each of its three efforts
    _tags("ifm|think_fast", "</ifm|think>"),
    _tags("ifm|think_faster", "</ifm|think>"),
    THINK,
)

# A tag is a part of a marker that a vocabulary may have one token for.
_TAG = re.compile(r"(<[^<>]+>|\[[^\[\]]+\])")
TAGS = tuple(
    dict.fromkeys(
        tag
        for known in FORMATS
        for markers in (
            (known.opening, known.closing, *known.ends, *known.skipped),
            *known.wrappers,
            *known.headers,
        )
        for tag in _TAG.findall("".join(markers))
    )
)
# In a reply's stream, a token that is a whole tag stands as one code, a lone surrogate. Decoded
# text never holds those, so the token can't be confused with the same letters in ordinary tokens.
CODE_OF_TAG = {tag: chr(0xD800 + index) for index, tag in enumerate(TAGS)}
TAG_OF_CODE = {code: tag for tag, code in CODE_OF_TAG.items()}


def split_tags(marker: str) -> list[str]:
    return [piece for piece in _TAG.split(marker) if piece]


def _with_codes(marker: str, tokens: Container[str]) -> str:
    return "".join(CODE_OF_TAG[piece] if piece in tokens else piece for piece in split_tags(marker))


@dataclass(frozen=True)
class EncodedFormat:
    """A format's markers as they appear in the stream, where each tag with a token is a code."""

    format: ReasoningFormat
    opening: str
    ends: tuple[str, ...]
    skipped: tuple[str, ...]
    wrappers: tuple[tuple[str, str], ...]
    headers: tuple[tuple[str, str], ...]

    @staticmethod
    def of(known: ReasoningFormat, tokens: Container[str]) -> "EncodedFormat":
        def each(markers: Iterable[str]) -> tuple[str, ...]:
            """A tag's token always counts. Its letters count only if the model has no token."""
            both = (_with_codes(m, tags) for m in markers for tags in (tokens, CODE_OF_TAG))
            return tuple(dict.fromkeys(both))

        def pairs(markers: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
            return tuple((_with_codes(a, tokens), _with_codes(b, tokens)) for a, b in markers)

        return EncodedFormat(
            known,
            _with_codes(known.opening, tokens),
            each(known.ends or (known.closing,)),
            each(known.skipped),
            pairs(known.wrappers),
            pairs(known.headers),
        )


class Padding(NamedTuple):
    """The white space that a chat template puts around the reasoning markers."""

    after_opening: str
    before_closing: str
    after_closing: str


@dataclass(frozen=True)
class ModelFormats:
    """What one model's chat template and vocabulary say about its reasoning format."""

    own: tuple[ReasoningFormat, ...] = (THINK,)  # the likeliest first
    tokens: frozenset[str] = frozenset()  # the tags that the model has a token for
    hidden: frozenset[str] = frozenset(tag for tag in TAGS if "|" in tag)  # never shown as text
    padding: Mapping[ReasoningFormat, Padding] = field(default_factory=dict)

    @staticmethod
    def of(template: str, tokens: Iterable[str], controls: Iterable[str]) -> "ModelFormats":
        tags = frozenset(tokens)
        in_template = [known for known in FORMATS if known.signature in template]
        in_vocabulary = [f for f in FORMATS if f.signature in tags and not f.implied]
        own = tuple(dict.fromkeys([*in_template, *in_vocabulary, THINK]))
        return ModelFormats(own, tags, ModelFormats.hidden | frozenset(controls))

    @property
    def known(self) -> bool:
        """Whether the model has a format of its own. Otherwise `<think>` is only assumed."""
        return self.own[0] is not THINK or THINK_START in self.tokens

    def encoded(self, known: ReasoningFormat) -> EncodedFormat:
        return EncodedFormat.of(known, self.tokens)

    @functools.cached_property
    def candidates(self) -> tuple[EncodedFormat, ...]:
        """What a reply may start with: the model's own, any in real tokens, or `<think>` spelt."""
        in_tokens = (EncodedFormat.of(known, CODE_OF_TAG) for known in FORMATS)
        return (
            *map(self.encoded, self.own),
            *(encoded for encoded in in_tokens if encoded.opening[0] in TAG_OF_CODE),
            EncodedFormat.of(THINK, ()),
        )

    def opened_by(self, prompt: str) -> ReasoningFormat | None:
        """Some templates open the reasoning themselves, and the model only ever closes it."""
        end = prompt[-100:].rstrip()
        return next((own for own in self.own if end.endswith(own.opening.rstrip())), None)

    def closing_text(self, known: ReasoningFormat, reasoning: str) -> str:
        """The closing marker to force after `reasoning`, with the template's white space around it.

        A model may not take a bare marker for the end of its reasoning. If the template shows no
        white space, a newline after the opening marker is mirrored before the closing one.
        """
        newline = "\n" if reasoning.startswith("\n") else ""
        padding = self.padding.get(known) or Padding(newline, newline, "")
        wanted = padding.before_closing
        if not reasoning.strip():
            wanted = padding.after_opening + wanted
        present = max(n for n in range(len(wanted) + 1) if reasoning.endswith(wanted[:n]))
        return wanted[present:] + known.closing + padding.after_closing
