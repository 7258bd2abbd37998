"""Colours for speed, speed-up and acceptance, so that each looks the same everywhere."""

from rich.style import Style
from rich.text import Text

from tui.message.stats import Stats
from tui.ui.themes import Palette

SPEED_ROLE, ACCEPTANCE_ROLE = "accent", "draft"
_SPEEDUP_NOISE = 0.02
_SEPARATOR = " · "


def speedup_role(speedup: float) -> str:
    if speedup > 1 + _SPEEDUP_NOISE:
        return "success"
    return "warning" if speedup < 1 - _SPEEDUP_NOISE else "muted"


def summary(stats: Stats, palette: Palette, width: int, draft_paused: bool = False) -> list[Text]:
    """Lines of at most `width`, which break between two figures."""

    def style(part: str) -> Style:
        if part.endswith("tok/s"):
            return palette[SPEED_ROLE]
        if part.endswith("speed-up"):
            return palette[speedup_role(round(stats.speedup or 1, 1))]
        return palette[ACCEPTANCE_ROLE if part.endswith("accepted") else "muted"]

    parts = stats.summary()
    if draft_paused:
        parts.insert(1, "draft paused")
    lines = [Text.assemble((parts[0], style(parts[0])))]
    for part in parts[1:]:
        if len(lines[-1]) + len(_SEPARATOR) + len(part) <= width:
            lines[-1].append(_SEPARATOR, palette["muted"]).append(part, style(part))
        else:
            lines.append(Text.assemble((part, style(part))))
    return lines
