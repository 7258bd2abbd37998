"""Tokenizing a prompt so that only the chat template's markers become special tokens.

A message's text gets a guard character inside each marker that it spells. The guard is taken out
again after the markers have been found.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tui.base.text import wellformed
from tui.prompt.reasoning_formats import TAGS
from tui.prompt.vocab import Vocab

# Unicode reserves these code points for a program's internal use.
_NONCHARACTERS = [chr(code) for code in range(0xFDD0, 0xFDF0)]
_LOOKS_STRUCTURAL = re.compile(r"<[|｜].*>|<.*[|｜]>|<(start|end)_of_turn>|\[/?INST\]")
_LOOKS_LIKE_A_TAG = re.compile(r"[<\[\]｜].+", re.DOTALL)
_WHITE_SPACE = " \t\n\r\f\v"


def _any_of(names: Iterable[str]) -> str:
    ordered = sorted(names, key=len, reverse=True)
    starts = "".join({re.escape(name[0]) for name in ordered})
    return f"(?=[{starts}])(?:{'|'.join(map(re.escape, ordered))})" if ordered else "(?!)"


def _first_character_of(names: Iterable[str]) -> re.Pattern[str]:
    return re.compile(f"(?={_any_of(names)})(.)", re.DOTALL)


@dataclass(frozen=True)
class Escaper:
    guard: str
    in_messages: re.Pattern[str]
    in_data: re.Pattern[str]

    def __call__(self, text: str) -> str:
        return self.in_messages.sub(rf"\1{self.guard}", text)

    def data(self, value: Any) -> Any:
        """For tools, their arguments and their results, which can't spell a tool's tags either."""
        if isinstance(value, str):
            return self.in_data.sub(rf"\1{self.guard}", wellformed(value))
        if isinstance(value, Mapping):
            return {self.data(key): self.data(item) for key, item in value.items()}
        return [self.data(item) for item in value] if isinstance(value, list) else value

    def restore(self, rendered: str) -> str:
        """Some templates write data as Python does, which spells the guard as an escape."""
        return rendered.replace(_as_escape(self.guard), self.guard)


def _as_escape(character: str) -> str:
    return f"\\u{ord(character):04x}"


class Markers:
    def __init__(self, vocab: Vocab, template_text: str) -> None:
        self._vocab = vocab
        self._tokens = {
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
        # Such as <tool_call>. A user may type these on purpose, and they then count.
        tags = {
            name
            for name in vocab.specials
            if _LOOKS_LIKE_A_TAG.fullmatch(name) and (name in template_text or "tool" in name)
        }
        self._split = re.compile(f"({_any_of(self._tokens)})").split
        self._in_messages = _first_character_of(self._tokens)
        self._in_data = _first_character_of(tags | self._tokens.keys())
        self.controls = {name for name, token in self._tokens.items() if vocab.is_control(token)}
        # llama.cpp's tokenizer matches these even in plain text, unless the text is split inside
        # them.
        self._always_matched = (tags | self._tokens.keys()) - self.controls

    def escaper(self, text: str) -> Escaper:
        """`text` is all that will be escaped, so that the guard can be chosen from outside it."""
        unused = (c for c in _NONCHARACTERS if c not in text and _as_escape(c) not in text)
        return Escaper(next(unused, _NONCHARACTERS[0]), self._in_messages, self._in_data)

    def tokenize(self, text: str, guard: str = "") -> list[int]:
        vocab, pieces = self._vocab, self._split(text)  # text, marker, text, ...
        tokens: list[int] = []
        for index, piece in enumerate(pieces):
            if index % 2:
                tokens.append(self._tokens[piece])
                continue
            if index > 0 and vocab.strips(self._tokens[pieces[index - 1]])[1]:
                piece = piece.lstrip(_WHITE_SPACE)
            if index + 1 < len(pieces) and vocab.strips(self._tokens[pieces[index + 1]])[0]:
                piece = piece.rstrip(_WHITE_SPACE)
            plain = piece.replace(guard, "")
            must_split = plain != piece and any(name in plain for name in self._always_matched)
            for segment in piece.split(guard) if must_split else [plain]:
                tokens += vocab.encode(segment)
        return tokens

    def with_bos(self, tokens: list[int]) -> list[int]:
        """With exactly one BOS token, if the model wants one."""
        bos = self._vocab.bos
        if not self._vocab.wants_bos or bos is None:
            return tokens
        first = next((index for index, token in enumerate(tokens) if token != bos), len(tokens))
        return [bos, *tokens[first:]]
