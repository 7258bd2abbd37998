"""The notations in which models set their reasoning apart from their answer."""

import functools
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass

from tui.message.parts import CLOSE, OPEN


@dataclass(frozen=True)
class ReasoningFormat:
    """One family's notation. A reply in it reads: opening, reasoning, closing, answer."""

    sign: str  # only this family's templates and vocabularies hold it
    opening: str
    closing: str
    ends: tuple[str, ...] = ()  # each ends the reasoning, where the closing does more than that
    silent: tuple[str, ...] = ()  # never shown
    wrappers: tuple[tuple[str, str], ...] = ()  # around the answer
    headers: tuple[tuple[str, str], ...] = ()  # around the name of a channel
    direct: str = ""  # starts an answer that has no reasoning
    implied: bool = False  # a reply starts with reasoning even without the opening


def _tags(name: str, *other_ends: str) -> ReasoningFormat:
    return ReasoningFormat(f"<{name}>", f"<{name}>", f"</{name}>", ends=(f"</{name}>", *other_ends))


THINK = ReasoningFormat(OPEN, OPEN, CLOSE)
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
        silent=("<|begin|>assistant",),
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
        silent=("<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|close|>message<|sep|>"),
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
        "<response></response>", OPEN, CLOSE, wrappers=(("<response>", "</response>"),)
    ),  # Granite 3.3
    _tags("mm:think"),  # MiniMax M3
    _tags("seed:think"),  # Seed-OSS
    _tags("think:opensource"),  # Hunyuan 3
    _tags("ifm|think"),  # K2 Horizon, at each of its three efforts
    _tags("ifm|think_fast", "</ifm|think>"),
    _tags("ifm|think_faster", "</ifm|think>"),
    THINK,
)

# What could be one token in a marker.
_TAG = re.compile(r"(<[^<>]+>|\[[^\[\]]+\])")
TAGS = tuple(
    dict.fromkeys(
        tag
        for markup in FORMATS
        for markers in (
            (markup.opening, markup.closing, *markup.ends, *markup.silent),
            *markup.wrappers,
            *markup.headers,
        )
        for tag in _TAG.findall("".join(markers))
    )
)
# In a reply's stream, a token that is a whole tag stands as one surrogate. Decoded text never
# holds those, so the token can't be taken for the same letters in ordinary tokens.
CODES = {tag: chr(0xD800 + index) for index, tag in enumerate(TAGS)}
NAMES = {code: tag for tag, code in CODES.items()}


def split_tags(marker: str) -> list[str]:
    return [piece for piece in _TAG.split(marker) if piece]


def _coded(marker: str, tokens: Container[str]) -> str:
    return "".join(CODES[piece] if piece in tokens else piece for piece in split_tags(marker))


@dataclass(frozen=True)
class EncodedFormat:
    """A notation as it stands in the stream, when these of its tags are tokens."""

    markup: ReasoningFormat
    opening: str
    ends: tuple[str, ...]
    silent: tuple[str, ...]
    wrappers: tuple[tuple[str, str], ...]
    headers: tuple[tuple[str, str], ...]

    @staticmethod
    def of(markup: ReasoningFormat, tokens: Container[str]) -> "EncodedFormat":
        def each(markers: Iterable[str]) -> tuple[str, ...]:
            """A real token always counts. Its letters count only where there is no token."""
            both = (_coded(marker, known) for marker in markers for known in (tokens, CODES))
            return tuple(dict.fromkeys(both))

        def pairs(markers: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
            return tuple((_coded(start, tokens), _coded(end, tokens)) for start, end in markers)

        return EncodedFormat(
            markup,
            _coded(markup.opening, tokens),
            each(markup.ends or (markup.closing,)),
            each(markup.silent),
            pairs(markup.wrappers),
            pairs(markup.headers),
        )


@dataclass(frozen=True)
class ModelFormats:
    """What one model's template and vocabulary say about its notation."""

    own: tuple[ReasoningFormat, ...] = (THINK,)  # the likeliest first
    tokens: frozenset[str] = frozenset()  # the tags that it has a token for
    hidden: frozenset[str] = frozenset(tag for tag in TAGS if "|" in tag)

    @staticmethod
    def of(template: str, tokens: Iterable[str], controls: Iterable[str]) -> "ModelFormats":
        known = frozenset(tokens)
        in_template = [markup for markup in FORMATS if markup.sign in template]
        in_vocabulary = [m for m in FORMATS if m.sign in known and not m.implied]
        own = tuple(dict.fromkeys([*in_template, *in_vocabulary, THINK]))
        return ModelFormats(own, known, ModelFormats.hidden | frozenset(controls))

    def spelling(self, markup: ReasoningFormat) -> EncodedFormat:
        return EncodedFormat.of(markup, self.tokens)

    @functools.cached_property
    def spellings(self) -> tuple[EncodedFormat, ...]:
        """All that a reply may start with: its own, any in real tokens, and ours in letters."""
        in_tokens = (EncodedFormat.of(markup, CODES) for markup in FORMATS)
        return (
            *map(self.spelling, self.own),
            *(spelling for spelling in in_tokens if spelling.opening[0] in NAMES),
            EncodedFormat.of(THINK, ()),
        )

    def opened_by(self, prompt: str) -> ReasoningFormat | None:
        """Some templates open the reasoning themselves, and the model only ever closes it."""
        end = prompt[-100:].rstrip()
        return next((m for m in self.own if end.endswith(m.opening.rstrip())), None)
