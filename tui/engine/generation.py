"""From a request to a prompt, from both to a sequence, and from that to a reply."""

import dataclasses
import math
from collections.abc import Iterator
from concurrent.futures import Future

from tui.base import text
from tui.base.errors import DeckError, UsageError
from tui.decoding.constraint import Constraint
from tui.decoding.events import PrefillProgress, Round
from tui.decoding.planning.planner import DraftSetup
from tui.decoding.sequence import Sequence
from tui.engine.jobs import CancelToken
from tui.engine.request import Listener, Reply, Request, TokenIds
from tui.engine.slots import Slot
from tui.engine.target import Target
from tui.library import projectors
from tui.library.projectors import CannotSee
from tui.prompt.images import images_in
from tui.prompt.infill import Infill
from tui.prompt.prompt import Prompt


@dataclasses.dataclass(eq=False)
class Generation:
    """A request that the scheduler has accepted."""

    request: Request
    prompt: Prompt
    sequence: Sequence
    listen: Listener
    cancel: CancelToken
    result: Future[Reply]
    slot: Slot | None = None  # while it is running
    prefill: Iterator[PrefillProgress | Round] | None = None  # what is left of it
    last_prefill_step: int = 0  # so that prompts take turns
    was_preempted: bool = False
    has_neural_drafter: bool = True  # False once the draft's KV cache has had no room for it

    @property
    def is_chat(self) -> bool:
        return self.request.chat_key is not None

    def finish(self, target: Target) -> Reply:
        """Emit the last round. A sequence that hasn't stopped by itself has been cancelled."""
        sequence, prompt, settings = self.sequence, self.prompt, self.request.settings
        sequence.stop_reason = sequence.stop_reason or "cancelled"
        last = sequence.finish()
        self.listen(last)
        if prompt.tools:
            written = sequence.reply_tokens[: sequence.parser.tokens_to_last_call]
            target.prompt_builder(settings.prompt.template).remember(prompt, last.parts, written)
        failure = sequence.planner.failure if self.request.trial else None
        seed = settings.sampling.seed
        return Reply(last.parts, sequence.reply_tokens, prompt, seed, last.stats, failure)


def build_prompt(target: Target, request: Request) -> Prompt:
    settings = request.settings
    builder = target.prompt_builder(settings.prompt.template)
    match request.prompt:
        case str(raw):
            prompt = builder.verbatim(raw)
        case TokenIds(ids):
            prompt = builder.from_tokens(ids)
        case Infill() as infill:
            prompt = builder.infill(infill)
        case turns:
            # In the user's own chat, an earlier image doesn't keep another model from answering.
            must_see = () if request.trial else turns[-1:] if request.may_drop else turns
            if target.vision is None and images_in(must_see):
                projectors.require(target.info, settings.load)
                raise CannotSee(f"{target.info.label} was loaded without a vision projector.")
            system = settings.system and text.wellformed(settings.system)
            prompt = builder.build(
                system, turns, settings.prompt, request.dropped, request.may_drop, request.options
            )
    if not prompt.tokens:
        raise DeckError("The prompt has no tokens. Check the chat template.")
    if prompt.tokens[-1] < 0:
        raise DeckError("The prompt ends in an image. Add some words, or check the chat template.")
    if wrong := [t for t in request.logit_bias if not 0 <= t < target.native.vocab.size]:
        raise UsageError(f"logit_bias names token {wrong[0]}, which the model doesn't have.")
    return prompt


def build_constraint(
    target: Target, request: Request, prompt: Prompt
) -> tuple[Constraint | None, tuple[str, ...]]:
    """The request's grammar, and a sentence for each schema that it doesn't enforce in full."""
    schema = request.settings.sampling.json_schema
    if not schema and not (prompt.tools and prompt.tools.toolset.callable):
        return None, ()
    from tui.engine.constraints import constraint_for  # slow to import

    return constraint_for(target, prompt, schema)


def new_sequence(
    target: Target,
    request: Request,
    prompt: Prompt,
    constraint: Constraint | None,
    cancel: CancelToken,
) -> Sequence:
    """The request's settings must have a seed. The scheduler moves the sequence to its slot."""
    bias = dict(request.logit_bias)
    if constraint and constraint.holds_answer:
        prompt = dataclasses.replace(prompt, stops=())  # they could only cut a JSON string short
    if (tools := prompt.tools) and not tools.toolset.callable:
        opening = tools.syntax.opening_token
        bias |= {} if opening is None else {opening: -math.inf}
    return target.decoder.new_sequence(
        prompt,
        request.settings.sampling,
        target.cache,
        DraftSetup(),
        request.settings.prompt.reasoning_budget,
        constraint,
        cancel.is_cancelled,
        bias,
        request.top_logprobs,
    )
