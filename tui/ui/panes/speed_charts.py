"""The gauges for a reply: speed, acceptance rate, speed-up and time per phase."""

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
_MAX_CHART_ROWS = 8
_FIXED_ROWS = 8  # rows other than the charts
_PHASES = (("draft", "━", "draft"), ("verify", "═", "accent"), ("other", "╍", "muted"))


def latest_stats(snapshot: Snapshot) -> Stats | None:
    if snapshot.writing and not snapshot.writing.call:
        return snapshot.writing.stats
    serving = snapshot.serving
    if serving and serving.requests:
        return serving.stats
    loaded = snapshot.pairing.target
    writers = [message.details.model for message in snapshot.chat.messages[-2:]]
    return snapshot.last_stats if loaded and loaded.model.label in writers else None


def _whose(snapshot: Snapshot) -> str:
    """The reply that `latest_stats` describes."""
    if snapshot.writing:
        return "this reply"
    return "a client's reply" if snapshot.serving and snapshot.serving.requests else "last reply"


def sections(
    snapshot: Snapshot, palette: Palette, width: int, height: int, sections_above: int
) -> list[list[Text]]:
    """The three sections, with the charts sized to fill `height` rows.

    `sections_above` counts the pane's earlier sections, which may each be followed by a blank row.
    """

    def line(name: str, value: str, role: str) -> Text:
        return left_and_right(Text(name, "bold"), Text.assemble((value, palette[role])), width)

    stats = latest_stats(snapshot)
    samples = snapshot.machine.samples[-max(width - _SCALE_WIDTH, 1) :]
    spare = height - _FIXED_ROWS
    gaps = sections_above + 2
    rows = min(max((spare - gaps if spare - gaps >= 4 else spare) // 2, 1), _MAX_CHART_ROWS)
    speeds = [sample.speed for sample in samples]
    top = _round_up(max(speeds, default=10))
    marks = "".join("↑" if sample.switched else "─" for sample in samples)
    axis = Text(
        f"{0:>{_SCALE_WIDTH - 1}}╰" + marks.rjust(width - _SCALE_WIDTH, "─"), palette["border"]
    )
    axis.stylize(palette["muted"], 0, _SCALE_WIDTH - 1)
    axis.highlight_words(["↑"], palette["warning"])

    def chart(shares: Sequence[float | None], label: str, role: str) -> Iterator[Text]:
        """A bar chart whose axis starts at zero, unlike Textual's Sparkline."""
        heights = [0 if share is None else max(round(8 * rows * share), 1) for share in shares]
        for row in reversed(range(rows)):
            cells = "".join(_LEVELS[max(min(level - 8 * row, 8), 0)] for level in heights)
            yield Text.assemble(
                (f"{label if row == rows - 1 else '':>{_SCALE_WIDTH - 1}}", palette["muted"]),
                ("│", palette["border"]),
                (cells.rjust(width - _SCALE_WIDTH), palette[role]),
            )
        yield axis

    heading = Text.assemble(("── ", palette["border"]), (f"{_whose(snapshot)} ", palette["muted"]))
    heading.append("─" * (width - len(heading)), palette["border"])
    speed = stats.tokens_per_second if stats else 0
    speedup, accepted = (stats.speedup, stats.acceptance) if stats else (None, None)
    return [
        [
            heading,
            line("Speed", f"{speed:.1f} tok/s" if speed else "", SPEED_ROLE),
            *chart([speed / top for speed in speeds], str(top), SPEED_ROLE),
        ],
        [
            line(
                "Guesses accepted", "" if accepted is None else f"{accepted:.0%}", ACCEPTANCE_ROLE
            ),
            *chart([sample.acceptance for sample in samples], "100%", ACCEPTANCE_ROLE),
        ],
        [
            line(
                "Est. speed-up",
                f"~{speedup:.1f}×" if speedup else "",
                speedup_role(round(speedup or 1, 1)),
            ),
            *_time_per_phase(stats.seconds if stats else (), palette, width),
        ],
    ]


def _round_up(value: float) -> int:
    step = int(10 ** max(math.floor(math.log10(max(value, 1))), 1)) // 2
    return max(math.ceil(value / step), 1) * step


def _time_per_phase(seconds: Sequence[float], palette: Palette, width: int) -> list[Text]:
    """A bar and legend of the time spent drafting, verifying and on everything else."""
    shares = [spent / (sum(seconds) or 1) for spent in seconds] or [0.0] * len(_PHASES)
    phases = list(zip(shares, _PHASES, strict=False))
    parts = [(share, glyph, palette[role]) for share, (_, glyph, role) in phases]
    drawn = Text.assemble(("Time ", "bold"), bar(parts, width - len("Time "), palette["border"]))
    labels = [
        Text(f"{name} {share:.0%}" if seconds else name, palette[role])
        for share, (name, _, role) in phases
    ]
    legend = Text(" ").join(labels)
    return [drawn, legend if len(legend) <= width else Text(" ").join(labels[:2])]
