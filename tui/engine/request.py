"""One reply: from turns to text."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tui.base import text
from tui.base.errors import DeckError
from tui.config.settings import Settings
from tui.decoding.constraint import Constraint
from tui.decoding.events import PrefillProgress, Round
from tui.engine.jobs import CancelToken
from tui.engine.target import Target
from tui.message.stats import Stats
from tui.prompt.builder import Prompt
from tui.prompt.template import Turn


@dataclass(frozen=True)
class Request:
    turns: Sequence[Turn]
    settings: Settings
    dropped: int = 0  # as in the last reply's prompt, so that its cache stays of use
    may_drop: bool = True  # the oldest turns, if there is no room for all


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: list[int]
    prompt: Prompt
    seed: int
    stats: Stats


def seeded(settings: Settings, seed: int | None = None) -> Settings:
    """With a seed: their own, else this one, else a new one."""
    if settings.sampling.seed >= 0:
        return settings
    seed = secrets.randbits(31) if seed is None else seed
    return replace(settings, sampling=replace(settings.sampling, seed=seed))


def build_prompt(target: Target, request: Request) -> Prompt:
    settings = request.settings
    system = settings.system and text.wellformed(settings.system)
    builder = target.prompts(settings.prompt.template)
    prompt = builder.build(
        system, request.turns, settings.prompt, request.dropped, request.may_drop
    )
    if not prompt.tokens:
        raise DeckError("The prompt has no tokens. Check the chat template.")
    return prompt


def write_reply(
    target: Target,
    prompt: Prompt,
    settings: Settings,
    listen: Callable[[PrefillProgress | Round], None],
    cancel: CancelToken,
) -> Reply:
    sampling = seeded(settings).sampling
    constraint = None
    if sampling.json_schema:
        matcher = target.matchers.matcher(sampling.json_schema, prompt.answered)
        constraint = Constraint(matcher, target.matchers.tokenizer)
    else:  # under a schema, these could only cut a string short
        stops = target.prompts(settings.prompt.template).template.stops
        sampling = replace(sampling, stop=sampling.stop + stops)
    pieces: list[str] = []
    tokens: list[int] = []
    stats = Stats()
    with cancel.interrupting(target.native.interrupt):
        budget = settings.prompt.reasoning_budget
        for event in target.decoder.generate(
            prompt, sampling, sampling.seed, cancel.is_cancelled, budget, constraint
        ):
            if isinstance(event, Round):
                pieces += (token.text for token in event.tokens)
                tokens += (token.id for token in event.tokens if token.id is not None)
                stats = event.stats
            listen(event)
    return Reply("".join(pieces), tokens, prompt, sampling.seed, stats)
