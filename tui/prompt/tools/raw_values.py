"""Values between tags, where a string has no quotes and the schema says what is a string."""

import json
import re
from dataclasses import dataclass

from tui.prompt.schema_rewrite import Schema
from tui.prompt.tools.literals import (
    ANY_TEXT,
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
    Literal,
    Space,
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


@dataclass(frozen=True)
class RawValues:
    padding: tuple[str, str] = ("", "")  # may stand around a string, and isn't part of it
    literals: Literals = JSON  # how a value of any other type is written
    # For a notation whose `$type` slot tells the kinds apart: a string's label, and the others.
    string_label: str = ""
    other_labels: tuple[str, ...] = ()

    def read(
        self, reader: Reader, tags: Tags, emit: Emit, cases: list[Schema], label: str, end: Atoms
    ) -> Reading[None]:
        """Read one value and the markup that ends it. `cases` are the parameter's."""
        types = {case["type"] for case in cases}
        if label:
            types = {"string"} if label == self.string_label else set()
        if "string" not in types:
            yield from PYTHON.read(reader, tags, emit)
            yield from reader.take(ANY_SPACE + as_regex(end, {}))
            return
        before, after = map(re.escape, self.padding)
        yield from reader.choose(before, "")
        terminator = f"(?:{after})?{as_regex(end, {})}"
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

    def rules(self, rules: Rules, tags: Tags, schema: Schema, end: Atoms) -> list[tuple[str, str]]:
        """For each way to write a value: its `$type` slot, and the value with what ends it."""
        cases = list(rules.parameters.cases(schema))
        strings = [case for case in cases if case["type"] == "string"]
        others = [case for case in cases if case["type"] != "string"]
        is_free = any("enum" not in case for case in strings)
        is_ambiguous = bool(strings) and not self.string_label
        if is_ambiguous and any(case["type"] in ("array", "object") for case in others):
            is_free = True
        if is_free and is_ambiguous:  # any text is allowed, and so is any other value
            if any(len(case) > 1 and case["type"] != "null" for case in others):
                rules.unenforced.append("a union of a string with another type")
            others = []
        for case in strings:
            rules.check_keywords(case, ())
        ways = []
        if strings:
            value = _any_text(rules, end) if is_free else self._listed_text(strings, end)
            ways.append((quoted(self.string_label), value))
        if others:
            value = any_of(self._other(rules, tags, case) for case in others)
            labels = any_of(map(quoted, self.other_labels))
            ways.append((labels, f"{SPACE_RULE} {value} {SPACE_RULE} {as_rule(end, {})}"))
        return ways

    def _listed_text(self, strings: list[Schema], end: Atoms) -> str:
        before, after = (f"{quoted(pad)}?" if pad else "" for pad in self.padding)
        texts = any_of(quoted(text) for case in strings for text in case["enum"])
        return f"{before} {texts} {after} {as_rule(end, {})}"

    def _other(self, rules: Rules, tags: Tags, case: Schema) -> str:
        if case["type"] in ("boolean", "null"):
            default = [None] if case["type"] == "null" else [True, False]
            return any_of(map(keyword_rule, case.get("enum", default)))
        return self.literals.rule(rules, tags, case)


def _any_text(rules: Rules, end: Atoms) -> str:
    """Any text, and then the markup that ends it."""
    first_tag = next((index for index, atom in enumerate(end) if isinstance(atom, Tag)), None)
    text = " ".join(
        quoted(atom.text) if isinstance(atom, Literal) else r"/[ \t\r\n]*/"
        for atom in end[:first_tag]
        if isinstance(atom, Literal | Space)
    )
    if first_tag is None:
        return rules.lazy(f"{ANY_TEXT} {text}")
    value = rules.terminal(f"{ANY_TEXT} {text}") if text else f"{rules.terminal('/(?s:.+)/')}?"
    return f"{value} {as_rule(end[first_tag:], {})}"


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
