"""Each feature through each interface, on a small input and on one ten times as large."""

import contextlib
import statistics
import time
from collections import defaultdict

from benchmarks import common, feature_rows
from benchmarks.common import Choices
from benchmarks.feature_sides import OURS, PEER, Sides

_EARLIER = "earlier"
_PAUSE = 0.02  # seconds, for the last side's threads to stop spinning


def _time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def _measure(row: feature_rows.Row, choices: Choices) -> list[str]:
    """The sides take turns on each input. The first input only warms them up."""
    seconds: dict[tuple[str, int], list[float]] = defaultdict(list)
    sizes = (row.size, 10 * row.size)
    with contextlib.ExitStack() as stack:
        earlier = row.interface != "app" and choices.earlier
        offered = {OURS: True, PEER: row.has_peer and choices.server, _EARLIER: earlier}
        checkouts = {_EARLIER: choices.earlier}
        timers = {
            name: row.open(Sides(stack, choices, name == PEER, checkouts.get(name)))
            for name, is_offered in offered.items()
            if is_offered
        }
        names = list(timers)
        for timer in timers.values():
            timer(row.size, 0)
        for size in sizes:
            for run in range(1, choices.runs * row.repeats + 1):
                for name in names[run % len(names) :] + names[: run % len(names)]:
                    time.sleep(_PAUSE)
                    seconds[name, size].append(timers[name](size, size + run))

    def over(name: str) -> str:
        if name not in names:
            return ""
        pairs = (zip(seconds[name, size], seconds[OURS, size], strict=True) for size in sizes)
        return "; ".join(f"{statistics.median(a / b for a, b in some):.2f}" for some in pairs)

    small, large = (statistics.median(seconds[OURS, size]) for size in sizes)
    figures = (_time(small), _time(large), f"{large / small:.1f}", over(PEER), over(_EARLIER))
    return [row.feature, row.interface, f"{row.size:,} {row.unit}", *figures]


def features(choices: Choices) -> None:
    rows = [row for row in feature_rows.ROWS if row.is_among(choices.rows)]
    if not rows:
        names = ", ".join(row.name for row in feature_rows.ROWS)
        raise SystemExit(f"No row has that name. They are: {names}.")
    measured = []
    for row in rows:
        measured.append(_measure(row, choices))
        common.progress(" | ".join(measured[-1]))
    head = ("Feature", "through", "input", "time", "at ten times", "growth")
    peers = ("over llama-server", "over the earlier checkout")
    common.table(f"Features (runs: {choices.runs})", (*head, *peers), measured)
