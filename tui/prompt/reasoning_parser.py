"""Between the markers that models write around their reasoning and our one notation."""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto

from msgspec.structs import replace

from tui.message import parts
from tui.message.parts import CLOSE, OPEN, Notation, Parts
from tui.prompt.reasoning_formats import (
    NAMES,
    THINKING_CHANNELS,
    EncodedFormat,
    ModelFormats,
    ReasoningFormat,
)

_LONGEST_HEADER = 200
_IN_LETTERS = str.maketrans(NAMES)


class _Role(Enum):
    OPENS = auto()
    CLOSES = auto()
    HEADER = auto()
    SILENT = auto()


class ReasoningParser:
    """Rewrites a reply's stream so that its reasoning stands between OPEN and CLOSE.

    What may be the start of a marker is held back until that is known.
    """

    def __init__(
        self, dialect: ModelFormats, inside: ReasoningFormat | None, answering: bool = False
    ) -> None:
        """The reply starts `inside` reasoning, or is `answering` already, or is yet to choose."""
        self.notation = Notation()
        self.reasoning = inside is not None
        self._dialect = dialect
        self._spelling = dialect.spelling(inside or dialect.own[0])
        self._fresh = not self.reasoning and not answering
        self._answering = answering
        self._held = ""
        self._header_end: str | None = None
        self._header = ""
        self._written = ""  # markers since the last text
        self._opening_due = False  # amid the answer, reasoning that stays empty isn't shown
        self._tail = ""  # of the reasoning
        self._listen()

    @property
    def markup(self) -> ReasoningFormat:
        return self._spelling.markup

    @property
    def amid_markers(self) -> bool:
        return bool(self._written or self._held)

    def push(self, stream: str) -> str:
        self._held += stream
        shown = ""
        while self._held and (step := self._step()) is not None:
            shown += step
        return shown

    def finish(self) -> str:
        """What was held back, unless it is the answer's wrapper or a marker cut short."""
        held, self._held = self._held, ""
        return (
            ""
            if not held or held[0] in NAMES or held.rstrip() in self._last
            else self._as_text(held)
        )

    def _expected(self) -> Iterator[tuple[str, _Role, EncodedFormat]]:
        own = self._spelling
        for spelling in self._dialect.spellings if self._fresh else (own,):
            openers = [(start, _Role.HEADER) for start, _ in spelling.headers]
            for marker, role in openers or [(spelling.opening, _Role.OPENS)]:
                if self._fresh or NAMES.get(marker[0]) in self._dialect.hidden:
                    yield marker, role, spelling
        if self.reasoning:
            yield from ((marker, _Role.CLOSES, own) for marker in own.ends)
        elif self._fresh:  # some start a plain answer with the token that would end their reasoning
            yield from ((marker, _Role.SILENT, own) for marker in own.ends if marker[0] in NAMES)
        yield from ((marker, _Role.SILENT, own) for marker in own.silent)
        if not self.reasoning and not self._answering:
            yield from ((start, _Role.SILENT, own) for start, _ in self._wrappers())

    def _wrappers(self) -> Iterator[tuple[str, str]]:
        for markup in self._dialect.own:
            yield from self._dialect.spelling(markup).wrappers

    def _listen(self) -> None:
        """Work out which markers mean something from here on."""
        self._markers = list(self._expected())
        self._last = [] if self.reasoning else [end for _, end in self._wrappers()]
        starts = {marker[0] for marker in (*self._last, *(entry[0] for entry in self._markers))}
        self._plain = re.compile(f"[^{re.escape(''.join(starts))}\ud800-\udfff]+").match

    def _step(self) -> str | None:
        """Take a marker or some text from what is held. None if more must come first."""
        if self._header_end is not None:
            return self._read_header(self._header_end)
        held = self._held
        if plain := self._plain(held):
            return self._as_text(self._take(plain.end()))
        for marker, role, spelling in self._markers:
            if held.startswith(marker):
                self._written += self._take(len(marker))
                return self._obey(marker, role, spelling)
        if any(marker.startswith(held) for marker, _, _ in self._markers):
            return None
        if any(end.startswith(held) or end == held.rstrip() for end in self._last):
            return None
        if NAMES.get(held[0]) in self._dialect.hidden:
            self._written += self._take(1)
            return ""
        return self._as_text(self._take(1))

    def _take(self, length: int) -> str:
        taken, self._held = self._held[:length], self._held[length:]
        return taken

    def _obey(self, marker: str, role: _Role, spelling: EncodedFormat) -> str:
        self._spelling = spelling
        if role is _Role.HEADER:
            self._header, self._header_end = marker, dict(spelling.headers)[marker]
            return ""
        return self._turn(self.reasoning if role is _Role.SILENT else role is _Role.OPENS)

    def _read_header(self, end: str) -> str:
        character = self._take(1)
        self._written += character
        self._header += character
        if character in self._spelling.ends:  # the channel is empty
            self._header_end = None
            return self._turn(False)
        if not self._header.endswith(end) and len(self._header) < _LONGEST_HEADER:
            return ""
        self._header_end = None
        return self._turn(any(name in self._header for name in THINKING_CHANNELS))

    def _turn(self, reasoning: bool) -> str:
        turns, self.reasoning, self._fresh = reasoning != self.reasoning, reasoning, False
        self._listen()
        if not turns:
            return ""
        written, self._written = self._written.translate(_IN_LETTERS), ""
        if reasoning and self.notation.opening is None:
            self.notation = replace(self.notation, opening=written)
        if not reasoning and self.notation.closing is None:
            self.notation = replace(self.notation, closing=written)
        if self._opening_due or (reasoning and self._answering):
            self._opening_due = reasoning
            return ""
        return OPEN if reasoning else CLOSE

    def _as_text(self, stream: str) -> str:
        text, opening = stream.translate(_IN_LETTERS), ""
        self._written = ""
        if self._opening_due:
            opening, self._opening_due = OPEN, False
        elif self._fresh and self.markup.implied and text.strip():
            opening = self._turn(True)
        if self.reasoning:
            self._count_spelt(text)
        elif not self._answering and text.strip():
            self._fresh, self._answering = False, True
            self._listen()
        return opening + text

    def _count_spelt(self, text: str) -> None:
        recent = self._tail + text
        if CLOSE in recent and self.notation.closing is None:
            self.notation = replace(self.notation, spelt=self.notation.spelt + recent.count(CLOSE))
        self._tail = recent[1 - len(CLOSE) :]


def as_written(
    reply: Parts,
    opened: ReasoningFormat | None,
    dialect: ModelFormats,
    defuse: Callable[[str], str],
) -> tuple[str, ReasoningFormat | None]:
    """Undo `ReasoningParser` on a partial reply, so that the model can carry on from it.

    The prompt may have `opened` the reasoning. `defuse` keeps text from being taken for markers.
    Also gives the notation that the reply is still reasoning in, if it is.
    """
    thought = parts.reasoning(reply)
    if thought is None:
        start = opened.closing if opened else dialect.own[0].direct
        return start + defuse(parts.content(reply)), None
    own = thought.notation
    markup = opened or next((m for m in dialect.own if m.opening == own.opening), dialect.own[0])
    opening, closing = markup.opening, markup.closing
    if markup.headers and own.opening and markup.sign in own.opening:  # a header's words vary
        opening, closing = own.opening, own.closing or closing
    if opened or (markup.implied and not own.opening):
        opening = ""
    written = f"{opening}{defuse(thought.text)}{closing if thought.closed else ''}"
    text = "".join(written if part is thought else defuse(part.text) for part in reply)
    return text, None if thought.closed else markup
