"""Run the real loop and planner on recorded traces, with a clock that follows a cost curve.

    python -m benchmarks.replay TRACES.pickle [MODULE.CONSTANT=VALUE ...]
    python -m benchmarks.replay TRACES.pickle fit

A trace holds a draft's logits along the true reply only. After a wrong guess those stand in for
the logits off that path, which can only sway how much more is guessed in vain.
"""

import ast
import importlib
import math
import pickle
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.record import SEED
from tui.engine.costs import CostCurve
from tui.engine.drafters.lookup import Lookup
from tui.engine.drafters.model import ModelDrafter
from tui.engine.events import Round
from tui.engine.loop import Decoder
from tui.engine.odds import Odds
from tui.engine.planner import Planner
from tui.engine.sampling import Sampler
from tui.prompt.builder import Prompt
from tui.settings import Sampling

Trace = dict[str, Any]
VOCABULARY, END = 49152, 2
_WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 16)


def _curve(milliseconds: float, *multiples: float) -> dict[int, float]:
    return {w: milliseconds * m / 1000 for w, m in zip(_WIDTHS, (1, *multiples), strict=False)}


_SMALL = {1: 0.0075, 2: 0.0135, 4: 0.017, 32: 0.070}
MACHINES = {  # the target's costs and the draft's, as `calibrate` measured or, for the GPU, made up
    "Q8_0": (_curve(85, 1.35, 1.45, 1.65, 2.7, 2.7, 2.9, 2.7, 3.8, 3.8, 4.1, 5.3), _SMALL),
    "Q8_0, AVX2": (_curve(70, 1.37, 2.09, 2.14, 2.96, 2.96, 3.7, 3.7, 4.4, 4.45, 5.2, 6.9), _SMALL),
    "F16": (_curve(126, 1.06, 1.25, 1.25, 1.45, 1.65, 1.8, 2.1, 2.2, 2.5, 2.9, 3.6), _SMALL),
    "Q4_K_M": (_curve(42, 1.65, 2.3), _SMALL),
    "flat": ({w: 0.02 + w * 2e-4 for w in (*_WIDTHS, 24, 32)}, {1: 0.003, 32: 0.004}),
}


class Replayed:
    """A model and its vocabulary, played back from a trace. Passes advance a shared clock."""

    n_ctx, n_vocab, batch, rewindable = 4096, VOCABULARY, 128, True
    spaces_first_word = False

    def __init__(self, costs: dict[int, float], clock: list[float], draft: str | None) -> None:
        self.trace: Trace = {}
        self._costs, self._clock, self._draft = CostCurve(costs), clock, draft
        self._noise = np.random.default_rng(0)

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> np.ndarray:
        self._clock[0] += self._costs(len(tokens)) * self._noise.lognormal(-0.003, 0.08)
        logits = np.full((outputs, VOCABULARY), -100, np.float32)
        first = start + len(tokens) - outputs + 1 - len(self.trace["prompt"])
        for place, row in enumerate(logits, first):
            place = min(max(place, 0), len(self.trace["reply"]) - 1)
            if self._draft is None:
                row[self.trace["reply"][place]] = 0
            elif self._draft == "useless":
                row[self._noise.integers(10, VOCABULARY)] = 0
            else:
                ids, values = self.trace["drafts"][self._draft][place]
                row[ids] = values
        return logits

    def truncate(self, length: int) -> bool:
        return True

    def piece(self, token: int) -> bytes:
        return b""

    def ends_turn(self, token: int) -> bool:
        return token == END

    def is_control(self, token: int) -> bool:
        return False


def replay(traces: list[Trace], machine: str, draft: str | None) -> dict[str, float]:
    """The speed-up over plain decoding, by workload."""
    target_costs, draft_costs = MACHINES[machine]
    clock = [0.0]
    target: Any = Replayed(target_costs, clock, None)
    small: Any = Replayed(draft_costs, clock, draft)
    planner = Planner(CostCurve(target_costs), sorted(target_costs), Odds())
    planner.lookup = Lookup()
    if draft:
        costs = CostCurve(draft_costs)
        planner.draft = ModelDrafter(small, VOCABULARY, costs, lambda: clock[0])
        planner.odds.reassess([draft != "useless"] * 16)
    decoder = Decoder(target, target, planner, lambda: clock[0])
    gains = defaultdict(list)
    for trace in traces:
        target.trace = small.trace = trace
        sampling = Sampling(temperature=trace["temperature"], max_tokens=len(trace["reply"]))
        *_, last = decoder.generate(Prompt("", trace["prompt"]), sampling, SEED)
        assert isinstance(last, Round)
        gains[trace["workload"]].append(last.stats.tokens_per_second * target_costs[1])
    return {workload: statistics.geometric_mean(values) for workload, values in gains.items()}


def fit(traces: list[Trace]) -> None:
    """Print the log-odds of each kind of guess, for the priors in `tui.engine.odds`."""
    from tui.engine import odds

    outcomes = defaultdict(list)
    for trace in traces:
        sampler = Sampler(Sampling(temperature=trace["temperature"]), SEED)
        small: Any = Replayed(_SMALL, [0.0], next(iter(trace["drafts"])))
        small.trace, tokens = trace, list(trace["prompt"])
        drafters = Lookup(), ModelDrafter(small, VOCABULARY, CostCurve(_SMALL))
        for drafter in drafters:
            drafter.begin(tokens, sampler)
        for truth in trace["reply"]:
            hint, own = (drafter.propose(tokens) for drafter in drafters)
            assert own
            judged = [(odds.draft_case(own, hint), own), (odds.ask_case(hint), own)]
            if hint:
                judged.append((odds.lookup_case(hint), hint))
                if hint.token != own.token:
                    judged.append((odds.contested_case(own, hint), hint))
            for case, proposal in judged:
                outcomes[case.name].append((proposal.token == truth, case.prior))
            tokens.append(truth)
            for drafter in drafters:
                drafter.commit(tokens)
    for name, seen in sorted(outcomes.items()):
        hits = sum(hit for hit, _ in seen)
        found = math.log((hits + 0.5) / (len(seen) - hits + 0.5))
        print(f"{name:16} {len(seen):5} seen  {found:5.1f}  prior {seen[0][1]:5.1f}")


def main(path: str, *arguments: str) -> None:
    traces = pickle.loads(Path(path).read_bytes())
    if arguments == ("fit",):
        fit(traces)
        return
    for argument in arguments:
        name, value = argument.split("=")
        module, constant = name.split(".")
        setattr(importlib.import_module(f"tui.engine.{module}"), constant, ast.literal_eval(value))
    for machine in MACHINES:
        for draft in (None, *traces[0]["drafts"], "useless"):
            for temperature in (0.0, 0.8):
                gains = replay(
                    [t for t in traces if t["temperature"] == temperature], machine, draft
                )
                cells = " ".join(f"{name} {gain:.2f}" for name, gain in gains.items())
                mean = statistics.geometric_mean(gains.values())
                print(f"{machine:11}{draft or 'lookup':11}T={temperature}  {mean:.3f}  {cells}")


if __name__ == "__main__":
    main(*sys.argv[1:])
