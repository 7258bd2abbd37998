"""Reduces true colour to what a terminal has.

Textual caches the escape sequences of styles and lines, so it always draws in true colour, and the
next terminal may have other colours than the last.
"""

import functools
import re
from collections.abc import Mapping

from rich.color import Color, ColorSystem
from rich.console import Console

_SGR = re.compile(r"\x1b\[[\d;]+m")
_PARAMETER = re.compile(r"([34])8;(?:2;(\d+);(\d+);(\d+)|5;(\d+))|\d+")
_NAMED_COLOUR = re.compile(r"(3|4|9|10)\d")


def system_of(environment: Mapping[str, str]) -> ColorSystem | None:
    if environment.get("NO_COLOR"):
        return None
    name = Console(force_terminal=True, _environ=environment).color_system
    return {"256": ColorSystem.EIGHT_BIT, "standard": ColorSystem.STANDARD}.get(
        name or "", ColorSystem.TRUECOLOR
    )


class Colours:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._system = system_of(environment)
        self._sequence = functools.lru_cache(4096)(self._reduce_sequence)

    def reduce(self, output: str) -> str:
        if self._system == ColorSystem.TRUECOLOR:
            return output
        return _SGR.sub(lambda found: self._sequence(found[0]), output)

    def _reduce_sequence(self, sequence: str) -> str:
        kept: list[str] = []
        for found in _PARAMETER.finditer(sequence):
            layer, *rgb, number = found.groups()
            if layer and self._system:
                colour = Color.from_ansi(int(number)) if number else Color.from_rgb(*map(int, rgb))
                kept += colour.downgrade(self._system).get_ansi_codes(foreground=layer == "3")
            elif not layer and (self._system or not _NAMED_COLOUR.fullmatch(found[0])):
                kept.append(found[0])
        return f"\x1b[{';'.join(kept)}m" if kept else ""
