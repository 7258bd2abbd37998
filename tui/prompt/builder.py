"""From a conversation to token ids that fit the context."""

import bisect
import functools
import itertools
import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from tui.base.errors import DeckError
from tui.config.settings import Prompting
from tui.message import parts
from tui.message.parts import Parts, Turn
from tui.prompt import history, images, tool_results, written_replies
from tui.prompt.checkpoints import likely_edits
from tui.prompt.infill import Infill, infill_tokens
from tui.prompt.markers import Escaper, Markers
from tui.prompt.partial_reply import OpenReasoning, render_partial_reply
from tui.prompt.prompt import ChatOptions, Prompt, PromptSource, PromptTools
from tui.prompt.reasoning_formats import TAGS, ModelFormats
from tui.prompt.template import ChatTemplate, TemplateError
from tui.prompt.tools.definitions import ShownDefinitions
from tui.prompt.vocab import MAX_CHARACTERS_PER_TOKEN, Vocab, decode
from tui.prompt.written_replies import WrittenReplies, WrittenReply

if TYPE_CHECKING:
    from tui.prompt.tools.detection import ToolSupport
    from tui.prompt.tools.notation import Syntax

_REPLY_RESERVE = 1024
# After dropping turns, fill only this share of the budget, so the next turns reuse the KV cache.
_FILL_AFTER_DROP = 0.6
_SAMPLE_CHARACTERS = 200_000
_DEFAULT_PROMPTING, _NO_OPTIONS = Prompting(), ChatOptions()
_UNSEEN_IMAGES = "The model can't see this chat's earlier images, so it gets only their names."
_CUT_RESULTS = "The model gets only part of a tool's result, which is too long for the context."
_NO_SWITCH = "The chat template can't turn reasoning off. A reasoning budget of 0 cuts it out."


class TooLong(DeckError):
    """The newest message doesn't fit even alone."""

    def __init__(self, count: str, n_ctx: int) -> None:
        self.sizes = f"it takes {count} tokens and the context holds {n_ctx}"
        super().__init__(
            f"The message is too long: {self.sizes}. Shorten it, or raise the context with `-c`."
        )


class _Rendered(NamedTuple):
    text: str
    template: ChatTemplate
    support: "ToolSupport | None"
    written: WrittenReply | None  # a remembered reply, which stands for all before `text`


def _unknown_parts_warning(turns: Iterable[Turn]) -> str | None:
    kinds = sorted({part.kind for turn in turns for part in parts.unknown(turn.parts)})
    if not kinds:
        return None
    return (
        f"The model doesn't see this chat's {' and '.join(kinds)} parts, which need a newer "
        "draftdeck. They stay in the chat."
    )


def count_tokens(vocab: Vocab, text: str) -> int:
    """Tokenizing megabytes takes seconds, so a huge text is measured by a sample."""
    sample = text[:_SAMPLE_CHARACTERS]
    return len(vocab.encode(sample)) * len(text) // max(len(sample), 1)


def _definitions(options: ChatOptions) -> list[dict[str, object]]:
    return [tool.definition() for tool in options.toolset.shown] if options.toolset else []


def _all_text(chat: PromptSource) -> str:
    """About all that a prompt for this chat would hold, without a template's markers."""
    data = [_definitions(chat.options), chat.options.variables]
    texts = (chat.system or "", *(turn.content for turn in chat.turns))
    return "".join(texts) + (json.dumps(data, ensure_ascii=False) if any(data) else "")


class PromptBuilder:
    """Only the chat template's markers become control tokens. In a message they stay text."""

    def __init__(
        self,
        vocab: Vocab,
        template: ChatTemplate,
        n_ctx: int,
        image_tokens: images.ImageTokens | None = None,
    ) -> None:
        """Without `image_tokens`, the model gets only each image's name."""
        self.template = template
        self._image_tokens = image_tokens
        self._vocab = vocab
        self._n_ctx = n_ctx
        self._budget = n_ctx - min(_REPLY_RESERVE, n_ctx // 4)
        self._results = tool_results.ResultCutter(vocab, self._budget // 2, image_tokens)
        self._written = WrittenReplies()
        self._definitions = ShownDefinitions(template)
        self._syntaxes: dict[ToolSupport, Syntax] = {}
        template_text = template.searchable_text()
        self.markers = Markers(vocab, template_text)
        formats = ModelFormats.of(
            template_text,
            tokens=(tag for tag in TAGS if tag in vocab.specials or len(vocab.encode(tag)) == 1),
            controls=(tag for tag in TAGS if tag in self.markers.controls),
        )
        used = (own for own in formats.own if own.signature in template_text)
        padding = {own: found for own in used if (found := template.padding(own))}
        self._formats = replace(formats, padding=padding)

    @functools.cached_property
    def tool_support(self) -> "ToolSupport":
        from tui.prompt.tools.detection import detect  # slow to import

        return detect(self.template, self._vocab.specials)

    def _syntax(self, support: "ToolSupport") -> "Syntax":
        if support not in self._syntaxes:
            self._syntaxes[support] = support.syntax(self._vocab.specials)
        return self._syntaxes[support]

    def build(
        self,
        system: str | None,
        turns: Sequence[Turn],
        wanted: Prompting = _DEFAULT_PROMPTING,
        dropped: int = 0,
        may_drop: bool = True,
        options: ChatOptions = _NO_OPTIONS,
    ) -> Prompt:
        """Build the prompt. If the last turn is the assistant's, the prompt continues it.

        `dropped` is the number of leading turns that the previous prompt left out. Without
        `may_drop`, no turn is left out and no tool's result is cut.
        """
        starts = [index for index, turn in enumerate(turns) if turn.role == "user"]
        starts = [index for index in starts if index >= dropped] or starts[-1:]
        whole = shown = PromptSource(system, turns, wanted, options)
        if may_drop:
            shown = whole._replace(
                turns=[*turns[: starts[0]], *self._results.cut(turns[starts[0] :])]
            )

        def attempt(start: int, limit: float) -> Prompt | None:
            return self._within(shown._replace(turns=shown.turns[start:]), limit)

        start, prompt = starts[0], None
        if may_drop and len(starts) > 1 and not (prompt := attempt(start, self._budget)):
            fill = self._budget * _FILL_AFTER_DROP
            start = starts[
                bisect.bisect_left(starts[:-1], True, key=lambda s: bool(attempt(s, fill)))
            ]
        if prompt is None:
            rest = whole._replace(turns=turns[start:])
            if may_drop and any(turn.role == "tool" for turn in rest.turns):
                prompt = attempt(start, self._budget) or self._with_shorter_results(rest)
            else:
                prompt = self._required(rest)
        new = parts.new_message(turns)
        fresh = [] if new is None else parts.images(turns[new].parts)
        if notes := images.notes_of_damage(prompt.images, fresh):
            sound = images.as_text(turns, notes.get)
            return self.build(system, sound, wanted, dropped, may_drop, options)
        assert prompt.chat
        if list(prompt.chat.turns) != list(turns[start:]):
            prompt = replace(prompt, warning=" ".join(filter(None, (prompt.warning, _CUT_RESULTS))))
        return replace(prompt, dropped=start)

    def _with_shorter_results(self, chat: PromptSource) -> Prompt:
        """For a tool loop that has outgrown the context."""

        def leaving(room: int) -> PromptSource:
            return chat._replace(turns=self._results.cut(chat.turns, room))

        shortest = self._required(leaving(0))
        limit = max(self._budget, (len(shortest.tokens) + self._n_ctx) // 2)
        rooms = tool_results.rooms(limit - len(shortest.tokens))
        return next(filter(None, (self._within(leaving(room), limit) for room in rooms)), shortest)

    def _may_fit(self, chat: PromptSource, limit: float) -> bool:
        """A quick test, which looks at no more images than fit."""
        if len(chat.turns) > limit or len(_all_text(chat)) > limit * MAX_CHARACTERS_PER_TOKEN:
            return False
        return all(total <= limit for total in itertools.accumulate(self._image_lengths(chat)))

    def _image_lengths(self, chat: PromptSource) -> Iterator[int]:
        if tokens_of := self._image_tokens:
            yield from (len(tokens_of(i)) for turn in chat.turns for i in parts.images(turn.parts))

    def _within(self, chat: PromptSource, limit: float) -> Prompt | None:
        prompt = self._build(chat) if self._may_fit(chat, limit) else None
        return prompt if prompt and len(prompt.tokens) <= limit else None

    def _required(self, chat: PromptSource) -> Prompt:
        if not self._may_fit(chat, self._n_ctx):
            count, is_exact = self.count(chat)
            raise TooLong(str(count) if is_exact else f"about {count}", self._n_ctx)
        prompt = self._build(chat)
        if len(prompt.tokens) >= self._n_ctx:
            raise TooLong(str(len(prompt.tokens)), self._n_ctx)
        return prompt

    def count(self, chat: PromptSource) -> tuple[int, bool]:
        """The length of the chat's prompt, and whether that is exact. It is for any that fits."""
        if self._may_fit(chat, max(self._n_ctx, _SAMPLE_CHARACTERS // MAX_CHARACTERS_PER_TOKEN)):
            return len(self._build(chat).tokens), True
        pictures = sum(len(parts.images(turn.parts)) for turn in chat.turns)
        seen = pictures * next(self._image_lengths(chat), 0)
        estimate = count_tokens(self._vocab, _all_text(chat)) + len(chat.turns) + seen
        return max(estimate, self._n_ctx), False

    def verbatim(self, text: str) -> Prompt:
        """A raw prompt, with no chat template. Control tokens' names become those tokens."""
        if len(text) > self._n_ctx * MAX_CHARACTERS_PER_TOKEN:
            raise TooLong(f"about {count_tokens(self._vocab, text)}", self._n_ctx)
        return self._raw(self.markers.with_bos(self.markers.tokenize(text)), text)

    def from_tokens(self, tokens: Sequence[int]) -> Prompt:
        return self._raw(list(tokens), None)

    def infill(self, request: Infill) -> Prompt:
        tokens, truncated = infill_tokens(self._vocab, request, self._n_ctx)
        return replace(self._raw(self.markers.with_bos(tokens), None), truncated=truncated)

    def _raw(self, tokens: list[int], text: str | None) -> Prompt:
        if len(tokens) >= self._n_ctx:
            raise TooLong(str(len(tokens)), self._n_ctx)
        text = decode(self._vocab, tokens) if text is None else text
        return Prompt(text, tokens, continues=True, answering=True)

    def remember(self, prompt: Prompt, reply: Parts, tokens: Sequence[int]) -> None:
        """Keep a reply's tokens, up to its last call's end, for when a client sends it back."""
        calls, reasoning = parts.calls(reply), parts.reasoning(reply)
        if prompt.tools and calls and calls[-1].closed and not prompt.continues:
            written = WrittenReply(
                [*prompt.tokens, *tokens],
                prompt.text + decode(self._vocab, tokens),
                prompt.tools.repeats_reasoning or bool(reasoning and reasoning.text.strip()),
            )
            self._written.add(prompt.tools.digest, reply, written)

    def _with_tools_kept(self, chat: PromptSource) -> PromptSource:
        """In mid-loop, hiding the tools would cost the whole cache. A ban on calls does instead."""
        toolset = chat.options.toolset
        in_loop = toolset and toolset.choice == "none" and history.uses_tools(chat.turns)
        if not (toolset and in_loop) or self._syntax(self.tool_support).opening_token is None:
            return chat
        return chat._replace(
            options=replace(chat.options, toolset=replace(toolset, stays_shown=True))
        )

    def _build(self, chat: PromptSource) -> Prompt:
        source = chat = self._with_tools_kept(chat)
        pictures, tokens_of = images.images_in(chat.turns), self._image_tokens
        seen = {digest: tokens_of(image) for digest, image in pictures.items() if tokens_of}
        if pictures:
            shown = images.mark if seen else images.unseen
            chat = chat._replace(turns=images.as_text(chat.turns, shown))
        turns, wanted, toolset = chat.turns, chat.prompting, chat.options.toolset
        escape = self.markers.escaper(_all_text(chat))
        last_is_text = turns[-1].role == "assistant" and not parts.calls(turns[-1].parts)
        continues = last_is_text and chat.options.continues
        past = chat._replace(turns=turns[:-1]) if continues else chat
        setup = (chat.system, wanted, _definitions(chat.options), chat.options.variables)
        digests = written_replies.digests(setup, past.turns) if toolset else []
        text, template, support, written = self._render(past, escape, digests)

        opened, answering = self._reasoning_opened_by(text), False
        switches = template.switches(wanted)
        warning = switches.warning
        if opened and wanted.thinking is False and not warning:  # the template has no switch
            text += self._formats.closing_text(*opened)
            answering, opened = opened.format.implied, None
        elif switches.cannot_disable and self._may_reason(template, text):
            warning = _NO_SWITCH
        partial = turns[-1].parts if continues else ()
        partial = tuple(part for part in partial if part != parts.Text(""))
        if continues:
            reply, opened = render_partial_reply(partial, opened, self._formats, escape)
            text += reply
            answering = answering or (opened is None and bool(reply.strip()))
        partial_reasoning = partial[-1].text if continues and opened else ""

        tokens = images.tokenize(text, lambda t: self.markers.tokenize(t, escape.guard), seen)
        tokens = [*written.tokens, *tokens] if written else self.markers.with_bos(tokens)
        tools, warning = None, template.warning or warning or _unknown_parts_warning(turns)
        if pictures and not seen:
            warning = warning or _UNSEEN_IMAGES
        if toolset and support:
            repeats_reasoning = bool(written and written.has_reasoning)
            syntax = self._syntax(support)
            tools = PromptTools(toolset, syntax, digests[-1], repeats_reasoning)
            if toolset.shown:
                warning = " ".join(filter(None, (warning, support.warning))) or None
        return Prompt(
            (written.text if written else "")
            + images.without_marks(text.replace(escape.guard, "")),
            tokens,
            chat=source,
            images={pictures[digest]: len(ids) for digest, ids in seen.items()},
            warning=warning,
            stops=template.stops,
            continues=continues,
            partial_reply=partial,
            formats=self._formats,
            open_format=opened.format if opened else None,
            reasoning=opened.text if opened else "",
            reasoning_tokens=len(self._vocab.encode(partial_reasoning)) if partial_reasoning else 0,
            answering=answering,
            tools=tools,
            checkpoints=likely_edits(self._vocab, past.turns, tokens) if toolset else (),
        )

    def _render(self, chat: PromptSource, escape: Escaper, digests: list[str]) -> _Rendered:
        """In the first way that works. Every way shows the tools."""
        own: ToolSupport | None = None
        if chat.options.toolset or history.uses_tools(chat.turns):
            own = self.tool_support
        general = own and own.general()
        while True:
            try:
                return self._render_with(self.template, own, chat, escape, digests)
            except TemplateError as error:
                failure = error
            shows_tools = own and own.shows_tools and not failure.fatal
            if not (shows_tools and self._definitions.simplify(_definitions(chat.options))):
                break
        for template in self._other_templates(failure, own != general):
            try:
                return self._render_with(template, general, chat, escape, digests)
            except TemplateError as error:
                failure = error
        raise DeckError(f"No chat template could be rendered: {failure}.")

    def _other_templates(self, error: TemplateError, used_tools: bool) -> Iterator[ChatTemplate]:
        if used_tools and not error.fatal:  # it may only have failed on the tools
            yield self.template
        yield self.template.fallback(error)

    def _render_with(
        self,
        template: ChatTemplate,
        support: "ToolSupport | None",
        chat: PromptSource,
        escape: Escaper,
        digests: list[str],
    ) -> _Rendered:
        toolset, variables = chat.options.toolset, escape.data(chat.options.variables)
        if support and support.shows_tools and (definitions := _definitions(chat.options)):
            variables["tools"] = escape.data(self._definitions.of(definitions))
        has_late_system = any(turn.role == "system" for turn in chat.turns)

        def render(marks: dict[int, str]) -> str:
            messages = history.History(
                escape, support, has_late_system and template.shows_late_system
            ).messages(chat.system, chat.turns, toolset.shown if toolset else (), marks)
            return escape.restore(template.render(messages, chat.prompting, variables))

        def keeps_reasoning() -> bool:
            switched = variables | template.switches(chat.prompting).variables
            return bool(support and support.keeps_reasoning(template, switched))

        if (
            support
            and digests
            and (remembered := self._written.latest(chat.turns, digests, support, keeps_reasoning))
        ):
            (index, written), mark = remembered, secrets.token_hex(16)
            _, found, rest = render({index: mark}).rpartition(mark)
            if found:
                return _Rendered(rest[support.block_tail :], template, support, written)
        return _Rendered(render({}), template, support, None)

    def _reasoning_opened_by(self, prompt: str) -> OpenReasoning | None:
        if (own := self._formats.opened_by(prompt)) is None:
            return None
        after_marker = prompt[len(prompt.rstrip()) :]
        return OpenReasoning(
            own, after_marker.removeprefix(own.opening[len(own.opening.rstrip()) :])
        )

    def _may_reason(self, template: ChatTemplate, prompt: str) -> bool:
        known = [own for own in self._formats.own if own.signature in template.searchable_text()]
        return bool(known) and not prompt.rstrip().endswith(tuple(own.closing for own in known))
