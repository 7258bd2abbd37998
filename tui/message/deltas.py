"""The events that a reply streams as. The output parser makes them, once for each token."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from tui.message.parts import (
    CALL_END,
    THINK_END,
    THINK_START,
    Notation,
    Parts,
    Reasoning,
    Text,
    ToolCall,
)


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More of the answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Spacing:
    """White space around leading reasoning, which belongs to neither it nor the answer."""

    text: str


@dataclass(frozen=True, slots=True)
class ReasoningStart:
    marker: str | None  # as the model wrote it. None if the chat template opened the reasoning.


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True, slots=True)
class ReasoningEnd:
    marker: str


@dataclass(frozen=True, slots=True)
class ToolCallStart:
    id: str
    name: str


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    """More of the arguments' JSON."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolCallEnd:
    """The call is whole. One that is cut off gets no end."""


CallDelta = ToolCallStart | ToolCallDelta | ToolCallEnd
Delta = TextDelta | Spacing | ReasoningStart | ReasoningDelta | ReasoningEnd | CallDelta


def content(deltas: Iterable[Delta]) -> str:
    """What these deltas add to `parts.content` of the reply."""
    return "".join(map(_as_text, deltas))


def _as_text(delta: Delta) -> str:
    match delta:
        case ReasoningStart():
            return THINK_START
        case ReasoningEnd():
            return THINK_END
        case ToolCallStart(name=name):
            return f"{name}("
        case ToolCallEnd():
            return CALL_END
    return delta.text


def answer(deltas: Iterable[Delta]) -> str:
    """What these deltas add to `parts.answer` of the reply."""
    return "".join(delta.text for delta in deltas if isinstance(delta, TextDelta))


def apply(parts: Parts, deltas: Iterable[Delta]) -> Parts:
    """The reply's parts after these deltas."""
    for delta in deltas:
        parts = _apply_one(parts, delta)
    return parts


def _apply_one(parts: Parts, delta: Delta) -> Parts:
    last = parts[-1] if parts else None
    if isinstance(delta, ReasoningStart):
        return (*parts, Reasoning("", False, Notation(delta.marker)))
    if isinstance(delta, TextDelta | Spacing):
        if isinstance(last, Text):
            return (*parts[:-1], Text(last.text + delta.text))
        return (*parts, Text(delta.text))
    if isinstance(delta, ToolCallStart):
        return (*parts, ToolCall(delta.id, delta.name, "", closed=False))
    if isinstance(delta, ToolCallDelta | ToolCallEnd):
        assert isinstance(last, ToolCall), "a call is continued or ended only while it is open"
        if isinstance(delta, ToolCallEnd):
            return (*parts[:-1], replace(last, closed=True))
        return (*parts[:-1], replace(last, arguments=last.arguments + delta.text))
    assert isinstance(last, Reasoning), "reasoning is continued or ended only while it is open"
    if isinstance(delta, ReasoningDelta):
        return (*parts[:-1], Reasoning(last.text + delta.text, False, last.notation))
    return (*parts[:-1], Reasoning(last.text, True, Notation(last.notation.opening, delta.marker)))
