"""An image's thumbnail in half-block characters, which any terminal with colours can show."""

import functools
import itertools

from rich.color import Color
from rich.style import Style
from rich.text import Text

from tui.message.parts import Image


@functools.lru_cache(maxsize=32)
def picture(image: Image) -> list[Text]:
    """A character's foreground is its upper pixel, and its background the lower one."""
    rows = [_colours(row) for row in image.thumbnail]
    return [
        Text.assemble(
            *(("▀", Style(color=a, bgcolor=b)) for a, b in zip(upper, lower or upper, strict=False))
        )
        for upper, lower in itertools.zip_longest(rows[::2], rows[1::2])
    ]


def _colours(rgb: bytes) -> list[Color]:
    return [Color.from_rgb(*rgb[start : start + 3]) for start in range(0, len(rgb) - 2, 3)]
