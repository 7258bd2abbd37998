"""The one request type that every front end gives the engine, and what it gets back."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from tui.base.errors import DeckError
from tui.config.settings import Settings, Speculation
from tui.decoding.events import PrefillProgress, Round
from tui.message import parts
from tui.message.parts import Parts, Turn
from tui.message.stats import Stats
from tui.prompt.infill import Infill
from tui.prompt.prompt import ChatOptions, Prompt

if TYPE_CHECKING:  # a borrowed reply's first token would wait for these
    from tui.decoding.planning.planner import DraftSetup
    from tui.engine.draft import Draft
    from tui.library.info import ModelInfo


@dataclass(frozen=True)
class TokenIds:
    ids: Sequence[int]


# A string and token ids are continued as they are, with no chat template.
Input = Sequence[Turn] | str | TokenIds | Infill


@dataclass(frozen=True)
class Trial:
    """For a race, which is a benchmark of drafts: the drafters to use in place of the usual."""

    setup: "DraftSetup"


class Priority(IntEnum):
    IDLE = 0  # it runs only while nothing else does
    NORMAL = 1
    INTERACTIVE = 2  # the user is watching


@dataclass(frozen=True)
class Request:
    prompt: Input
    settings: Settings
    priority: Priority = Priority.NORMAL
    has_reply: bool = True  # if not, its message is still being typed, and is only prefilled
    may_drop: bool = True  # the oldest turns, if the context has no room for all
    dropped: int = 0  # turns that the last prompt left out, so that its KV cache stays of use
    chat_key: str | None = None  # of the user's chat, whose KV cache is also kept on disk
    store: bool = True  # if not, its KV cache stays off the disk, and so do its digests
    earlier_replies: Callable[[], Sequence[str]] = tuple  # for lookup to quote
    trial: Trial | None = None
    cold: bool = False  # the whole prompt is prefilled, even if it is cached
    n_ctx: int | None = None  # it is answered as if the context were only this large
    warn: Callable[[str], object] | None = None  # gets its warnings, in place of the engine's user
    options: ChatOptions = field(default_factory=ChatOptions)
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    top_logprobs: int | None = None  # if set, tokens carry logprobs, with this many alternatives


@dataclass(frozen=True)
class PromptBuilt:
    """A reply's first event: the request fits the context."""

    prompt: Prompt
    model: "ModelInfo"  # that will write the reply


ReplyEvent = PromptBuilt | PrefillProgress | Round
Listener = Callable[[ReplyEvent], None]  # called on the engine's threads, one event at a time


@dataclass(frozen=True)
class Reply:
    parts: Parts
    tokens: list[int]
    prompt: Prompt
    seed: int
    stats: Stats
    # Set only in a trial. Otherwise `DraftFailed` is emitted.
    draft_failure: DeckError | None = None

    @property
    def text(self) -> str:
        return parts.content(self.parts)


class Trials(NamedTuple):
    """For a race, which has the engine to itself. Both calls block."""

    target: "ModelInfo"
    setup: "Callable[[Draft, Speculation], DraftSetup]"  # loads the draft, for a `Trial`
    reply: Callable[[Request, Listener], Reply]


def seeded(settings: Settings, seed: int | None = None) -> Settings:
    """The settings with a seed: their own, else the one given, else a random one."""
    if settings.sampling.seed >= 0:
        return settings
    seed = secrets.randbits(31) if seed is None else seed
    return replace(settings, sampling=replace(settings.sampling, seed=seed))
