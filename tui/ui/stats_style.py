"""A figure has one colour, wherever it stands."""

from rich.style import Style
from rich.text import Text

from tui.message.stats import Stats
from tui.ui.themes import Palette

SPEED_ROLE, ACCEPTANCE_ROLE = "accent", "draft"
_NOISE = 0.02


def speedup_role(speedup: float) -> str:
    return "success" if speedup > 1 + _NOISE else "warning" if speedup < 1 - _NOISE else "muted"


def summary(stats: Stats, palette: Palette, resting: bool = False) -> Text:
    def style(words: str) -> Style:
        if words.endswith("tok/s"):
            return palette[SPEED_ROLE]
        if words.endswith("×"):
            return palette[speedup_role(round(stats.speedup or 1, 1))]
        return palette[ACCEPTANCE_ROLE if words.endswith("accepted") else "muted"]

    parts = stats.summary()
    if resting:
        parts.insert(1, "draft resting")
    return Text(" · ", palette["muted"]).join(Text(part, style(part)) for part in parts)
