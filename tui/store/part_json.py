"""Message parts as stored JSON. A kind of part that this release doesn't know stays intact."""

import json
from typing import Any, get_args

import msgspec

from tui.message.parts import Part, Parts, Text, UnknownPart, unknown

_KINDS = {kind.__struct_config__.tag for kind in get_args(Part)}
DECODE_ERRORS = (msgspec.MsgspecError, ValueError, RecursionError)


def encode(parts: Parts) -> str:
    items = [msgspec.Raw(p.source) if isinstance(p, UnknownPart) else p for p in parts]
    return msgspec.json.encode(items).decode()


def decode(stored: str | None, content: str) -> Parts:
    """`content` is the message as one string, which stands in for parts that are damaged."""
    try:
        items = json.loads(stored or "null")
        parts = tuple(map(_decode_part, items))
    except (TypeError, KeyError, *DECODE_ERRORS):
        return (Text(content),)
    damaged = not parts or any(part.kind in _KINDS for part in unknown(parts))
    text_is_lost = content and not any(part.text for part in parts)
    return (Text(content), *parts) if damaged and text_is_lost else parts


def _decode_part(item: Any) -> Part:
    """A known kind in a shape that this release can't read is kept like an unknown kind."""
    try:
        part: Part = msgspec.convert(item, Part)
    except msgspec.ValidationError:
        if not isinstance(item["type"], str):
            raise
        return UnknownPart(json.dumps(item))
    return part


def convert(document: Any, shape: Any) -> Any:
    """Convert parsed JSON that has parts somewhere inside. It raises one of `DECODE_ERRORS`."""
    return msgspec.convert(_decode_parts(document), shape)


def _decode_parts(value: Any) -> Any:
    """Decode each object that has a type as a part, so that one that is unknown is no error."""
    if isinstance(value, list):
        return [_decode_parts(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("type"), str):
        return _decode_part(value)
    return {key: _decode_parts(item) for key, item in value.items()}
