"""What a message is made of."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from msgspec import Struct

# In a message's text, reasoning stands between these, whatever the model itself wrote.
OPEN, CLOSE = "<think>", "</think>"


class Notation(Struct, frozen=True):
    """The markers that the model wrote around its reasoning. None where that isn't known."""

    opening: str | None = None
    closing: str | None = None
    spelt: int = 0  # how often the reasoning holds the letters of CLOSE without ending there


class Text(Struct, frozen=True, tag="text"):
    text: str


class Paste(Struct, frozen=True, tag="paste"):
    """Pasted text that is too long to show in the box, or that a terminal would obey."""

    text: str


class Attachment(Struct, frozen=True, tag="file"):
    name: str
    text: str


class Reasoning(Struct, frozen=True, tag="reasoning"):
    text: str
    closed: bool
    notation: Notation = Notation()


Part = Text | Paste | Attachment | Reasoning
Parts = tuple[Part, ...]


def _spelt(part: Part) -> str:
    match part:
        case Attachment(name, text):
            longest = max((len(run) for run in re.findall("`+", text)), default=0)
            fence = "`" * max(3, longest + 1)
            return f"{name}:\n{fence}{PurePath(name).suffix[1:]}\n{text.rstrip()}\n{fence}\n"
        case Reasoning(text, closed):
            return f"{OPEN}{text}{CLOSE}" if closed else f"{OPEN}{text}"
    return part.text


def content(parts: Iterable[Part]) -> str:
    """The parts as one text, as it is exported and searched."""
    return "".join(map(_spelt, parts))


def of_reply(text: str, notation: Notation | None = None) -> Parts:
    """The inverse of `content`, for what a model wrote."""
    space, opened, rest = text.partition(OPEN)
    if not opened or space.strip():
        return (Text(text),)
    notation = notation or Notation()
    pieces = rest.split(CLOSE, notation.spelt + 1)
    closed = len(pieces) > notation.spelt + 1
    after = pieces.pop() if closed else ""
    parts = (Text(space), Reasoning(CLOSE.join(pieces), closed, notation), Text(after))
    return tuple(part for part in parts if part != Text(""))


def reasoning(parts: Parts) -> Reasoning | None:
    return next((part for part in parts if isinstance(part, Reasoning)), None)


def answer(parts: Parts) -> str:
    """A reply without its reasoning."""
    if thought := reasoning(parts):
        return content(parts[parts.index(thought) + 1 :]).lstrip("\n")
    return content(parts)


def joined(*messages: Parts) -> Parts:
    """Several messages as one, a line apart."""
    parts: list[Part] = []
    for message in filter(None, messages):
        if parts:
            parts.append(Text("\n"))
        parts += message
    return tuple(parts)
