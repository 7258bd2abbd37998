"""Ending a reply at a stop string."""

from collections.abc import Sequence

from tui.base.text import overlap
from tui.message import parts
from tui.message.deltas import (
    Delta,
    ReasoningEnd,
    ReasoningStart,
    Spacing,
    TextDelta,
    ToolCallStart,
)
from tui.message.parts import THINK_END, THINK_START
from tui.prompt.prompt import Prompt


class StopMatcher:
    """Passes text on up to the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.found: str | None = None
        self._stops = stops
        self._held = ""

    def push(self, text: str) -> str:
        text = self._held + text
        found = [(at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            (at, self.found), self._held = min(found), ""
            return text[:at]
        keep = max((overlap(text, stop) for stop in self._stops), default=0)
        self._held = text[len(text) - keep :]
        return text[: len(text) - keep]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


class AnswerFilter:
    """Finds where a reply's answer begins, and applies the stop strings to the answer alone.

    White space around leading reasoning becomes `Spacing`, as `parts.answer` leaves it out. So a
    stop string of a newline doesn't match the blank line that follows the reasoning.
    """

    def __init__(self, stops: Sequence[str], prompt: Prompt) -> None:
        partial, reasoning = prompt.partial_reply, parts.reasoning(prompt.partial_reply)
        self.stopped = False
        self._stops = stops
        self._matcher = StopMatcher(stops)
        self._begun = bool(parts.answer(partial).strip()) if reasoning else prompt.answering
        self._may_reason = prompt.formats.known or prompt.open_format is not None
        self._after_reasoning = reasoning is not None and reasoning.closed
        self._blank = ""  # leading white space, until it is known whether reasoning follows
        # The tags that reasoning is shown between stop it too, whatever markers the model writes.
        tags = {stop.lstrip() for stop in stops}
        self._stops_at_start, self._stops_at_end = THINK_START in tags, THINK_END in tags

    @property
    def stop_string(self) -> str | None:
        return self._matcher.found

    def push(self, deltas: Sequence[Delta]) -> list[Delta]:
        passed: list[Delta] = []
        for delta in deltas:
            if not self.stopped:
                passed += self._filter(delta)
        return passed

    def finish(self) -> list[Delta]:
        """Release what was held back."""
        if self.stopped:
            return []
        blank, self._blank = self._blank, ""
        text = self._match(blank) + self._matcher.flush()
        return [TextDelta(text)] if text else []

    def _filter(self, delta: Delta) -> list[Delta]:
        match delta:
            case TextDelta(text):
                return self._text(text)
            case ReasoningStart(marker):
                blank, self._blank = self._blank, ""
                before = [Spacing(blank)] if blank else self.finish()
                self.stopped = self._stops_at_start and marker is not None
                return [*before] if self.stopped else [*before, delta]
            case ReasoningEnd():
                self._after_reasoning, self.stopped = True, self._stops_at_end
                return [] if self.stopped else [delta]
            case ToolCallStart():
                self._blank = ""
                return [*self.finish(), delta]
        return [delta]

    def _text(self, text: str) -> list[Delta]:
        deltas: list[Delta] = []
        if not self._begun:
            if self._after_reasoning and not self._blank and text.startswith("\n"):
                rest = text.lstrip("\n")
                deltas, text = [Spacing(text.removesuffix(rest))], rest
            self._blank += text
            stops_here = not self._may_reason and any(stop in self._blank for stop in self._stops)
            if not (self._blank.strip() or stops_here):
                return deltas
            text, self._blank, self._begun = self._blank, "", True
        if text := self._match(text):
            deltas.append(TextDelta(text))
        return deltas

    def _match(self, text: str) -> str:
        text = self._matcher.push(text)
        self.stopped = self._matcher.found is not None
        return text
