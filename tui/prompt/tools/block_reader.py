"""Reading one block of calls, as it is being written."""

import json
import re
from collections.abc import Iterable, Mapping

from tui.message.deltas import Delta, ToolCallDelta, ToolCallEnd, ToolCallStart
from tui.prompt.reasoning_formats import TAG_OF_CODE
from tui.prompt.tools import call_ids
from tui.prompt.tools.literals import JSON, Literals, json_text
from tui.prompt.tools.markup import ANY_SPACE, as_regex
from tui.prompt.tools.notation import ID_PATTERN, INDEX_PATTERN, Syntax
from tui.prompt.tools.parameters import Parameters
from tui.prompt.tools.reader import Match, Reader, Reading

START = "\udbff"  # a code that the parser puts in the stream wherever `$start` may match
_FIRST, _SECOND = 0, 1  # of the patterns that `Reader.choose` is given
_JSON_KEY = r'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'


def _longest_first(texts: Iterable[str]) -> list[str]:
    return [re.escape(text) for text in sorted(texts, key=len, reverse=True)]


class CallPatterns:
    """A notation's regular expressions, for these tools."""

    def __init__(self, syntax: Syntax, tools: Mapping[str, Parameters]) -> None:
        self.syntax, self.tools = syntax, tools
        # Where no grammar holds a call, a value may have special tokens in it.
        names = TAG_OF_CODE | {code: tag.name for code, tag in syntax.tags.by_code.items()}
        self.tag_names = {ord(code): json_text(name) for code, name in names.items()}
        self._slots = {
            "name": rf"(?P<name>{'|'.join(_longest_first(tools))})(?=[^\w./@:-]|:\d)",
            "id": f"(?P<id>{ID_PATTERN})",
            "index": INDEX_PATTERN,
            "type": r"(?P<type>\w+)",
            "start": "(?(start)|(?!))",
        }
        opening, head, self.tail, self.closing, before_first, message_end = (
            as_regex(atoms, self._slots)
            for atoms in (
                *(syntax.opening, syntax.head, syntax.tail),
                *(syntax.closing, syntax.before_first, syntax.message_end),
            )
        )
        message_end = message_end or "(?!)"
        start = f"(?P<start>(?:{START}{ANY_SPACE})++(?:{message_end})?|{message_end})?"
        before = rf"(?<![ \t\r\n]){ANY_SPACE}{start}"
        if syntax.notation.optional_opening:
            self.opening = f"{before}(?:{opening}|{head})"
            self.first_call = f"{before}(?:{opening})?{head}"
        else:
            self.opening = before + opening
            self.first_call = before + opening + before_first + head
        self.next_call = as_regex(syntax.separator or (), {}) + head

    def key(self, listed: Iterable[str], is_first: bool) -> str:
        syntax = self.syntax
        other = f"(?![\ud800-\udfff]){syntax.key_pattern}?"
        keys = _JSON_KEY if syntax.values == JSON else "|".join([*_longest_first(listed), other])
        atoms = syntax.key if is_first else syntax.member_separator + syntax.key
        return as_regex(atoms, {**self._slots, "key": f"(?P<key>{keys})"})


class BlockReader:
    """The arguments become JSON, whatever the notation.

    Their closing brace comes only with the call's end, so a call that is cut off never parses.
    """

    def __init__(self, patterns: CallPatterns) -> None:
        self.length: int | None = None  # of the block, once it has ended
        self.deltas: list[Delta] = []  # the caller takes them out
        self._patterns = patterns
        self._reader = Reader()
        self._reading = self._read_block()

    def read(self, stream: str, ended: bool) -> None:
        """`stream` is all that has come since the block's start. Raises `Mismatch`."""
        self._reader.text, self._reader.ended = stream, ended
        next(self._reading, None)

    def _emit(self, piece: str) -> None:
        piece = piece.translate(self._patterns.tag_names)
        if self.deltas and isinstance(last := self.deltas[-1], ToolCallDelta):
            self.deltas[-1] = ToolCallDelta(last.text + piece)
        elif piece:
            self.deltas.append(ToolCallDelta(piece))

    def _read_block(self) -> Reading[None]:
        patterns, reader = self._patterns, self._reader
        next_call = "(?!)" if patterns.syntax.separator is None else patterns.next_call
        head = yield from reader.take(patterns.first_call)
        while True:
            yield from self._read_call(head)
            found, head = yield from reader.choose(next_call, patterns.closing)
            if found == _SECOND:
                break
        self.length = reader.position

    def _read_call(self, head: Match) -> Reading[None]:
        patterns, reader = self._patterns, self._reader
        syntax, parameters = patterns.syntax, patterns.tools[head["name"]]
        members = parameters.arguments()
        self.deltas.append(ToolCallStart(call_ids.new(head.groupdict().get("id")), head["name"]))
        self._emit("{")
        is_first = True
        while True:
            key_pattern = patterns.key(members.properties, is_first)
            found, match = yield from reader.choose(patterns.tail, key_pattern)
            if found == _FIRST:
                break
            key = json.loads(f'"{match["key"]}"') if syntax.values == JSON else match["key"]
            self._emit(f'{"" if is_first else ", "}"{json_text(key)}": ')
            is_first = False
            if isinstance(syntax.values, Literals):
                yield from syntax.values.read(reader, syntax.tags, self._emit)
            else:
                cases = list(parameters.cases(members.properties.get(key, members.others or {})))
                label = match.groupdict().get("type") or ""
                yield from syntax.values.read(
                    reader, syntax.tags, self._emit, cases, label, syntax.raw_value_end
                )
        self._emit("}")
        self.deltas.append(ToolCallEnd())
