"""Message parts as stored JSON. A kind of part that this release doesn't know stays intact."""

import json
from typing import Any, get_args

import msgspec

from tui.message.parts import Part, Parts, Text, UnknownPart

_KINDS = {kind.__struct_config__.tag for kind in get_args(Part)}
DECODE_ERRORS = (msgspec.MsgspecError, ValueError, RecursionError)


def encode(parts: Parts) -> str:
    items = [msgspec.Raw(p.source) if isinstance(p, UnknownPart) else p for p in parts]
    return msgspec.json.encode(items).decode()


def decode(stored: str | None, content: str) -> Parts:
    """`content` is the message as one string, which stands in for parts that are damaged."""
    if stored is None:
        return (Text(content),)
    try:
        items = _wrap_unknown(json.loads(stored))
    except DECODE_ERRORS:
        return (Text(content),)
    try:
        return msgspec.convert(items, Parts)
    except DECODE_ERRORS:
        intact = items if isinstance(items, list) else []
        return (Text(content), *(item for item in intact if isinstance(item, UnknownPart)))


def decode_document(data: bytes, shape: Any) -> Any:
    """Decode JSON that has parts somewhere inside. It raises one of `DECODE_ERRORS`."""
    return msgspec.convert(_wrap_unknown(json.loads(data)), shape)


def _wrap_unknown(value: Any) -> Any:
    """Put an `UnknownPart` in place of each object whose type isn't a known kind of part."""
    if isinstance(value, list):
        return [_wrap_unknown(item) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("type"), str) and value["type"] not in _KINDS:
        return UnknownPart(json.dumps(value))
    return {key: _wrap_unknown(item) for key, item in value.items()}
