"""Measured speed-ups, kept beside each draft."""

import statistics
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tui.library import pairing
from tui.library.info import ModelInfo
from tui.runner.events import draft_key
from tui.runner.home import Home
from tui.settings import OFF

if TYPE_CHECKING:
    from tui.bench.race import Lap


def by_workload(home: Home, target: ModelInfo) -> dict[str, dict[str, float]]:
    """Speed-ups by draft key, then by workload."""
    return home.state.read().races.get(target.key, {})


def overall(workloads: dict[str, float]) -> float | None:
    measured = [speedup for speedup in workloads.values() if speedup > 0]
    return statistics.geometric_mean(measured) if measured else None


def verdicts(home: Home, target: ModelInfo, models: Iterable[ModelInfo]) -> list[pairing.Verdict]:
    measured = {key: overall(some) for key, some in by_workload(home, target).items()}
    return pairing.candidates(target, models, {key: m for key, m in measured.items() if m})


def keep(home: Home, target: ModelInfo, laps: Sequence["Lap"]) -> None:
    from tui.bench.race import score

    with home.state.remember() as state:
        results = state.races.setdefault(target.key, {})
        for draft, workload in dict.fromkeys((lap.draft, lap.workload) for lap in laps):
            if draft != OFF and (result := score(laps, draft, workload)):
                results.setdefault(draft_key(draft), {})[workload] = round(result.speedup, 3)
