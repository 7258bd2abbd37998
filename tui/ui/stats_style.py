"""Colours for speed, speed-up and acceptance, so that each looks the same everywhere."""

from rich.style import Style
from rich.text import Text

from tui.message.stats import Stats
from tui.ui.themes import Palette

SPEED_ROLE, ACCEPTANCE_ROLE = "accent", "draft"
_SPEEDUP_NOISE = 0.02


def speedup_role(speedup: float) -> str:
    if speedup > 1 + _SPEEDUP_NOISE:
        return "success"
    return "warning" if speedup < 1 - _SPEEDUP_NOISE else "muted"


def summary(stats: Stats, palette: Palette, draft_paused: bool = False) -> Text:
    def style(part: str) -> Style:
        if part.endswith("tok/s"):
            return palette[SPEED_ROLE]
        if part.endswith("speed-up"):
            return palette[speedup_role(round(stats.speedup or 1, 1))]
        return palette[ACCEPTANCE_ROLE if part.endswith("accepted") else "muted"]

    parts = stats.summary()
    if draft_paused:
        parts.insert(1, "draft paused")
    return Text(" · ", palette["muted"]).join(Text(part, style(part)) for part in parts)
