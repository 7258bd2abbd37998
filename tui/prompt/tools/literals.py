"""Values that are written as literals: JSON, Python's, or Gemma 4's. They are read into JSON."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from tui.prompt.schema_rewrite import Schema
from tui.prompt.tools import free_text
from tui.prompt.tools.markup import (
    ANY_SPACE,
    SPACE_RULE,
    Literal,
    Space,
    Tag,
    Tags,
    any_of,
    as_regex,
    quoted,
)
from tui.prompt.tools.reader import Mismatch, Reader, Reading
from tui.prompt.tools.rules import Rules

Emit = Callable[[str], None]  # takes the next piece of JSON
BARE_KEY = r"""[^\x00-\x20<>"'=:,(){}\[\]]+"""
_FOLLOWERS = tuple((Space(""), Literal(sign)) for sign in ",:]}")  # of a string
_KEYWORDS = {"True": "true", "False": "false", "None": "null"}
_SCALAR = r"[-+.\w]++(?=[^-+.\w])"
_JSON_SCALAR = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_JSON_ESCAPE = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_COMMA, _COLON = f'{SPACE_RULE} "," {SPACE_RULE}', f'{SPACE_RULE} ":" {SPACE_RULE}'
_PYTHON_STRING = r"""/"([^"\\]|\\(?s:.))*"|'([^'\\]|\\(?s:.))*'/"""


def json_text(text: str) -> str:
    """Text as the inside of a JSON string."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def keyword_rule(value: bool | None) -> str:
    """Templates spell these as JSON or as Python does, and so do the models."""
    return any_of([quoted(json.dumps(value)), quoted(repr(value))])


@dataclass(frozen=True)
class Literals:
    """One dialect. With no options it is JSON."""

    single_quotes: bool = False  # a string may be in these too
    delimiter: str = ""  # in place of quotes. A string then has no escapes, and keys are bare.

    def read(self, reader: Reader, tags: Tags, emit: Emit) -> Reading[None]:
        """Read one value."""
        quotes = as_regex(tags.atoms(self.delimiter), {}) or (
            "[\"']" if self.single_quotes else '"'
        )
        starts = (quotes, r"\{", r"\[", _SCALAR)
        kind, match = yield from reader.choose(*(f"{ANY_SPACE}({start})" for start in starts))
        if kind == 0:
            yield from self._read_string(reader, match[1], emit)
        elif kind < 3:
            yield from self._read_items(reader, tags, emit, *("{}" if kind == 1 else "[]"))
        elif _JSON_SCALAR.fullmatch(scalar := _KEYWORDS.get(match[1], match[1])):
            emit(scalar)
        else:
            raise Mismatch

    def _read_items(
        self, reader: Reader, tags: Tags, emit: Emit, opening: str, closing: str
    ) -> Reading[None]:
        emit(opening)
        end = ANY_SPACE + re.escape(closing)
        more, _ = yield from reader.choose(end, "")
        while more:
            if opening == "{":
                yield from self._read_key(reader, tags, emit)
            yield from self.read(reader, tags, emit)
            more, _ = yield from reader.choose(end, f"{ANY_SPACE},")
            emit(", " if more else "")
        emit(closing)

    def _read_key(self, reader: Reader, tags: Tags, emit: Emit) -> Reading[None]:
        bare = f"{ANY_SPACE}(?![\ud800-\udfff])({BARE_KEY})(?={ANY_SPACE}:)"
        kind, match = yield from reader.choose(
            bare if self.delimiter else "(?!)", f"(?={ANY_SPACE}[\"'])", ""
        )
        if kind:
            yield from (PYTHON if kind == 1 else self).read(reader, tags, emit)
        else:
            emit(f'"{json_text(match[1])}"')
        yield from reader.take(f"{ANY_SPACE}:")
        emit(": ")

    def _read_string(self, reader: Reader, mark: str, emit: Emit) -> Reading[None]:
        emit('"')
        quote = re.escape(mark)
        is_closed = False
        while not is_closed:
            if self.delimiter:
                end = free_text.terminator((Literal(mark),), _FOLLOWERS)
                text, is_closed = yield from reader.take_some(end)
                emit(json_text(text))
                continue
            kind, match = yield from reader.choose(
                quote, f"[^\\\\{quote}]+", _JSON_ESCAPE, r"\\x([0-9a-fA-F]{2})", r"\\(?s:.)"
            )
            is_closed = kind == 0
            if kind == 3:
                emit(f"\\u00{match[1]}")
            elif kind:
                emit(match[0] if kind == 2 else "'" if match[0] == r"\'" else json_text(match[0]))
        emit('"')

    def rule(self, rules: Rules, tags: Tags, schema: Schema) -> str:
        """The expression for a value that fits the schema."""
        if self == JSON:
            return rules.json(schema)

        def cases() -> str:
            return any_of(self._case(rules, tags, case) for case in rules.parameters.cases(schema))

        return rules.recursive(f"{self} {json.dumps(schema)}", cases)

    def _case(self, rules: Rules, tags: Tags, case: Schema) -> str:
        kind = case["type"]
        if kind in ("number", "integer"):
            return rules.json(case)
        if kind in ("boolean", "null"):
            values = case.get("enum", [None] if kind == "null" else [True, False])
            return any_of(map(keyword_rule, values))
        if kind == "string":
            rules.check_keywords(case, ())
            return any_of(self._string(rules, tags, text) for text in case.get("enum", [None]))
        if "enum" in case:
            rules.unenforced.append(f"an enum of {kind}s")
        return (
            self._array(rules, tags, case) if kind == "array" else self._object(rules, tags, case)
        )

    def _string(self, rules: Rules, tags: Tags, text: str | None) -> str:
        """The expression for this string, or for any."""
        if not self.delimiter:
            if text is None:
                return rules.terminal(_PYTHON_STRING)
            inside = json_text(text)
            in_single_quotes = inside.replace('\\"', '"').replace("'", "\\'")
            return any_of([quoted(f'"{inside}"'), quoted(f"'{in_single_quotes}'")])
        (atom,) = tags.atoms(self.delimiter)
        mark = f"<[{atom.token}]>" if isinstance(atom, Tag) else quoted(self.delimiter)
        if text is not None:
            return f"{mark} {quoted(text)} {mark}"
        return f"{mark} {free_text.rule(rules, (atom,), _FOLLOWERS)}"

    def _array(self, rules: Rules, tags: Tags, case: Schema) -> str:
        rules.check_keywords(case, ("minItems", "maxItems"))
        items = case.get("items", {})
        if isinstance(items, list) or "prefixItems" in case:
            items = {"anyOf": case.get("prefixItems", items) or [{}]}
        least, most = case.get("minItems", 0), case.get("maxItems")
        if most == 0 or items is False:
            return f'"[" {SPACE_RULE} "]"'
        item = self.rule(rules, tags, {} if items is True else items)
        further = f"({_COMMA} {item}){{{max(least - 1, 0)},{most - 1 if most else ''}}}"
        some = f"({item} {'' if most == 1 else further}){'' if least else '?'}"
        return f'"[" {SPACE_RULE} {some} {SPACE_RULE} "]"'

    def _object(self, rules: Rules, tags: Tags, case: Schema) -> str:
        rules.check_keywords(case, ())
        members = rules.parameters.members(case)

        def member(key: str | None, schema: Schema) -> str:
            if self.delimiter and key is None:
                spelt = rules.other_key(BARE_KEY, members.properties)
                if not members.properties:  # in quotes, it could be a listed key again
                    in_quotes = (each._string(rules, tags, None) for each in (self, PYTHON))
                    spelt = any_of([spelt, *in_quotes])
            elif self.delimiter and key and re.fullmatch(BARE_KEY, key):
                spelt = quoted(key)
            else:
                spelt = self._string(rules, tags, key)
            return f"{spelt} {_COLON} {self.rule(rules, tags, schema)}"

        return f'"{{" {SPACE_RULE} {rules.members(members, member, _COMMA)} {SPACE_RULE} "}}"'


JSON = Literals()
PYTHON = Literals(single_quotes=True)
GEMMA = Literals(delimiter='<|"|>')
