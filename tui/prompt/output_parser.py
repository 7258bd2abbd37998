"""From a reply's tokens to typed deltas: detokenizing, reasoning and stop strings."""

import codecs
import copy
import re
from collections.abc import Sequence
from dataclasses import replace

from tui.message import deltas
from tui.message.deltas import Delta, ReasoningDelta, ReasoningStart, TextDelta
from tui.prompt.builder import Prompt
from tui.prompt.reasoning_formats import CODE_OF_TAG, split_tags
from tui.prompt.reasoning_parser import ReasoningParser
from tui.prompt.stop_strings import AnswerFilter, StopMatcher
from tui.prompt.vocab import Vocab, encode_mid_text

_CODE_OF_PIECE = {tag.encode(): code for tag, code in CODE_OF_TAG.items()}
_FIRST_SPARE_CODE = 0xDC00


class OutputParser:
    """Parses each token once. Half a character, marker or stop string is held back.

    Stop strings are matched in the answer only. Two kinds are also matched in the raw stream,
    reasoning included: those that name a control token or a marker, and the template's own.
    """

    def __init__(self, vocab: Vocab, prompt: Prompt, stops: Sequence[str]) -> None:
        self._vocab = vocab
        self._prompt = prompt
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")
        self._codes = dict(_CODE_OF_PIECE)
        self._spare_codes: dict[int, None] = {}  # as a table for str.translate that deletes them
        self._raw_stops = StopMatcher([*self._stops_with_codes(stops), *prompt.stops])
        self._reasoning = ReasoningParser(prompt.formats, prompt.open_format, prompt.answering)
        self._answer = AnswerFilter(stops, prompt)
        self._reasoning_text = [prompt.reasoning]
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
            if name not in CODE_OF_TAG:
                spare = _FIRST_SPARE_CODE + len(self._spare_codes)
                self._codes[name.encode()], self._spare_codes[spare] = chr(spare), None
        named = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
        coded = (named.sub(lambda name: self._codes[name[0].encode()], stop) for stop in stops)
        return [stop for stop in coded if stop not in stops]

    @property
    def stopped(self) -> bool:
        """Whether a stop string has ended the reply."""
        return self._raw_stops.found or self._answer.stopped

    @property
    def in_reasoning(self) -> bool:
        return self._reasoning.reasoning

    def push(self, token: int) -> list[Delta]:
        self._reasoning_tokens += self.in_reasoning
        piece = self._vocab.piece(token)
        stream = self._codes.get(piece)
        if stream is None:
            stream = "" if self._vocab.is_control(token) else self._utf8.decode(piece)
        return self._emit(self._parse(self._raw_stops.push(stream)))

    def finish(self) -> list[Delta]:
        """Release what was held back. Half a character is dropped."""
        held = self._parse(self._raw_stops.flush()) + self._reasoning.finish()
        return self._emit(held) + self._answer.finish()

    def _parse(self, stream: str) -> list[Delta]:
        return self._reasoning.push(stream.translate(self._spare_codes))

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
        parsed, self._first_deltas = self._first_deltas + parsed, []
        return self._answer.push(parsed)

    def opening_tokens(self, first: int) -> list[int]:
        """The whole marker that a new reply starts with, if `first` is its first token."""
        prompt, vocab = self._prompt, self._vocab
        if not prompt.formats.known or prompt.answering or prompt.continues:
            return []
        own = prompt.formats.own[0]
        for marker in (own.opening, own.direct):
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
        if self._reasoning.in_marker or self._utf8.getstate()[0]:
            return []
        reasoning = "".join(self._reasoning_text)
        closing = self._prompt.formats.closing_text(self._reasoning.format, reasoning)
        return [
            token
            for piece in split_tags(closing)
            for token in self._special(piece) or encode_mid_text(self._vocab, piece)
        ]

    def _special(self, name: str) -> list[int]:
        return [self._vocab.specials[name]] if name in self._vocab.specials else []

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
