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
from tui.engine.slots import Owner, Slot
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


def settled_tokens(target: Target, request: Request, prompt: Prompt) -> list[int]:
    """The tokens that more typing wouldn't change."""
    assert isinstance(request.prompt, list)
    message = request.prompt[-1].parts
    longer = _with_message(target, request, (*message, Text("…")))
    length = max(shared_prefix(prompt.tokens, longer.tokens) - 1, 0)
    return prompt.tokens[: before_image(prompt.tokens, length)]


def choose_slot(
    target: Target, prompt_cache: PromptCache, request: Request, settled: list[int]
) -> Slot:
    """The slot that the message will be sent in. Nothing is displaced for only a few tokens."""
    chat = next((slot for slot in target.slots if slot.owner is Owner.CHAT), target.slots[0])
    if not _is_worth_a_pass(chat, settled):
        return chat
    slot, _ = prompt_cache.prepare(target, request, settled)
    prompt_cache.free_cells(target, len(settled), without=slot)
    return slot


def _is_worth_a_pass(slot: Slot, settled: list[int]) -> bool:
    return len(settled) - shared_prefix(slot.cache.tokens, settled) >= _MIN_TOKENS


def prefill_target(
    target: Target,
    slot: Slot,
    request: Request,
    prompt: Prompt,
    settled: list[int],
    cancel: CancelToken,
) -> Iterator[PrefillProgress]:
    """Progress counts all of the chat."""
    cache = slot.cache
    if not _is_worth_a_pass(slot, settled):
        yield PrefillProgress(shared_prefix(cache.tokens, settled), len(settled))
        return
    message_start: tuple[int, ...] = ()
    if cache.needs_checkpoints:  # so that any later edit of this message can go back to its start
        empty = _with_message(target, request, ())
        message_start = (shared_prefix(empty.tokens, settled) - 1,)
    if cache.uncached_tail:
        cache.restore_checkpoint()
        cache.uncached_tail = []
    batch = max(target.native.batch // _BATCH_DIVISOR, 1)
    decode_image = target.image_decoder(slot, prompt, cancel)
    for done in cache.prefill(settled, message_start, lambda: batch, decode_image):
        yield PrefillProgress(done, len(settled))


def prefill_draft(slot: Slot, drafter: Drafter, prompt: Prompt) -> Iterator[None]:
    """Yields after each short step."""
    drafter.set_prompt(prompt)
    drafter.begin(list(prompt.tokens), Sampler(Sampling(), 0), slot.cache.hidden)
    while not drafter.prefill(math.inf, _DRAFT_STEP_SECONDS):
        yield
