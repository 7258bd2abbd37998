"""From a request to a prompt, and from both to a sequence."""

import dataclasses

from tui.base import text
from tui.base.errors import DeckError
from tui.decoding.constraint import Constraint
from tui.decoding.planning.planner import DraftSetup
from tui.decoding.sequence import Sequence
from tui.engine.jobs import CancelToken
from tui.engine.request import Request
from tui.engine.target import Target
from tui.message import parts
from tui.prompt.builder import Prompt


def build_prompt(target: Target, request: Request) -> Prompt:
    settings = request.settings
    builder = target.prompt_builder(settings.prompt.template)
    if isinstance(request.prompt, str):
        prompt = builder.verbatim(request.prompt)
    else:
        system = settings.system and text.wellformed(settings.system)
        prompt = builder.build(
            system, request.prompt, settings.prompt, request.dropped, request.may_drop
        )
    if not prompt.tokens:
        raise DeckError("The prompt has no tokens. Check the chat template.")
    return prompt


def new_sequence(
    target: Target, request: Request, prompt: Prompt, setup: DraftSetup, cancel: CancelToken
) -> Sequence:
    """The request's settings must have a seed."""
    sampling, constraint = request.settings.sampling, None
    if sampling.json_schema:
        matcher = target.matchers.matcher(sampling.json_schema, parts.answer(prompt.partial_reply))
        constraint = Constraint(matcher, target.matchers.tokenizer)
        prompt = dataclasses.replace(prompt, stops=())  # they could only cut a JSON string short
    budget = request.settings.prompt.reasoning_budget
    return target.decoder.new_sequence(
        prompt, sampling, target.cache, setup, budget, constraint, cancel.is_cancelled
    )
