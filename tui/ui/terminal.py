"""Terminal capabilities, and filtering of the text that is sent to the terminal."""

import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from rich.segment import Segment
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.color import Color
from textual.filter import LineFilter

environment: Mapping[str, str] = os.environ  # of the terminal that attached last

_CONTROLS = dict.fromkeys((*range(0x20), *range(0x7F, 0xA0)), "")
_GLYPHS_BY_ASCII = {
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼✓┏┓┗┛",
    "-": "─–·",
    "|": "│▌▎",
    "#": "━█▇▆┃",
    "=": "═▅▄",
    ":": "╍┅▃",
    ".": "▂▁…",
    "*": "●•",
    "o": "○◌°",
    "x": "×✗",
    "~": "≈",
    ">": "▸›→",
    "<": "‹←↵",
    "v": "▾↓",
    "^": "↑",
    "[": "⟦",
    "]": "⟧",
    " ": "▀",  # a picture keeps its background colours
}
_ASCII = {ord(glyph): plain for plain, glyphs in _GLYPHS_BY_ASCII.items() for glyph in glyphs}


class OutputFilter(LineFilter):
    """The last filter before the terminal. It removes control characters from every widget.

    With `ascii_only`, it also replaces box-drawing characters and symbols with ASCII.
    """

    def __init__(self, ascii_only: bool) -> None:
        super().__init__()
        self._table = _CONTROLS | _ASCII if ascii_only else _CONTROLS

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(text.translate(self._table), style) for text, style, _ in segments]


def recognise_alt_enter() -> None:
    """Textual parses Alt+Enter's usual sequence as plain Enter, which would send the message."""
    sequences: Any = ANSI_SEQUENCES_KEYS
    sequences["\x1b\r"] = (SimpleNamespace(value="alt+enter"),)


def has_colour() -> bool:
    return not environment.get("NO_COLOR")


def over_ssh() -> bool:
    return any(name in environment for name in ("SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"))
