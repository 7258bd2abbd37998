"""Rewriting a JSON schema, as libraries emit it, into one that llguidance enforces.

A rewritten schema may allow less than the original. It allows more only where `relaxed` says so.
"""

import json
import re
import urllib.parse
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

from tui.base.errors import BadSchema

Schema = dict[str, Any]

MAX_OPTIONAL_PROPERTIES = 500  # beyond that, llguidance's parser gives up in mid-reply
_MAX_SAFE_INTEGER = 1 << 53  # llguidance holds numbers as doubles
_MAX_REASON_LENGTH = 300
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_DEFINITIONS = ("$defs", "definitions")
_NAMED_SCHEMAS = ("properties", "patternProperties", *_DEFINITIONS)
_VALUES = ("const", "enum")
_COMPOSITIONS = ("allOf", "anyOf", "oneOf", "$ref")
# x-guidance holds llguidance's options, which could loosen the rest of the schema.
_DROPPED = ("x-guidance", "default", "examples", "description", "title", "$comment")
_UNSUPPORTED = (
    *("not", "if", "then", "else", "contains", "minContains", "maxContains", "propertyNames"),
    *("dependencies", "dependentRequired", "dependentSchemas", "minProperties"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_STRUCTURAL = (
    *("type", "properties", "required", "items", "additionalProperties"),
    *(*_DEFINITIONS, *_COMPOSITIONS, *_VALUES),
)
_LOOK_AROUND = re.compile(r"\(\?<?[=!]")
_ENFORCED_FORMATS = (
    *("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"),
)
_BYTE = "(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_UUID = "^[0-9a-f]{8}-[0-9a-f]{4}-%s[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"
_BASE64 = "^([A-Za-z0-9%s]{4})*([A-Za-z0-9%s]{2}==|[A-Za-z0-9%s]{3}=)?$"
# Formats that llguidance lacks, each as a schema that allows only valid values.
_FORMATS: dict[str, Schema] = {
    **{f"uuid{version}": {"pattern": _UUID % version} for version in range(1, 9)},
    **{name: {"format": "email"} for name in ("idn-email", "name-email")},
    **{name: {"format": "uri"} for name in ("iri", "url", "multi-host-uri")},
    "idn-hostname": {"format": "hostname"},
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
    "ipv4interface": {"pattern": rf"^({_BYTE}\.){{3}}{_BYTE}/(3[0-2]|[12]?[0-9])$"},
    "emoji": {"pattern": r"^\p{Extended_Pictographic}+$"},
    "base64": {"pattern": _BASE64 % (("+/",) * 3)},
    "base64url": {"pattern": _BASE64 % (("_-",) * 3)},
}
_ERROR_WORDING = {
    "coerce_one_of": "the cases of a oneOf may overlap. Use anyOf",
    "NoExtensionBias": "nothing fits it",
    "short lexemes": "it is too complex, or refers to itself without end",
}


class Relaxation(IntEnum):
    NONE = 0
    UNSUPPORTED = 1  # leave out the keywords that llguidance lacks
    STRUCTURE = 2  # keep only types, properties and enums


class Rewritten(NamedTuple):
    schema: Schema
    relaxed: str | None


class Unenforceable(BadSchema):
    def __init__(self, reason: str) -> None:
        reason = next((plain for sign, plain in _ERROR_WORDING.items() if sign in reason), reason)
        words = re.sub(
            r"(?s)\n +\d+ \|.*|<non-verbose/>", "", reason
        ).split()  # without Lark's source
        self.reason = " ".join(words)[:_MAX_REASON_LENGTH].rstrip(".")
        super().__init__(f"The JSON schema can't be enforced: {self.reason}.")


def rewrite(schema: Schema, relaxation: Relaxation = Relaxation.NONE) -> Rewritten:
    try:
        rewriter = _Rewriter(schema, relaxation)
        return Rewritten(rewriter.schema(schema), rewriter.relaxed)
    except (TypeError, AttributeError, KeyError):
        raise Unenforceable("a keyword has a value of the wrong type") from None
    except RecursionError:
        raise Unenforceable("it is too deep") from None


def _subschemas(schema: Any) -> Iterator[Schema]:
    """The schema and every object within it, apart from constants."""
    if isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key in _NAMED_SCHEMAS and isinstance(value, dict):
                value = list(value.values())
            if key not in _VALUES:
                yield from _subschemas(value)
    elif isinstance(schema, list):
        for item in schema:
            yield from _subschemas(item)


def _partial_schemas(schema: Schema) -> Iterator[Schema]:
    """The schemas that describe only some of an object's properties, as others apply to it too."""
    ways = [key for key in ("properties", *_COMPOSITIONS) if key in schema]
    if len(ways) > 1 or len(schema.get("allOf", ())) > 1:
        yield from _alternatives(schema)


def _alternatives(schema: Any) -> Iterator[Schema]:
    if isinstance(schema, dict):
        yield schema
        for key in _COMPOSITIONS[:3]:
            for option in schema.get(key, ()):
                yield from _alternatives(option)


class _Rewriter:
    def __init__(self, root: Schema, relaxation: Relaxation) -> None:
        self.relaxed: str | None = None
        self._root = root
        self._relaxation = relaxation
        self._partial: set[int] = set()
        pending = [part for schema in _subschemas(root) for part in _partial_schemas(schema)]
        while pending:
            if id(part := pending.pop()) not in self._partial:
                self._partial.add(id(part))
                pending += _alternatives(_resolve(root, part.get("$ref")))

    def schema(self, schema: Any) -> Any:
        if isinstance(schema, list):
            return [self.schema(item) for item in schema]
        if not isinstance(schema, dict):
            return schema
        kept = {key: value for key, value in schema.items() if key not in _DROPPED}
        if isinstance(names := kept.get("propertyNames"), dict) and "$ref" in names:
            kept["propertyNames"] = _resolve(self._root, names["$ref"]) or names
        if id(schema) not in self._partial:
            _close(kept)
        for simplify in (_tagged_union, _property_names, _string_format, self._unique_items):
            simplify(kept)
        self._relax(kept)
        _check_size(kept)
        return {key: self._value(key, value) for key, value in kept.items()}

    def _value(self, key: str, value: Any) -> Any:
        if key in _VALUES:
            return json.loads(json.dumps(value), parse_int=_checked_integer)
        if key in _BOUNDS and isinstance(value, int) and abs(value) > _MAX_SAFE_INTEGER:
            if (value > 0) != key.endswith("aximum"):
                _checked_integer(str(value))
            return _MAX_SAFE_INTEGER if value > 0 else -_MAX_SAFE_INTEGER  # which is stricter
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            return {name: self.schema(inner) for name, inner in value.items()}
        if key == "anyOf" and not self._relaxation:  # as in a decimal: a number, or such a string
            value = [case for case in value if not _has_look_around(case)] or value
        return self.schema(value)

    def _unique_items(self, schema: Schema) -> None:
        if schema.pop("uniqueItems", False):
            self.relaxed = "a grammar can't keep an array's items unique"

    def _relax(self, schema: Schema) -> None:
        if not self._relaxation:
            return
        if "oneOf" in schema and "anyOf" not in schema:
            schema["anyOf"] = schema.pop("oneOf")
        if _has_look_around(schema):
            del schema["pattern"]
        if not str(schema.get("$ref", "#")).startswith("#"):
            del schema["$ref"]
        if self._relaxation is Relaxation.STRUCTURE and "patternProperties" in schema:
            schema.pop("additionalProperties", None)
        for key in list(schema):
            only_structure = self._relaxation is Relaxation.STRUCTURE
            if key in _UNSUPPORTED or (only_structure and key not in _STRUCTURAL):
                del schema[key]


def _close(schema: Schema) -> None:
    """An object that lists properties gets no others, unless it asks for them.

    A small model would invent keys until the token limit.
    """
    listed = schema.get("properties") or {}
    lists_all = all(key in listed for key in _list(schema.get("required")))
    if (listed or schema.get("patternProperties")) and lists_all and "propertyNames" not in schema:
        schema.setdefault("additionalProperties", False)


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _tagged_union(schema: Schema) -> None:
    """With its tag required, the cases of a discriminated union can't overlap."""
    discriminator = schema.pop("discriminator", None)
    if isinstance(discriminator, dict) and "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
        schema["required"] = [*schema.get("required", ()), discriminator["propertyName"]]


def _property_names(schema: Schema) -> None:
    """A map's rule for its keys becomes listed properties, or a pattern of them."""
    names = schema.get("propertyNames")
    if names is None or schema.get("patternProperties"):
        return
    rules = {k: v for k, v in ({} if names is True else names).items() if k not in _DROPPED}
    if rules.get("type") == "string":
        del rules["type"]
    _string_format(rules)
    values = schema.get("additionalProperties", True)
    if rules.get("format") == "uuid":
        rules = {"pattern": _UUID % "[1-8]"}
    if rules and rules.keys() <= {"minLength", "maxLength"}:
        rules = {"pattern": f"^.{{{rules.get('minLength', 0)},{rules.get('maxLength', '')}}}$"}
    if rules and schema.get("properties"):
        return
    if rules.keys() & set(_VALUES):
        keys = rules.get("enum") or [rules["const"]]
        schema |= {"properties": dict.fromkeys(keys, values), "additionalProperties": False}
    elif rules.keys() == {"pattern"}:
        schema |= {"patternProperties": {rules["pattern"]: values}, "additionalProperties": False}
    elif rules:
        return
    del schema["propertyNames"]


def _has_look_around(schema: Any) -> bool:
    pattern = schema.get("pattern") if isinstance(schema, dict) else None
    is_covered = isinstance(schema, dict) and schema.get("format") in _ENFORCED_FORMATS
    return isinstance(pattern, str) and not is_covered and bool(_LOOK_AROUND.search(pattern))


def _string_format(schema: Schema) -> None:
    """An unknown format, such as a path's, is only a hint, as the standard says."""
    if not isinstance(name := schema.get("format"), str):
        return
    is_known = name in _ENFORCED_FORMATS or name in _FORMATS
    if is_known and _LOOK_AROUND.search(schema.get("pattern", "")):  # zod spells the format out
        del schema["pattern"]
    if name not in _ENFORCED_FORMATS:
        del schema["format"]
        if "pattern" not in schema:
            schema |= {k: v for k, v in _FORMATS.get(name, {}).items() if k not in schema}
    if name in ("date-time", "time"):  # most libraries refuse a leap second
        schema.setdefault("pattern", "^[^:]*:[0-9]{2}:[0-5]")


def _check_size(schema: Schema) -> None:
    if schema.get("minProperties", 0) not in (0, 1):
        raise Unenforceable("a repeated key would count towards minProperties above 1")
    optional = len(schema.get("properties", {}).keys() - set(_list(schema.get("required"))))
    if optional > MAX_OPTIONAL_PROPERTIES:
        raise Unenforceable(
            f"an object has {optional} optional properties, "
            f"and the limit is {MAX_OPTIONAL_PROPERTIES}"
        )


def _checked_integer(digits: str) -> int:
    if abs(int(digits)) > _MAX_SAFE_INTEGER:
        raise Unenforceable(f"{digits[:40]} is beyond 2^53, and would be rounded. Use a string")
    return int(digits)


def _resolve(root: Schema, reference: object) -> Any:
    """What a `$ref` within the schema points to, or None."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    target: Any = root
    try:
        for step in urllib.parse.unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return target


def with_flat_references(schema: Schema) -> tuple[Schema, Schema]:
    """The schema and its definitions, with each `$ref` naming one of those.

    Any part of the schema can then be compiled alone, together with the definitions.
    """
    schema = json.loads(json.dumps(schema))
    names: dict[str, str] = {}
    definitions = {}
    for part in [part for part in _subschemas(schema) if "$ref" in part]:
        if (target := _resolve(schema, part["$ref"])) is None:
            raise Unenforceable(f"{str(part['$ref'])[:80]} is not within the schema")
        name = names.setdefault(part["$ref"], f"d{len(names)}")
        definitions[name], part["$ref"] = target, f"#/$defs/{name}"
    for key in (*_DEFINITIONS, "$id", "$schema"):
        schema.pop(key, None)
    return schema, definitions
