"""Telling a reply's reasoning from its answer, by the markers of the model's reasoning format."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from tui.message.deltas import Delta, ReasoningDelta, ReasoningEnd, ReasoningStart, TextDelta
from tui.prompt.reasoning_formats import (
    TAG_OF_CODE,
    THINKING_CHANNELS,
    EncodedFormat,
    ModelFormats,
    ReasoningFormat,
)

_LONGEST_HEADER = 200
_CODES_TO_TAGS = str.maketrans(TAG_OF_CODE)


class _Action(Enum):
    """What a marker does."""

    START_REASONING = auto()
    END_REASONING = auto()
    START_HEADER = auto()
    SKIP = auto()


class ReasoningParser:
    """Turns a reply's decoded stream into deltas. In the stream, a tag's token is one code.

    Text that may be the start of a marker is held back until the next tokens settle it.
    """

    def __init__(
        self, formats: ModelFormats, open_format: ReasoningFormat | None, answering: bool = False
    ) -> None:
        """The reply starts inside reasoning of `open_format`, or in its answer, or undecided."""
        self.reasoning = open_format is not None
        self._formats = formats
        self._encoded = formats.encoded(open_format or formats.own[0])
        self._undecided = not self.reasoning and not answering
        self._answering = answering
        self._held = ""
        self._header_end: str | None = None  # set while a channel's header is being read
        self._header = ""
        self._markers_written = ""  # since the last text
        # Reasoning in mid-answer is reported only once it has some text.
        self._pending_start: ReasoningStart | None = None
        self._update_markers()

    @property
    def format(self) -> ReasoningFormat:
        return self._encoded.format

    @property
    def in_marker(self) -> bool:
        """Whether the stream ends in a marker, or in what may become one."""
        return bool(self._markers_written or self._held)

    def push(self, stream: str) -> list[Delta]:
        self._held += stream
        deltas: list[Delta] = []
        while self._held and (parsed := self._parse_next()) is not None:
            deltas += parsed
        return deltas

    def finish(self) -> list[Delta]:
        """Release what was held back, unless it is the answer's wrapper or a marker cut short."""
        held, self._held = self._held, ""
        if not held or held[0] in TAG_OF_CODE or held.rstrip() in self._wrapper_ends:
            return []
        return self._text(held)

    def interrupt(self) -> list[Delta]:
        """A tool call begins, which ends any reasoning."""
        deltas, self._header_end = self.finish(), None
        return deltas + self._set_reasoning(False)

    def has_end(self, stream: str) -> bool:
        """Whether the stream holds a marker that ends reasoning."""
        return any(end in stream for end in self._encoded.ends)

    def _expected_markers(self) -> Iterator[tuple[str, _Action, EncodedFormat]]:
        own = self._encoded
        for encoded in self._formats.candidates if self._undecided else (own,):
            openers = [(start, _Action.START_HEADER) for start, _ in encoded.headers]
            for marker, action in openers or [(encoded.opening, _Action.START_REASONING)]:
                if self._undecided or TAG_OF_CODE.get(marker[0]) in self._formats.hidden:
                    yield marker, action, encoded
        if self.reasoning:
            yield from ((marker, _Action.END_REASONING, own) for marker in own.ends)
        elif self._undecided:  # some models start a plain answer with their end-of-reasoning token
            yield from ((end, _Action.SKIP, own) for end in own.ends if end[0] in TAG_OF_CODE)
        yield from ((marker, _Action.SKIP, own) for marker in own.skipped)
        if not self.reasoning and not self._answering:
            yield from ((start, _Action.SKIP, own) for start, _ in self._wrappers())

    def _wrappers(self) -> Iterator[tuple[str, str]]:
        for own in self._formats.own:
            yield from self._formats.encoded(own).wrappers

    def _update_markers(self) -> None:
        """Work out which markers have a meaning in the parser's present state."""
        self._markers = list(self._expected_markers())
        self._wrapper_ends = [] if self.reasoning else [end for _, end in self._wrappers()]
        markers = (*self._wrapper_ends, *(marker for marker, _, _ in self._markers))
        first_characters = re.escape("".join({marker[0] for marker in markers}))
        self._match_plain_text = re.compile(f"[^{first_characters}\ud800-\udfff]+").match

    def _parse_next(self) -> list[Delta] | None:
        """Consume a marker or some text from what is held. None if more must arrive first."""
        if self._header_end is not None:
            return self._read_header(self._header_end)
        held = self._held
        if plain := self._match_plain_text(held):
            return self._text(self._take(plain.end()))
        for marker, action, encoded in self._markers:
            if held.startswith(marker):
                self._markers_written += self._take(len(marker))
                return self._act(marker, action, encoded)
        if any(marker.startswith(held) for marker, _, _ in self._markers):
            return None
        if any(end.startswith(held) or end == held.rstrip() for end in self._wrapper_ends):
            return None
        if TAG_OF_CODE.get(held[0]) in self._formats.hidden:
            self._markers_written += self._take(1)
            return []
        return self._text(self._take(1))

    def _take(self, length: int) -> str:
        taken, self._held = self._held[:length], self._held[length:]
        return taken

    def _act(self, marker: str, action: _Action, encoded: EncodedFormat) -> list[Delta]:
        self._encoded = encoded
        if action is _Action.START_HEADER:
            self._header, self._header_end = marker, dict(encoded.headers)[marker]
            return []
        if action is _Action.SKIP:
            return self._set_reasoning(self.reasoning)
        return self._set_reasoning(action is _Action.START_REASONING)

    def _read_header(self, end: str) -> list[Delta]:
        character = self._take(1)
        self._markers_written += character
        self._header += character
        if character in self._encoded.ends:  # the channel is empty
            self._header_end = None
            return self._set_reasoning(False)
        if not self._header.endswith(end) and len(self._header) < _LONGEST_HEADER:
            return []
        self._header_end = None
        return self._set_reasoning(any(name in self._header for name in THINKING_CHANNELS))

    def _set_reasoning(self, reasoning: bool) -> list[Delta]:
        changed = reasoning != self.reasoning
        self.reasoning, self._undecided = reasoning, False
        self._update_markers()
        if not changed:
            return []
        marker, self._markers_written = self._markers_written.translate(_CODES_TO_TAGS), ""
        if reasoning and self._answering:
            self._pending_start = ReasoningStart(marker)
            return []
        if self._pending_start:  # it ended with no text
            self._pending_start = None
            return []
        return [ReasoningStart(marker) if reasoning else ReasoningEnd(marker)]

    def _text(self, stream: str) -> list[Delta]:
        text, deltas = stream.translate(_CODES_TO_TAGS), list[Delta]()
        self._markers_written = ""
        if self._pending_start:
            deltas, self._pending_start = [self._pending_start], None
        elif self._undecided and self.format.implied and text.strip():
            deltas = self._set_reasoning(True)
        if self.reasoning:
            return [*deltas, ReasoningDelta(text)]
        if not self._answering and text.strip():
            self._undecided, self._answering = False, True
            self._update_markers()
        return [TextDelta(text)]
