"""Prefilling a message that is still being typed, so that little is left to do once it is sent."""

import dataclasses
import math
from collections.abc import Iterator

from tui.config.settings import Sampling
from tui.decoding.drafters.protocol import Drafter
from tui.decoding.events import PrefillProgress
from tui.decoding.kv_cache import shared_prefix
from tui.decoding.sampling import Sampler
from tui.engine.generation import build_prompt
from tui.engine.jobs import CancelToken
from tui.engine.prompt_cache import PromptCache
from tui.engine.request import Request
from tui.engine.target import Target
from tui.message.parts import Parts, Text, Turn
from tui.prompt.images import before_image
from tui.prompt.prompt import Prompt

_MIN_TOKENS = 8  # fewer join the pass over the prompt's end at almost no cost
_BATCH_DIVISOR = 4  # a cancelled batch is lost, so these are smaller than a prompt's
_DRAFT_STEP_SECONDS = 0.1


def _with_message(target: Target, request: Request, message: Parts) -> Prompt:
    assert isinstance(request.prompt, list)
    turns = [*request.prompt[:-1], Turn("user", message)]
    return build_prompt(target, dataclasses.replace(request, prompt=turns))


def prefill_target(
    target: Target, prompt_cache: PromptCache, request: Request, prompt: Prompt, cancel: CancelToken
) -> Iterator[PrefillProgress]:
    """Prefill the tokens that more typing wouldn't change. Progress counts all of the chat."""
    assert isinstance(request.prompt, list)
    cache, message = target.cache, request.prompt[-1].parts
    longer = _with_message(target, request, (*message, Text("…")))
    length = max(shared_prefix(prompt.tokens, longer.tokens) - 1, 0)
    settled = prompt.tokens[: before_image(prompt.tokens, length)]

    def is_worth_a_pass() -> bool:
        return len(settled) - shared_prefix(cache.tokens, settled) >= _MIN_TOKENS

    if is_worth_a_pass():
        prompt_cache.prepare(target, request, settled)
    if not is_worth_a_pass():
        yield PrefillProgress(shared_prefix(cache.tokens, settled), len(settled))
        return
    message_start: tuple[int, ...] = ()
    if cache.needs_checkpoints:  # so that any later edit of this message can go back to its start
        empty = _with_message(target, request, ())
        message_start = (shared_prefix(empty.tokens, longer.tokens) - 1,)
    if cache.uncached_tail:
        cache.restore_checkpoint()
        cache.uncached_tail = []
    batch = max(target.native.batch // _BATCH_DIVISOR, 1)
    for done in cache.prefill(settled, message_start, batch, target.image_decoder(prompt, cancel)):
        yield PrefillProgress(done, len(settled))


def prefill_draft(target: Target, drafter: Drafter, prompt: Prompt) -> Iterator[None]:
    """Yields after each short step."""
    drafter.set_prompt(prompt)
    drafter.begin(list(prompt.tokens), Sampler(Sampling(), 0), target.cache.hidden)
    while not drafter.prefill(math.inf, _DRAFT_STEP_SECONDS):
        yield
