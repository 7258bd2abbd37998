"""The measured speed-ups, stored for each target and draft."""

import statistics
from collections.abc import Sequence

from tui.bench.race import Timing
from tui.bench.score import score
from tui.engine.draft import OFF
from tui.library import pairing
from tui.library.info import ModelInfo
from tui.store.state import StateFile

Speedups = dict[str, dict[str, float]]  # by draft key, then by workload


def measured(state: StateFile, target: ModelInfo) -> Speedups:
    return state.read().races.get(target.key, {})


def overall(workloads: dict[str, float]) -> float | None:
    speedups = [speedup for speedup in workloads.values() if speedup > 0]
    return statistics.geometric_mean(speedups) if speedups else None


def described(workloads: dict[str, float]) -> str:
    """A draft's speed-ups, each with what it was measured on."""
    speedups = ", ".join(f"{speedup:.2f}× on {name}" for name, speedup in workloads.items())
    return f"Raced: {speedups}." if workloads else ""


def verdicts(
    target: ModelInfo, models: Sequence[ModelInfo], speedups: Speedups
) -> list[pairing.Verdict]:
    means = {key: mean for key, workloads in speedups.items() if (mean := overall(workloads))}
    return pairing.candidates(target, models, means)


def store(state: StateFile, target: ModelInfo, timings: Sequence[Timing]) -> None:
    with state.remember() as stored:
        results = stored.races.setdefault(target.key, {})
        for draft, workload in dict.fromkeys((timing.draft, timing.workload) for timing in timings):
            if draft != OFF and (result := score(timings, draft, workload)):
                results.setdefault(draft.key, {})[workload] = round(result.speedup, 3)
