"""Values between tags, where a string has no quotes and the schema says what is a string."""

import json
import re
from dataclasses import dataclass
from typing import NamedTuple

from tui.prompt.schema_rewrite import Schema
from tui.prompt.tools import free_text
from tui.prompt.tools.free_text import ANY_TEXT
from tui.prompt.tools.literals import (
    JSON,
    PYTHON,
    Emit,
    Literals,
    json_text,
    keyword_rule,
)
from tui.prompt.tools.markup import (
    ANY_SPACE,
    SPACE_RULE,
    Atoms,
    Tag,
    Tags,
    any_of,
    as_regex,
    as_rule,
    quoted,
)
from tui.prompt.tools.parameters import type_of
from tui.prompt.tools.reader import Mismatch, Reader, Reading
from tui.prompt.tools.rules import Rules

_LONGEST_NULL = len("null")


class ValueEnd(NamedTuple):
    mark: Atoms
    followers: tuple[Atoms, ...]  # how the next key and the call's tail start


@dataclass(frozen=True)
class RawValues:
    padding: tuple[str, str] = ("", "")  # may stand around a string, and isn't part of it
    literals: Literals = JSON  # how a value of any other type is written
    # For a notation whose `$type` slot tells the kinds apart: a string's label, and the others.
    string_label: str = ""
    other_labels: tuple[str, ...] = ()

    def read(
        self, reader: Reader, tags: Tags, emit: Emit, cases: list[Schema], label: str, end: ValueEnd
    ) -> Reading[None]:
        """Read one value and the markup that ends it. `cases` are the parameter's."""
        types = {case["type"] for case in cases}
        if label:
            types = {"string"} if label == self.string_label else set()
        if "string" not in types:
            yield from PYTHON.read(reader, tags, emit)
            yield from reader.take(ANY_SPACE + as_regex(end.mark, {}))
            return
        before, after = map(re.escape, self.padding)
        terminator = free_text.terminator(end.mark, self._followers(end))
        _, padded = yield from reader.choose(before, "")
        if padded[0]:
            _, at_once = yield from reader.choose(terminator if before == after else "(?!)", "")
            if at_once[0]:
                emit('""')
                return
            must_be_padded = _in_letters(end.mark) and self._takes_any_text(cases)
            terminator = f"(?:{after}){'' if must_be_padded else '?'}{terminator}"
        held, is_closed = "", False
        while not is_closed and not _is_string(held, types):
            text, is_closed = yield from reader.take_some(terminator)
            held += text
        is_listed = any(held in case.get("enum", ()) for case in cases)
        if is_closed and not is_listed and (other := _as_other_type(held, types)):
            emit(other)
            return
        emit(f'"{json_text(held)}')
        while not is_closed:
            text, is_closed = yield from reader.take_some(terminator)
            emit(json_text(text))
        emit('"')

    def _followers(self, end: ValueEnd) -> tuple[Atoms, ...]:
        """With padding in letters, that tells the mark that ends a value from one within it."""
        return () if any(self.padding) and _in_letters(end.mark) else end.followers

    def _takes_any_text(self, cases: list[Schema]) -> bool:
        """Listed strings beside an array or an object do too, as those can hold a closing tag."""
        strings = [case for case in cases if case["type"] == "string"]
        nests = not self.string_label and any(case["type"] in ("array", "object") for case in cases)
        return any(nests or "enum" not in case for case in strings)

    def rules(
        self, rules: Rules, tags: Tags, schema: Schema, end: ValueEnd
    ) -> list[tuple[str, str]]:
        """For each way to write a value: its `$type` slot, and the value with what ends it."""
        cases = list(rules.parameters.cases(schema))
        strings = [case for case in cases if case["type"] == "string"]
        others = [case for case in cases if case["type"] != "string"]
        is_free = self._takes_any_text(cases)
        if is_free and not self.string_label:  # that covers any other value too
            if any(len(case) > 1 and case["type"] != "null" for case in others):
                rules.unenforced.append("a union of a string with another type")
            others = []
        for case in strings:
            rules.check_keywords(case, ())
        ways = []
        if strings:
            value = self._any_text(rules, end) if is_free else self._listed_text(strings, end.mark)
            ways.append((quoted(self.string_label), value))
        if others:
            value = any_of(self._other(rules, tags, case) for case in others)
            labels = any_of(map(quoted, self.other_labels))
            ways.append((labels, f"{SPACE_RULE} {value} {SPACE_RULE} {as_rule(end.mark, {})}"))
        return ways

    def _listed_text(self, strings: list[Schema], end: Atoms) -> str:
        before, after = map(quoted, self.padding)
        texts = any_of(quoted(text) for case in strings for text in case["enum"])
        padded = any_of([f"{before} {texts} {after}", texts]) if any(self.padding) else texts
        return f"{padded} {as_rule(end, {})}"

    def _any_text(self, rules: Rules, end: ValueEnd) -> str:
        """Any text, and then the markup that ends it.

        A value that opens with padding ends only after padding too. So XML can hold the closing
        tag, unless that starts a line.
        """
        if followers := self._followers(end):
            return free_text.rule(rules, end.mark, followers)
        text = free_text.as_terminal(end.mark)
        before, after = map(quoted, self.padding)
        bare = f"({ANY_TEXT} {text}) & ~({before} {ANY_TEXT})"
        inside = f"({ANY_TEXT} {after}){'?' if before == after else ''}"  # one line break may do
        return rules.lazy(rules.terminal(f"{before} {inside} {text} | {bare}"))

    def _other(self, rules: Rules, tags: Tags, case: Schema) -> str:
        if case["type"] in ("boolean", "null"):
            default = [None] if case["type"] == "null" else [True, False]
            return any_of(map(keyword_rule, case.get("enum", default)))
        return self.literals.rule(rules, tags, case)


def _in_letters(atoms: Atoms) -> bool:
    return not any(isinstance(atom, Tag) for atom in atoms)


def _is_string(start: str, types: set[str]) -> bool:
    """Whether a value that starts so can only be a string, and so can be streamed."""
    if types == {"string", "null"}:
        return len(start.strip()) > _LONGEST_NULL
    return types == {"string"}


def _as_other_type(text: str, types: set[str]) -> str | None:
    """The text as JSON, if it is a value of an allowed type other than a string."""
    reader, pieces = Reader(), list[str]()
    reader.text, reader.ended = f"{text} ", True
    try:
        next(PYTHON.read(reader, Tags("", {}), pieces.append), None)
        kind = type_of(json.loads("".join(pieces)))
    except (Mismatch, ValueError, RecursionError):
        return None
    is_allowed = kind in types or (kind == "integer" and "number" in types)
    is_whole = not reader.text[reader.position :].strip()
    return "".join(pieces) if is_allowed and is_whole and kind != "string" else None
