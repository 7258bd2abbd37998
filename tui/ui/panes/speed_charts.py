"""The gauges of a reply: its speed, its gain, its acceptance and where its time goes."""

import math
from collections.abc import Iterator, Sequence

from rich.text import Text

from tui.message.stats import Stats
from tui.session.snapshot import Snapshot
from tui.ui.stats_style import ACCEPTANCE_ROLE, SPEED_ROLE, speedup_role
from tui.ui.themes import Palette
from tui.ui.widgets.lines import bar, left_and_right

_LEVELS = " ▁▂▃▄▅▆▇█"
_SCALE_WIDTH = 5
_TALLEST = 8
_FIXED_ROWS = 7  # all but the charts
_PHASES = (("draft", "━", "draft"), ("check", "═", "accent"), ("other", "╍", "muted"))


def latest_stats(now: Snapshot) -> Stats | None:
    if now.writing:
        return now.writing.stats
    return now.serving.stats if now.serving and now.serving.requests else now.last_stats


def sections(
    now: Snapshot, palette: Palette, width: int, room: int, above: int
) -> list[list[Text]]:
    """The charts take the `room` that the rest leaves. There are `above` sections before these."""

    def line(name: str, value: str, role: str) -> Text:
        return left_and_right(Text(name, "bold"), Text.assemble((value, palette[role])), width)

    stats, samples = latest_stats(now), now.machine.samples[-max(width - _SCALE_WIDTH, 1) :]
    spare = room - _FIXED_ROWS
    gaps = above + 2
    rows = min(max((spare - gaps if spare - gaps >= 4 else spare) // 2, 1), _TALLEST)
    speeds = [sample.speed for sample in samples]
    top = _round_up(max(speeds, default=10))
    marks = "".join("↑" if sample.switched else "─" for sample in samples)
    axis = Text(
        f"{0:>{_SCALE_WIDTH - 1}}╰" + marks.rjust(width - _SCALE_WIDTH, "─"), palette["border"]
    )
    axis.stylize(palette["muted"], 0, _SCALE_WIDTH - 1)
    axis.highlight_words(["↑"], palette["warning"])

    def chart(shares: Sequence[float | None], label: str, role: str) -> Iterator[Text]:
        """From zero, unlike Textual's Sparkline."""
        heights = [0 if share is None else max(round(8 * rows * share), 1) for share in shares]
        for row in reversed(range(rows)):
            cells = "".join(_LEVELS[max(min(height - 8 * row, 8), 0)] for height in heights)
            yield Text.assemble(
                (f"{label if row == rows - 1 else '':>{_SCALE_WIDTH - 1}}", palette["muted"]),
                ("│", palette["border"]),
                (cells.rjust(width - _SCALE_WIDTH), palette[role]),
            )
        yield axis

    speed = stats.tokens_per_second if stats else 0
    gain, accepted = (stats.speedup, stats.acceptance) if stats else (None, None)
    return [
        [
            line("Speed", f"{speed:.1f} tok/s" if speed else "", SPEED_ROLE),
            *chart([speed / top for speed in speeds], str(top), SPEED_ROLE),
        ],
        [
            line("Accepted", "" if accepted is None else f"{accepted:.0%}", ACCEPTANCE_ROLE),
            *chart([sample.acceptance for sample in samples], "100%", ACCEPTANCE_ROLE),
        ],
        [
            line(
                "Gain over plain",
                f"~{gain:.1f}×" if gain else "",
                speedup_role(round(gain or 1, 1)),
            ),
            *_phases(stats.seconds if stats else (), palette, width),
        ],
    ]


def _round_up(value: float) -> int:
    step = int(10 ** max(math.floor(math.log10(max(value, 1))), 1)) // 2
    return max(math.ceil(value / step), 1) * step


def _phases(seconds: Sequence[float], palette: Palette, width: int) -> list[Text]:
    """A round's time."""
    shares = [spent / (sum(seconds) or 1) for spent in seconds] or [0.0] * len(_PHASES)
    phases = list(zip(shares, _PHASES, strict=False))
    drawn = bar(
        [(s, glyph, palette[role]) for s, (_, glyph, role) in phases], width, palette["border"]
    )
    figures = [
        Text(f"{name} {share:.0%}" if seconds else name, palette[role])
        for share, (name, _, role) in phases
    ]
    legend = Text(" ").join(figures)
    return [drawn, legend if len(legend) <= width else Text(" ").join(figures[:2])]
