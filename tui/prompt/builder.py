"""From a conversation to token ids that fit the context."""

import bisect
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tui.base.errors import DeckError
from tui.config.settings import Prompting
from tui.message import parts
from tui.message.parts import Parts, Turn
from tui.prompt.partial_reply import OpenReasoning, render_partial_reply
from tui.prompt.reasoning_formats import TAGS, ModelFormats, ReasoningFormat
from tui.prompt.template import ChatTemplate, TemplateMessage
from tui.prompt.vocab import Vocab

# Unicode reserves these code points for a program's internal use.
_NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]
_LOOKS_STRUCTURAL = re.compile(r"<[|｜].*>|<.*[|｜]>|<(start|end)_of_turn>|\[/?INST\]")
_REPLY_RESERVE = 1024
# After dropping turns, fill only this share of the budget, so the next turns reuse the KV cache.
_FILL_AFTER_DROP = 0.6
_MAX_CHARACTERS_PER_TOKEN = 64
_SAMPLE_CHARACTERS, _MAX_TURNS_COUNTED = 200_000, 500
_DEFAULT_OPTIONS = Prompting()
_NO_SWITCH = "The chat template can't turn reasoning off. A reasoning budget of 0 cuts it out."


class TooLong(DeckError):
    """The newest message doesn't fit even alone."""


class PromptSource(NamedTuple):
    """The chat that a prompt shows, for a draft model that renders it in another template."""

    system: str | None
    turns: Sequence[Turn]
    prompting: Prompting


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    chat: PromptSource | None = None  # None for a text with no template
    dropped: int = 0  # leading messages that were left out
    warning: str | None = None
    stops: tuple[str, ...] = ()  # what ends a turn, for a template with no end-of-turn token
    continues: bool = False  # the prompt ends in a partial reply, which may be empty
    partial_reply: Parts = ()
    formats: ModelFormats = field(default_factory=ModelFormats)
    open_format: ReasoningFormat | None = None  # the prompt ends inside reasoning of this format
    reasoning: str = ""  # the text of that reasoning so far
    reasoning_tokens: int = 0  # how many tokens of that reasoning the model wrote
    answering: bool = False  # the prompt ends after any reasoning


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


def _unused_noncharacter(text: str) -> str:
    return next((c for c in _NONCHARACTERS if c not in text), _NONCHARACTERS[0])


def _any_of(names: Iterable[str]) -> str:
    ordered = sorted(names, key=len, reverse=True)
    starts = "".join({re.escape(name[0]) for name in ordered})
    return f"(?=[{starts}])(?:{'|'.join(map(re.escape, ordered))})" if ordered else "(?!)"


class PromptBuilder:
    """Only the chat template's markers become control tokens. In a message they stay text."""

    def __init__(self, vocab: Vocab, template: ChatTemplate, n_ctx: int) -> None:
        self.template = template
        self._vocab = vocab
        self._n_ctx = n_ctx
        self._markers = {
            name: token
            for name, token in vocab.specials.items()
            if len(name) > 1
            and (
                vocab.is_control(token)
                or vocab.ends_turn(token)
                or _LOOKS_STRUCTURAL.fullmatch(name)
                or name in TAGS
            )
        }
        self._split = re.compile(f"({_any_of(self._markers)})").split
        self._marker_start = re.compile(f"(?={_any_of(self._markers)})(.)", re.DOTALL)
        # llama.cpp's tokenizer matches these markers even in plain text, unless the text is split
        # inside them.
        self._always_matched = tuple(
            name for name, token in self._markers.items() if not vocab.is_control(token)
        )
        template_text = template.searchable_text()
        formats = ModelFormats.of(
            template_text,
            tokens=(tag for tag in TAGS if tag in vocab.specials or len(vocab.encode(tag)) == 1),
            controls=(
                tag for tag in TAGS if tag in self._markers and tag not in self._always_matched
            ),
        )
        used = (own for own in formats.own if own.signature in template_text)
        padding = {own: found for own in used if (found := template.padding(own))}
        self._formats = replace(formats, padding=padding)

    def build(
        self,
        system: str | None,
        turns: Sequence[Turn],
        wanted: Prompting = _DEFAULT_OPTIONS,
        dropped: int = 0,
        may_drop: bool = True,
    ) -> Prompt:
        """Build the prompt. If the last turn is the assistant's, the prompt continues it.

        `dropped` is the number of leading turns that the previous prompt left out.
        """
        starts = [index for index, turn in enumerate(turns) if turn.role == "user"]
        starts = [index for index in starts if index >= dropped] or starts[-1:]
        budget = self._n_ctx - min(_REPLY_RESERVE, self._n_ctx // 4)

        def attempt(start: int, limit: float) -> Prompt | None:
            size = sum(len(turn.content) for turn in turns[start:])
            if size > limit * _MAX_CHARACTERS_PER_TOKEN or len(turns) - start > limit:
                return None
            prompt = self._build(system, turns[start:], wanted, start)
            return prompt if len(prompt.tokens) <= limit else None

        if len(starts) > 1 and may_drop:
            if prompt := attempt(starts[0], budget):
                return prompt
            fits = bisect.bisect_left(
                starts[:-1],
                True,
                key=lambda start: attempt(start, budget * _FILL_AFTER_DROP) is not None,
            )
            starts = starts[fits:]
        if prompt := attempt(starts[0], self._n_ctx - 1):
            return prompt
        raise self._too_long(self._count(system, turns[starts[0] :]))

    def verbatim(self, text: str) -> Prompt:
        """A raw prompt, with no chat template. Control tokens' names become those tokens."""
        if len(text) > self._n_ctx * _MAX_CHARACTERS_PER_TOKEN:
            raise self._too_long(f"about {count_tokens(self._vocab, text)}")
        tokens = self._tokenize(text, _unused_noncharacter(text))
        if len(tokens) >= self._n_ctx:
            raise self._too_long(str(len(tokens)))
        return Prompt(text, tokens, stops=self.template.stops, continues=True, answering=True)

    def _too_long(self, count: str) -> TooLong:
        return TooLong(
            f"The message is too long: it takes {count} tokens and the context holds "
            f"{self._n_ctx}. Shorten it, or raise the context with `-c`."
        )

    def _count(self, system: str | None, turns: Sequence[Turn]) -> str:
        whole = "".join(turn.content for turn in turns)
        if len(whole) <= _SAMPLE_CHARACTERS and len(turns) <= _MAX_TURNS_COUNTED:
            return str(len(self._build(system, turns, _DEFAULT_OPTIONS, 0).tokens))
        return f"about {count_tokens(self._vocab, whole) + len(turns)}"

    def _build(
        self, system: str | None, turns: Sequence[Turn], wanted: Prompting, dropped: int
    ) -> Prompt:
        guard = _unused_noncharacter((system or "") + "".join(turn.content for turn in turns))

        def escape(text: str) -> str:
            """Put `guard` inside each marker in a message, so that it isn't read as a marker."""
            return self._marker_start.sub(rf"\1{guard}", text)

        continues = turns[-1].role == "assistant"
        messages = [TemplateMessage("system", escape(system))] if system else []
        for turn in turns[:-1] if continues else turns:
            content = parts.answer(turn.parts)  # models are trained without their past reasoning
            if messages and messages[-1].role == turn.role:  # many templates insist on alternation
                content = f"{messages.pop().content}\n\n{content}"
            messages.append(TemplateMessage(turn.role, escape(content)))
        text = self.template.render(messages, wanted)
        opened, answering = self._reasoning_opened_by(text), False
        switches = self.template.switches(wanted)
        warning = switches.warning
        if opened and wanted.thinking is False and not warning:  # the template has no switch
            text += self._formats.closing_text(*opened)
            answering, opened = opened.format.implied, None
        elif switches.cannot_disable and self._may_reason(text):
            warning = _NO_SWITCH
        partial = turns[-1].parts if continues else ()
        partial = tuple(part for part in partial if part != parts.Text(""))
        if continues:
            written, opened = render_partial_reply(partial, opened, self._formats, escape)
            text += written
            answering = answering or (opened is None and bool(written.strip()))
        partial_reasoning = partial[-1].text if continues and opened else ""
        return Prompt(
            text.replace(guard, ""),
            self._tokenize(text, guard),
            chat=PromptSource(system, turns, wanted),
            dropped=dropped,
            warning=self.template.warning or warning or _unknown_parts_warning(turns),
            stops=self.template.stops,
            continues=continues,
            partial_reply=partial,
            formats=self._formats,
            open_format=opened.format if opened else None,
            reasoning=opened.text if opened else "",
            reasoning_tokens=len(self._vocab.encode(partial_reasoning)) if partial_reasoning else 0,
            answering=answering,
        )

    def _reasoning_opened_by(self, prompt: str) -> OpenReasoning | None:
        if (own := self._formats.opened_by(prompt)) is None:
            return None
        after_marker = prompt[len(prompt.rstrip()) :]
        return OpenReasoning(
            own, after_marker.removeprefix(own.opening[len(own.opening.rstrip()) :])
        )

    def _may_reason(self, prompt: str) -> bool:
        known = [
            own for own in self._formats.own if own.signature in self.template.searchable_text()
        ]
        return bool(known) and not prompt.rstrip().endswith(tuple(own.closing for own in known))

    def _tokenize(self, text: str, guard: str) -> list[int]:
        vocab, pieces = self._vocab, self._split(text)  # text, marker, text, ...
        tokens: list[int] = []
        for index, piece in enumerate(pieces):
            if index % 2:
                tokens.append(self._markers[piece])
                continue
            if index > 0 and vocab.strips(self._markers[pieces[index - 1]])[1]:
                piece = piece.lstrip(" \t\n\r\f\v")
            if index + 1 < len(pieces) and vocab.strips(self._markers[pieces[index + 1]])[0]:
                piece = piece.rstrip(" \t\n\r\f\v")
            plain = piece.replace(guard, "")
            must_split = guard in piece and any(name in plain for name in self._always_matched)
            for segment in piece.split(guard) if must_split else [plain]:
                tokens += vocab.encode(segment)
        if vocab.wants_bos and vocab.bos is not None:
            while tokens[:1] == [vocab.bos]:
                del tokens[0]
            tokens.insert(0, vocab.bos)
        return tokens
