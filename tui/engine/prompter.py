"""From a request to its sequences: the chat template, the tokenizer and the grammar."""

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tui.base import files, text
from tui.base.errors import DeckError, UsageError
from tui.config.settings import names_a_file
from tui.decoding.caches.kv_cache import shared_prefix
from tui.decoding.constraint import Constraint
from tui.engine.events import Event, Notice
from tui.engine.jobs import Job
from tui.engine.loader import TargetHandle
from tui.engine.request import Listener, PromptBuilt, Reply, Request, TokenIds, seeded
from tui.engine.sequence import Sequence
from tui.engine.target import Target
from tui.engine.vision import Vision
from tui.library import projectors
from tui.library.projectors import CannotSee
from tui.message import parts
from tui.message.parts import Parts, Text, Turn
from tui.prompt.builder import PromptBuilder, count_tokens
from tui.prompt.images import before_image
from tui.prompt.infill import Infill
from tui.prompt.prompt import Prompt
from tui.prompt.template import ChatTemplate, Sandbox

if TYPE_CHECKING:
    from tui.prompt.schema import Matchers

_MAX_TEMPLATE_BYTES = 1 << 20
_BUILDERS_KEPT = 2


def template_source(setting: str) -> str:
    is_path = names_a_file("prompt.template", setting)
    return files.read_text(files.expand(setting), _MAX_TEMPLATE_BYTES) if is_path else setting


class Prompter:
    """It belongs to its `Engine`'s prompt thread, and runs no pass."""

    def __init__(
        self,
        handle: TargetHandle,
        target: Target,
        vision: Vision | None,
        sandbox: Sandbox,
        emit: Callable[[Event], None],
    ) -> None:
        self.placed, self.vocab, self.vision = handle.placed, target.vocab, vision
        self._template = handle.template
        self._target = target
        self._sandbox = sandbox
        self._emit = emit
        self._builders: dict[tuple[str | None, int], PromptBuilder] = {}  # last used last
        self._matchers: dict[frozenset[int], Matchers] = {}
        self._warned: set[str] = set()
        self._reply_tokens: dict[str, list[int]] = {}  # of the last request's earlier replies
        self._written: deque[Sequence] = deque()  # the engine's thread adds replies with tools

    def builder(self, override: str | None, n_ctx: int | None = None) -> PromptBuilder:
        """`override` is a chat template's text or path, to use in place of the model's own."""
        key = override, min(self.placed.n_ctx, n_ctx or self.placed.n_ctx)
        if not (builder := self._builders.pop(key, None)):
            source = template_source(override) if override else self._template
            template = ChatTemplate(source, self.vocab, self._sandbox)
            image_tokens = self.vision.tokens if self.vision else None
            builder = PromptBuilder(self.vocab, template, key[1], image_tokens)
        self._builders = dict([*self._builders.items(), (key, builder)][-_BUILDERS_KEPT:])
        return builder

    def matchers(self, markers: frozenset[int]) -> "Matchers":
        """`markers` are the special tokens of a notation for tool calls, if the grammar has one."""
        from tui.prompt.schema import Matchers

        if markers not in self._matchers:
            self._matchers[markers] = Matchers(self.vocab, markers)
        return self._matchers[markers]

    def count_tokens(self, message: Parts) -> int:
        vision = self.vision
        seen = parts.images(message) if vision else []
        words = parts.content(part for part in message if part not in seen)
        image_tokens = sum(len(vision.tokens(image)) for image in seen if vision)
        return count_tokens(self.vocab, words) + image_tokens

    def sequences(
        self, request: Request, choices: Iterable[tuple[Listener, Job[Reply]]]
    ) -> list[Sequence]:
        """The choices share one prompt, and each has the next seed after the one before."""
        prompt, settings, made = self.prompt(request), seeded(request.settings), []
        encode, known = self.vocab.encode, self._reply_tokens
        self._reply_tokens = {r: known.get(r) or encode(r) for r in request.earlier_replies()}
        for index, (listen, job) in enumerate(choices):
            sampling = replace(settings.sampling, seed=(settings.sampling.seed + index) % (1 << 63))
            own = dataclasses.replace(request, settings=replace(settings, sampling=sampling))
            sequence = Sequence(
                self._target, own, prompt, listen, job, self._constraint(own, prompt)
            )
            sequence.earlier_replies = list(self._reply_tokens.values())
            if self.vision:
                sequence.decode_image = self.vision.decoder(prompt.images, job.token)
            if not request.has_reply:
                self._settle(sequence)
            elif prompt.tools:
                sequence.on_written = functools.partial(self._written.append, sequence)
            made.append(sequence)
        for sequence in made:
            sequence.listen(PromptBuilt(prompt, self.placed.model))
        return made

    def prompt(self, request: Request) -> Prompt:
        while self._written:
            done = self._written.popleft()
            tokens = done.reply_tokens[: done.parser.tokens_to_last_call]
            builder = self.builder(done.request.settings.prompt.template, done.request.n_ctx)
            builder.remember(done.prompt, done.parts, tokens)
        settings = request.settings
        builder = self.builder(settings.prompt.template, request.n_ctx)
        match request.prompt:
            case str(raw):
                prompt = builder.verbatim(raw)
            case TokenIds(ids):
                prompt = builder.from_tokens(ids)
            case Infill() as infill:
                prompt = builder.infill(infill)
            case turns:
                new = None if request.trial else parts.new_message(turns)
                if self.vision is None and new is not None and parts.images(turns[new].parts):
                    model = self.placed.model
                    projectors.require(model, settings.load)
                    raise CannotSee(f"{model.label} was loaded without a vision projector.")
                system = settings.system and text.wellformed(settings.system)
                dropped, may_drop, options = request.dropped, request.may_drop, request.options
                prompt = builder.build(system, turns, settings.prompt, dropped, may_drop, options)
        if not prompt.tokens:
            raise DeckError("The prompt has no tokens. Check the chat template.")
        if prompt.tokens[-1] < 0:
            raise DeckError(
                "The prompt ends in an image. Add some words, or check the chat template."
            )
        if wrong := [t for t in request.logit_bias if not 0 <= t < self.vocab.size]:
            raise UsageError(f"logit_bias names token {wrong[0]}, which the model doesn't have.")
        return prompt

    def _constraint(self, request: Request, prompt: Prompt) -> Constraint | None:
        """Also warns, once, of a template's faults and of schemas that are relaxed."""
        if not request.has_reply:
            return None
        constraint, relaxed, schema = None, tuple[str, ...](), request.settings.sampling.json_schema
        if schema or (prompt.tools and prompt.tools.toolset.callable):
            from tui.engine.constraints import constraint_for  # slow to import

            constraint, relaxed = constraint_for(self.matchers, prompt, schema)
        for warning in (prompt.warning, *relaxed) if prompt.chat else ():
            if warning and request.warn:
                request.warn(warning)
            elif warning and warning not in self._warned:
                self._warned.add(warning)
                self._emit(Notice(warning))
        return constraint

    def _settle(self, sequence: Sequence) -> None:
        """For a message that is still being typed: keep the tokens that more typing can't change.

        It gets a checkpoint at the message's start, so that any later edit can go back there.
        """
        request, tokens = sequence.request, sequence.tokens
        assert isinstance(request.prompt, list)
        *earlier, last = request.prompt

        def shared_with(message: Parts) -> int:
            other = dataclasses.replace(request, prompt=[*earlier, Turn("user", message)])
            return max(shared_prefix(tokens, self.prompt(other).tokens) - 1, 0)

        del tokens[before_image(tokens, shared_with((*last.parts, Text("…")))) :]
        sequence.checkpoints = (shared_with(()),)
