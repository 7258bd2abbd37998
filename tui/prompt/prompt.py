"""A prompt: its tokens, and what the output parser must know about how it ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from tui.config.settings import Prompting
from tui.message.parts import Image, Parts, Turn
from tui.prompt.reasoning_formats import ModelFormats, ReasoningFormat
from tui.prompt.tools.toolset import Toolset

if TYPE_CHECKING:
    from tui.prompt.tools.notation import Syntax


@dataclass(frozen=True)
class ChatOptions:
    """What a client may add to a chat, beside its turns and settings."""

    toolset: Toolset | None = None
    variables: Mapping[str, Any] = field(default_factory=dict)  # for the chat template
    continues: bool = True  # whether a last turn that is the assistant's is a partial reply


class PromptSource(NamedTuple):
    """The chat that a prompt shows, for a draft model that renders it in another template."""

    system: str | None
    turns: Sequence[Turn]
    prompting: Prompting
    options: ChatOptions = ChatOptions()


class PromptTools(NamedTuple):
    """The tools of a prompt, and the notation in which the model has been asked to call them."""

    toolset: Toolset
    syntax: "Syntax"
    digest: str  # of the chat, for `WrittenReplies`
    repeats_reasoning: bool  # it starts with a remembered reply's tokens, reasoning included


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    chat: PromptSource | None = None  # None for a text with no template
    images: Mapping[Image, int] = field(default_factory=dict)  # with how many tokens each takes
    dropped: int = 0  # leading messages that were left out
    truncated: bool = False  # a fill-in-the-middle prompt was cut to fit
    warning: str | None = None
    stops: tuple[str, ...] = ()  # what ends a turn, for a template with no end-of-turn token
    continues: bool = False  # the prompt ends in a partial reply, which may be empty
    partial_reply: Parts = ()
    formats: ModelFormats = field(default_factory=ModelFormats)
    open_format: ReasoningFormat | None = None  # the prompt ends inside reasoning of this format
    reasoning: str = ""  # the text of that reasoning so far
    reasoning_tokens: int = 0  # how many tokens of that reasoning the model wrote
    answering: bool = False  # the prompt ends after any reasoning
    tools: PromptTools | None = None
    checkpoints: tuple[int, ...] = ()  # lengths from which a later prompt is likely to differ
