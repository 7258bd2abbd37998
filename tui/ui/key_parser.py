"""Reading each escape sequence as one key or as none, and never as text.

Textual finds the end of an Alt key or of an unknown sequence only by waiting. If more input comes
first, it types the sequence out.
"""

import re
import time
from collections.abc import Iterator

from textual import constants, events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual._xterm_parser import _MAX_SEQUENCE_SEARCH_THRESHOLD, XTermParser
from textual.message import Message

from tui.ui.paste import WholePasteParser

_ESC = "\x1b"
_UNFINISHED = re.compile(r"\x1b(\[(\[|M.{0,2}|[0-?]*[ -/]*)|O[0-9;]*|[]P_][^\a\x1b]*\x1b?)?", re.S)
_FINISHED = re.compile(
    r"""[^\x1b]+
    | \x1b\[ (\[[A-E] | M... | \d+\$ | [0-?]*[ -/]*[@-~])  # CSI: Linux's, X10's, rxvt's, the usual
    | \x1b\[ [0-?]+[ -/]*                                  # a CSI that was cut short
    | \x1bO [0-9;]*[@-~]                                   # SS3
    | \x1b[]P_] [^\a\x1b]+ (\a | \x1b\\)                   # a terminal's report: OSC, DCS or APC
    | \x1b[^\x1b]?                                         # an Alt key, or Esc
    """,
    re.S | re.X,
)
_RXVT_SHIFTED = re.compile(r"\x1b\[\d+\$")


class _SequenceParser(XTermParser):
    """Textual's parser gets one whole sequence at a time, and is never left waiting."""

    def __init__(self, debug: bool = False) -> None:
        super().__init__(debug)
        self._unfinished = ""
        self._deadline = 0.0

    def feed(self, data: str) -> Iterator[Message]:
        if not data or (self._unfinished == _ESC and data[0] not in "[O"):
            yield from self._parse("", wait=False)  # an Alt key would have come in one read
        yield from self._parse(data, wait=True) if data else super().feed(data)

    @property
    def is_waiting(self) -> bool:
        """If so, `tick` gives the rest once `ESCAPE_DELAY` has passed."""
        return bool(self._unfinished)

    def tick(self) -> Iterator[Message]:
        if self._unfinished and time.monotonic() >= self._deadline:
            yield from self._parse("", wait=False)

    def _parse(self, data: str, wait: bool) -> Iterator[Message]:
        data, at, self._unfinished = self._unfinished + data, 0, ""
        while found := _FINISHED.match(data, at):
            if wait and _UNFINISHED.fullmatch(data, at) and not _RXVT_SHIFTED.fullmatch(data, at):
                self._unfinished = data[at:]
                self._deadline = time.monotonic() + constants.ESCAPE_DELAY
                return
            yield from self._sequence(found[0]) if data[at] == _ESC else super().feed(found[0])
            at = found.end()

    def _sequence(self, sequence: str) -> Iterator[Message]:
        if len(sequence) > _MAX_SEQUENCE_SEARCH_THRESHOLD or _ESC in sequence[1:]:
            return  # Textual knows no such sequence, and would type it at once
        if len(sequence) == 2 and isinstance(ANSI_SEQUENCES_KEYS.get(sequence), str):
            yield from map(_with_alt, super().feed(sequence[1]))  # not the symbol that a Mac types
            return
        yield from super().feed(sequence)
        if self._timeout_time is not None:  # Textual doesn't know it, and waits for more
            self._timeout_time = 0
            keys = list(super().tick())
            if sequence == _ESC:
                yield from keys
            elif len(sequence) == 2:
                yield from map(_with_alt, keys)


def _with_alt(key: Message) -> events.Key:
    """It has no character, so that no text box takes it."""
    assert isinstance(key, events.Key)
    return events.Key(f"alt+{key.key.removeprefix('alt+')}", None)


class KeyParser(WholePasteParser, _SequenceParser):
    """Pastes are taken out first, and what is left is split into sequences."""
