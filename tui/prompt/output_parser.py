"""From a reply's tokens to typed deltas: detokenizing, tool calls, reasoning and stop strings."""

import codecs
import copy
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tui.message import deltas, parts
from tui.message.deltas import (
    Delta,
    ReasoningDelta,
    ReasoningStart,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from tui.prompt.prompt import Prompt
from tui.prompt.reasoning_formats import CODE_OF_TAG, split_tags
from tui.prompt.reasoning_parser import ReasoningParser
from tui.prompt.stop_strings import AnswerFilter, StopMatcher
from tui.prompt.vocab import Vocab, encode_mid_text

if TYPE_CHECKING:
    from tui.prompt.tools.block_reader import CallPatterns
    from tui.prompt.tools.call_parser import CallParser, Pieces

_CODE_OF_PIECE = {tag.encode(): code for tag, code in CODE_OF_TAG.items()}
_FIRST_SPARE_CODE = 0xDC00


class OutputParser:
    """Parses each token once. Half a character, marker or stop string is held back.

    Stop strings are matched in the answer only. Two kinds are also matched in the raw stream,
    reasoning included: those that name a control token or a marker, and the template's own.
    """

    def __init__(
        self,
        vocab: Vocab,
        prompt: Prompt,
        stops: Sequence[str],
        calls: "CallPatterns | None" = None,
        answer_is_json: bool = False,
    ) -> None:
        self._vocab = vocab
        self._prompt = prompt
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._codes = dict(_CODE_OF_PIECE)
        self._other_codes: dict[int, str] = {}  # what the codes of other tokens are as text
        for tag in calls.syntax.tags.by_name.values() if calls else ():
            if tag.name not in CODE_OF_TAG:
                self._codes[tag.name.encode()] = tag.code
                self._other_codes[ord(tag.code)] = "" if vocab.is_control(tag.token) else tag.name
        self._raw_stops = StopMatcher([*self._stops_with_codes(stops), *prompt.stops])
        self._reasoning = ReasoningParser(prompt.formats, prompt.open_format, prompt.answering)
        self.calls: CallParser | None = None
        if calls:
            from tui.prompt.tools import call_parser

            self.calls = call_parser.CallParser(
                calls, self._reasoning, self._without_other_codes, answer_is_json
            )
        self._tokens = 0
        # How many the reply has up to the end of its last call or text.
        self.tokens_to_last_call = 0
        self._answer = AnswerFilter(stops, prompt)
        self._reasoning_text = [prompt.reasoning]
        self._json = [parts.answer(prompt.partial_reply)]  # or the latest call's arguments
        self._reasoning_tokens = prompt.reasoning_tokens
        opened_by_template = prompt.open_format and not prompt.continues
        self._first_deltas: list[Delta] = [ReasoningStart(None)] if opened_by_template else []
        # SentencePiece puts a space before the first word, and so does a model after "Assistant:".
        self._strip_space = not prompt.continues and (
            vocab.adds_space_prefix or prompt.text.endswith(":")
        )

    def _stops_with_codes(self, stops: Sequence[str]) -> list[str]:
        """The stop strings that name special tokens, with each such token as its code."""
        specials = self._vocab.specials if stops else {}
        names = [
            name
            for name, token in specials.items()
            if any(name in stop for stop in stops)
            and (name in CODE_OF_TAG or self._vocab.is_control(token))
        ]
        if not names:
            return []
        for name in names:
            if name.encode() not in self._codes:
                spare = _FIRST_SPARE_CODE + len(self._other_codes)
                self._codes[name.encode()], self._other_codes[spare] = chr(spare), ""
        named = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
        coded = (named.sub(lambda name: self._codes[name[0].encode()], stop) for stop in stops)
        return [stop for stop in coded if stop not in stops]

    @property
    def stopped(self) -> bool:
        """Whether a stop string has ended the reply."""
        return self._raw_stops.found is not None or self._answer.stopped

    @property
    def stop_string(self) -> str | None:
        """The stop string that the answer has run into."""
        return self._answer.stop_string

    @property
    def in_call(self) -> bool:
        return self.calls is not None and self.calls.in_call

    @property
    def in_reasoning(self) -> bool:
        return self._reasoning.reasoning and not self.in_call

    @property
    def in_answer(self) -> bool:
        return not (self._reasoning.reasoning or self.in_call)

    def push(self, token: int) -> list[Delta]:
        self._reasoning_tokens += self.in_reasoning
        piece = self._vocab.piece(token)
        stream = self._codes.get(piece)
        if stream is None:
            stream = "" if self._vocab.is_control(token) else self._utf8.decode(piece)
        blocks = self.calls.blocks if self.calls else 0
        parsed = self._emit(self._parse(self._raw_stops.push(stream)))
        self._tokens += 1
        if self.calls and (self.calls.blocks > blocks or deltas.answer(parsed).strip()):
            self.tokens_to_last_call = self._tokens
        return parsed

    def finish(self, is_valid: "Callable[[Pieces], bool] | None" = None) -> list[Delta]:
        """Release what was held back. Half a character is dropped.

        `is_valid` checks calls within reasoning that was left open. Without it they are text.
        """
        held = self._parse(self._raw_stops.flush())
        if self.calls:
            blocks = self.calls.blocks
            held += self.calls.finish(is_valid)
            if self.calls.blocks > blocks:
                self.tokens_to_last_call = self._tokens
        return self._emit(held + self._reasoning.finish()) + self._answer.finish()

    def _parse(self, stream: str) -> list[Delta]:
        if self.calls:
            return self.calls.push(stream)
        return self._reasoning.push(self._without_other_codes(stream))

    def _without_other_codes(self, stream: str) -> str:
        return stream.translate(self._other_codes)

    def _emit(self, parsed: list[Delta]) -> list[Delta]:
        if self._strip_space and parsed:
            self._strip_space = False
            if isinstance(first := parsed[0], TextDelta | ReasoningDelta):
                text = first.text.removeprefix(" ")
                parsed[:1] = [replace(first, text=text)] if text else []
        for delta in parsed:
            if isinstance(delta, ReasoningStart):
                self._reasoning_text = []
            elif isinstance(delta, ReasoningDelta):
                self._reasoning_text.append(delta.text)
            elif isinstance(delta, ToolCallStart):
                self._json = []
            elif isinstance(delta, TextDelta | ToolCallDelta):
                self._json.append(delta.text)
        parsed, self._first_deltas = self._first_deltas + parsed, []
        return self._answer.push(parsed)

    def opening_tokens(self, first: int, may_answer: bool = True) -> list[int]:
        """The whole marker that a new reply starts with, if `first` is its first token."""
        prompt, vocab = self._prompt, self._vocab
        if not prompt.formats.known or prompt.answering or prompt.continues:
            return []
        own = prompt.formats.own[0]
        for marker in (own.opening, own.direct) if may_answer else (own.opening,):
            tokens = [
                token
                for piece in split_tags(marker)
                for token in self._special(piece) or vocab.encode(piece)
            ]
            if own.implied or tokens[:1] == [first]:
                return tokens
        return []

    def closing_tokens(self, budget: int) -> list[int]:
        """The tokens that end the reasoning, once it has used `budget` and they can come next."""
        if not self.in_reasoning or self._reasoning_tokens < budget:
            return []
        in_marker = self._reasoning.in_marker or (self.calls and self.calls.in_marker)
        if in_marker or self._utf8.getstate()[0]:
            return []
        reasoning = "".join(self._reasoning_text) + (self.calls.held_text if self.calls else "")
        closing = self._prompt.formats.closing_text(self._reasoning.format, reasoning)
        return [
            token
            for piece in split_tags(closing)
            for token in self._special(piece) or encode_mid_text(self._vocab, piece)
        ]

    def _special(self, name: str) -> list[int]:
        return [self._vocab.specials[name]] if name in self._vocab.specials else []

    def json_so_far(self) -> str | None:
        """The answer, or the open call's arguments. None within a call's head."""
        in_head = self.calls is not None and self.calls.in_head
        return None if in_head else "".join(self._json)

    def marker(self, token: int) -> bytes:
        """A token's letters, if it is a marker of reasoning or calls that doesn't end the turn."""
        piece = self._vocab.piece(token)
        return piece if piece in self._codes and not self._vocab.ends_turn(token) else b""

    def is_blank(self, token: int) -> bool:
        piece = self._vocab.piece(token)
        return bool(piece) and not piece.strip(b" \n")

    def leaves_reasoning_early(self, token: int) -> bool:
        """Whether the token would end the turn, or both end the reasoning and start the answer."""
        if self._vocab.ends_turn(token):
            return True
        trial, piece = copy.copy(self._reasoning), self._vocab.piece(token)
        parsed = trial.push(self._codes.get(piece) or piece.decode(errors="replace"))
        return not trial.reasoning and bool(deltas.answer(parsed).strip(" \n"))
