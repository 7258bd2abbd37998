"""The events that a reply streams as. The output parser makes them, once for each token."""

from collections.abc import Iterable
from dataclasses import dataclass

from tui.message.parts import THINK_END, THINK_START, Notation, Parts, Reasoning, Text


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


Delta = TextDelta | Spacing | ReasoningStart | ReasoningDelta | ReasoningEnd


def content(deltas: Iterable[Delta]) -> str:
    """What these deltas add to `parts.content` of the reply."""
    return "".join(map(_as_text, deltas))


def _as_text(delta: Delta) -> str:
    match delta:
        case ReasoningStart():
            return THINK_START
        case ReasoningEnd():
            return THINK_END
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
    assert isinstance(last, Reasoning), "reasoning is continued or ended only while it is open"
    if isinstance(delta, ReasoningDelta):
        return (*parts[:-1], Reasoning(last.text + delta.text, False, last.notation))
    return (*parts[:-1], Reasoning(last.text, True, Notation(last.notation.opening, delta.marker)))
