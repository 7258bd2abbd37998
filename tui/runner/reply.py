"""One reply: from turns to text."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tui import text
from tui.engine.events import Reading, Round, Stats
from tui.errors import DeckError
from tui.prompt.builder import Prompt
from tui.prompt.template import Turn
from tui.runner.target import Target
from tui.settings import MAX_MESSAGE_BYTES, Settings


@dataclass(frozen=True)
class Request:
    turns: Sequence[Turn]
    settings: Settings
    dropped: int = 0  # as in the last reply's prompt, so that its cache stays of use


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: list[int]
    prompt: Prompt
    seed: int
    stats: Stats


def check_message(message: str) -> str:
    """The message as it can be stored and tokenized."""
    if (
        len(message) > MAX_MESSAGE_BYTES
        or len(message.encode(errors="replace")) > MAX_MESSAGE_BYTES
    ):
        raise DeckError(f"The message is larger than the limit of {text.size(MAX_MESSAGE_BYTES)}.")
    return text.wellformed(message)


def build_prompt(target: Target, request: Request) -> Prompt:
    settings = request.settings
    system = settings.system and text.wellformed(settings.system)
    builder = target.prompts(settings.prompt.template)
    prompt = builder.build(system, request.turns, settings.prompt.thinking, request.dropped)
    if not prompt.tokens:
        raise DeckError("The prompt has no tokens. Check the chat template.")
    return prompt


def write_reply(
    target: Target,
    prompt: Prompt,
    settings: Settings,
    listen: Callable[[Reading | Round], None],
    stopping: Callable[[], bool],
) -> Reply:
    sampling = settings.sampling
    sampling = replace(
        sampling, stop=sampling.stop + target.prompts(settings.prompt.template).template.stops
    )
    seed = sampling.seed if sampling.seed >= 0 else secrets.randbits(31)
    pieces: list[str] = []
    tokens: list[int] = []
    stats = Stats()
    for event in target.decoder.generate(prompt, sampling, seed, stopping):
        if isinstance(event, Round):
            pieces += (token.text for token in event.tokens)
            tokens += (token.id for token in event.tokens if token.id is not None)
            stats = event.stats
        listen(event)
    return Reply("".join(pieces), tokens, prompt, seed, stats)
