"""A tool's parameters: its JSON schema, relaxed where it can't be enforced, and taken apart."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tui.base.errors import BadTool
from tui.prompt import schema as json_schemas
from tui.prompt import schema_rewrite
from tui.prompt.schema_rewrite import Relaxation, Schema, Unenforceable
from tui.prompt.tools.toolset import Tool

TYPES = ("string", "number", "boolean", "null", "array", "object")
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array"}
_TYPE_OF |= {dict: "object", type(None): "null"}
_IMPLIED_TYPES = {"properties": "object", "items": "array"}
_UNIONS = ("anyOf", "oneOf")


class Members(NamedTuple):
    """What an object may hold."""

    properties: dict[str, Schema]
    required: list[str]
    others: Schema | None  # the schema of any further key's value. None if there may be none.


def type_of(value: object) -> str:
    return _TYPE_OF[type(value)]


def _as_schema(schema: Any) -> Schema:
    return schema if isinstance(schema, dict) else {}


@dataclass(frozen=True)
class Parameters:
    schema: Schema = field(default_factory=lambda: {"type": "object"})
    definitions: Schema = field(default_factory=dict)  # what every `$ref` points to, by name
    relaxed: str | None = None  # why the schema is looser than the tool's own

    def standalone(self, schema: Schema) -> Schema:
        """A part of the schema, with the definitions if it needs them."""
        return {**schema, "$defs": self.definitions} if '"$ref"' in json.dumps(schema) else schema

    def cases(self, schema: Any, within: tuple[str, ...] = ()) -> Iterator[Schema]:
        """A schema as a union of schemas that have one type each, and no `$ref` or union."""
        if schema is False:
            return
        rest = dict(_as_schema(schema))
        if (name := rest.pop("$ref", "").rpartition("/")[2]) and name not in within:
            yield from self.cases(_merged(self.definitions[name], rest), (*within, name))
        elif name:
            return  # a union that holds itself adds no case
        elif union := next((key for key in _UNIONS if key in rest), None):
            for option in rest.pop(union):
                yield from self.cases(option is not False and _merged(option, rest), within)
        elif len(rest.get("allOf", ())) == 1:
            yield from self.cases(_merged(rest.pop("allOf")[0], rest), within)
        else:
            for part in rest.get("allOf", ()):  # which stays, as merging may lose a clashing rule
                rest = _merged(rest, next(self.cases(part, within), {}))
            yield from _by_type(rest)

    def members(self, case: Schema) -> Members:
        listed = case.get("properties", {})
        properties = {
            key: _as_schema(inner) for key, inner in listed.items() if any(self.cases(inner))
        }
        required = list(dict.fromkeys(case.get("required", ())))
        others = True if "patternProperties" in case else case.get("additionalProperties", True)
        for key in required:
            properties.setdefault(key, _as_schema(others))
        return Members(properties, required, None if others is False else _as_schema(others))

    def arguments(self) -> Members:
        """The top-level object's members. For a union of objects, those of all of them."""
        each = [self.members(case) for case in self.cases(self.schema) if case["type"] == "object"]
        if len(each) < 2:
            return each[0] if each else Members({}, [], {})
        properties = {
            key: {"anyOf": [one.properties[key] for one in each if key in one.properties]}
            for members in each
            for key in members.properties
        }
        required = [key for key in properties if all(key in one.required for one in each)]
        is_closed = all(one.others is None for one in each)
        return Members(properties, required, None if is_closed else {})


def _merged(inner: Any, outer: Schema) -> Schema:
    """Both schemas' keywords. Where they clash, apart from an object's members, `inner` wins."""
    merged = {**outer, **(inner := _as_schema(inner))}
    if "properties" in outer and "properties" in inner:
        merged["properties"] = outer["properties"] | inner["properties"]
    if "required" in outer and "required" in inner:
        merged["required"] = [*outer["required"], *inner["required"]]
    return merged


def _by_type(schema: Schema) -> Iterator[Schema]:
    implied = [kind for key, kind in _IMPLIED_TYPES.items() if key in schema]
    declared = schema.get("type") or implied or TYPES
    types = [declared] if isinstance(declared, str) else list(declared)
    if "const" not in schema and "enum" not in schema:
        yield from ({**schema, "type": kind} for kind in types)
        return
    values = [schema["const"]] if "const" in schema else schema["enum"]
    for kind in dict.fromkeys(map(type_of, values)):
        if kind in types or (kind == "integer" and "number" in types):
            yield {"type": kind, "enum": [value for value in values if type_of(value) == kind]}


def parameters_of(tool: Tool, cancelled: threading.Event | None = None) -> Parameters:
    """The strictest form of the tool's schema that llguidance takes."""
    source: Schema = {**tool.parameters, "type": "object"}
    lists_none = source.get("properties") == {} or not tool.parameters
    if lists_none and not source.keys() & {"patternProperties", "$ref", "allOf", *_UNIONS}:
        source.setdefault("additionalProperties", False)
    reason = None
    for relaxation in Relaxation:
        try:
            rewritten = schema_rewrite.rewrite(source, relaxation)
            schema, definitions = schema_rewrite.with_flat_references(rewritten.schema)
            found = Parameters(schema, definitions, reason or rewritten.relaxed)
            json_schemas.check(found.standalone(schema), cancelled)
            break
        except Unenforceable as error:
            reason = reason or error.reason
    else:
        found = Parameters(relaxed=reason)
    if found.relaxed and tool.strict:
        raise not_strict(tool, found.relaxed)
    return found


def not_strict(tool: Tool, reason: str) -> BadTool:
    return BadTool(
        f"The schema of the strict tool {tool.name} can't be enforced in full: {reason}. "
        "Without `strict` it is relaxed."
    )
