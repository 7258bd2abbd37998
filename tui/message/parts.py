"""The typed parts that a message is made of."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from msgspec import Struct

# Where a reply must be one string, as in an export, its reasoning stands between these tags,
# whatever markers the model wrote.
THINK_START, THINK_END = "<think>", "</think>"
CALL_END = ")\n"
UNNAMED_IMAGE = "The image"  # the name of one that came from no file


class Notation(Struct, frozen=True):
    """The markers that the model wrote around its reasoning. None for one that it didn't write."""

    opening: str | None = None
    closing: str | None = None


class Text(Struct, frozen=True, tag="text"):
    text: str


class Mention(Struct, frozen=True, tag="mention"):
    """An @path that the user typed, with its @. Only a message that isn't sent yet has one."""

    text: str


class Paste(Struct, frozen=True, tag="paste"):
    """Pasted text that is too long to show in the input box, or holds terminal control codes."""

    text: str


class Attachment(Struct, frozen=True, tag="file"):
    name: str
    text: str


class Image(Struct, frozen=True, tag="image"):
    """`message/images.py` makes one."""

    name: str
    data: bytes  # the file
    digest: str  # its SHA-256
    width: int  # of the pixels that a model gets
    height: int
    thumbnail: tuple[bytes, ...]  # rows of RGB

    @property
    def text(self) -> str:
        return f"[image: {self.name}]"

    def __repr__(self) -> str:
        return f"Image({self.name!r}, {self.digest!r})"


class Reasoning(Struct, frozen=True, tag="reasoning"):
    text: str
    closed: bool
    notation: Notation = Notation()


class ToolCall(Struct, frozen=True, tag="tool_call"):
    id: str
    name: str
    arguments: str  # as JSON
    closed: bool = True  # False while it is being written, and if it was cut off

    @property
    def text(self) -> str:
        return f"{self.name}({self.arguments}{CALL_END if self.closed else ''}"


class ToolResult(Struct, frozen=True, tag="tool_result"):
    """It stands in a turn whose role is "tool". Images and texts after it there belong to it."""

    call_id: str
    text: str
    name: str = ""  # of the tool
    failed: bool = False  # the call didn't run, or ended in an error


class UnknownPart(Struct, frozen=True, tag="unknown"):
    """A part that a newer release stored. It keeps its place and is stored again unchanged."""

    source: str  # the part's JSON

    @property
    def kind(self) -> str:
        return str(json.loads(self.source)["type"])

    @property
    def text(self) -> str:
        return ""


Part = Text | Mention | Paste | Attachment | Image | Reasoning | ToolCall | ToolResult | UnknownPart
Parts = tuple[Part, ...]


class Turn(NamedTuple):
    """A message as the model gets it."""

    role: str
    parts: Parts

    @classmethod
    def of(cls, role: str, text: str) -> "Turn":
        """From a plain string, such as an API client sends."""
        return cls(role, parse_think_tags(text) if role == "assistant" else (Text(text),))

    @property
    def content(self) -> str:
        return content(self.parts)


def _as_text(part: Part) -> str:
    match part:
        case Attachment(name, text):
            longest = max((len(run) for run in re.findall("`+", text)), default=0)
            fence = "`" * max(3, longest + 1)
            language = PurePath(name).suffix[1:].partition(":")[0]  # lines may follow the name
            return f"{name}:\n{fence}{language}\n{text.rstrip()}\n{fence}\n"
        case Reasoning(text, closed):
            return f"{THINK_START}{text}{THINK_END if closed else ''}"
    return part.text


def content(parts: Iterable[Part]) -> str:
    """The parts as one string, for exporting and searching. It is never parsed back."""
    return "".join(map(_as_text, parts))


def parse_think_tags(text: str) -> Parts:
    """The parts of a reply that arrives as one string: from a client, or a version 1 chat."""
    space, opened, rest = text.partition(THINK_START)
    if not opened or space.strip():
        return (Text(text),)
    reasoned, closed, after = rest.partition(THINK_END)
    parts = (Text(space), Reasoning(reasoned, bool(closed)), Text(after))
    return tuple(part for part in parts if part != Text(""))


def reasoning(parts: Parts) -> Reasoning | None:
    """All of a reply's reasoning as one part, if it has any."""
    blocks = [part for part in parts if isinstance(part, Reasoning)]
    if len(blocks) < 2:
        return next(iter(blocks), None)
    return Reasoning("\n\n".join(block.text for block in blocks), blocks[-1].closed)


def answer(parts: Parts) -> str:
    """A reply without its reasoning and its calls, or the white space around leading reasoning."""
    text, after_reasoning = "", False
    for part in parts:
        if not isinstance(part, Reasoning):
            text += "" if isinstance(part, ToolCall) else _as_text(part)
        elif not text.strip():
            text, after_reasoning = "", True
    return text.lstrip("\n") if after_reasoning else text


def calls(parts: Parts) -> list[ToolCall]:
    return [part for part in parts if isinstance(part, ToolCall)]


def images(parts: Parts) -> list[Image]:
    return [part for part in parts if isinstance(part, Image)]


def left_out(kind: str, reason: str) -> str:
    """The note that a model gets in place of a part that it can't take."""
    return f"[{kind} left out: {reason.rstrip('.')}]"


def new_message(turns: Sequence[Turn]) -> int | None:
    """The index of the message that the user has just sent, if the turns end in one.

    Only that may be refused for one of its parts, since an agent can't take back its history.
    A message straight after a tool's result is how some agents pass on that tool's files.
    """
    spoken = [index for index, turn in enumerate(turns) if turn.role != "system"][-2:]
    roles = [turns[index].role for index in spoken]
    return spoken[-1] if roles[-1:] == ["user"] and "tool" not in roles else None


def unknown(parts: Parts) -> list[UnknownPart]:
    return [part for part in parts if isinstance(part, UnknownPart)]


def expand_labels(shown: str, labels: Iterable[tuple[str, Parts]]) -> Parts:
    """A message from the text of an input box, in which each label stands for some parts."""
    labelled = dict(labels)
    pattern = "|".join(map(re.escape, labelled)) or "(?!)"
    pieces = filter(None, re.split(f"({pattern})", shown))
    return tuple(part for piece in pieces for part in labelled.get(piece) or (Text(piece),))


def joined(*messages: Parts) -> Parts:
    """Several messages as one, a line apart."""
    parts: list[Part] = []
    for message in filter(None, messages):
        if parts:
            parts.append(Text("\n"))
        parts += message
    return tuple(parts)
