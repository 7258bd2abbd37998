"""Terminal capabilities, and filtering of the text that is sent to the terminal."""

import contextlib
import os
import subprocess
import sys
from types import SimpleNamespace
from typing import Any

from rich.segment import Segment
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.color import Color
from textual.filter import LineFilter

_CONTROLS = dict.fromkeys((*range(0x20), *range(0x7F, 0xA0)), "")
_GLYPHS_BY_ASCII = {
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼✓",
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


def over_ssh() -> bool:
    return any(name in os.environ for name in ("SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"))


def lacks_unicode() -> bool:
    return "utf" not in (getattr(sys.__stderr__, "encoding", None) or "utf-8").lower()


def copy_through_tmux(text: str) -> None:
    """tmux ignores a program's OSC 52 by default, but sends its own for `load-buffer -w`."""
    if "TMUX" in os.environ:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ("tmux", "load-buffer", "-w", "-")
            subprocess.run(command, input=text.encode(), capture_output=True, timeout=2)
