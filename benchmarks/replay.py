"""Run the real loop and planner on recorded traces, with a clock that follows a made-up machine.

    python -m benchmarks.replay TRACES.pickle [MODULE.CONSTANT=VALUE ...]
    python -m benchmarks.replay TRACES.pickle fit

A trace holds a draft's logits along the true reply only. After a wrong guess those stand in for
the logits off that path, which can only sway how much more is guessed in vain. It holds none of
the target's logits off that path either, so token recycling is left out.
"""

import ast
import importlib
import math
import pickle
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.record import SEED, TOKENS
from tests.support.machines import Capturing, Mixture, Stalling, Steady, TurningBusy
from tests.support.scripted import Rig, Weightless
from tui.config.settings import Sampling
from tui.decoding.calibration import WIDTHS
from tui.decoding.costs import CostCurve, DrafterCosts
from tui.decoding.drafters.draft_model import ModelDrafter
from tui.decoding.drafters.lookup import LookupDrafter
from tui.decoding.drafters.protocol import DRAFT, Drafter
from tui.decoding.events import Round
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.planning import acceptance
from tui.decoding.planning.planner import DraftSetup
from tui.decoding.sampling import Sampler
from tui.prompt.prompt import Prompt

Trace = dict[str, Any]
Curve = dict[int, float]
Timing = Callable[[Sequence[int], float], float]
VOCABULARY, END = 49152, 2
_NOISE = 0.08


def _curve(milliseconds: float, *multiples: float, widths: Sequence[int] = WIDTHS) -> Curve:
    return {w: milliseconds * m / 1000 for w, m in zip(widths, (1, *multiples), strict=True)}


class Machine(NamedTuple):
    calibration: Curve  # what the planner is told
    target: Callable[[], Timing]
    draft: Curve


# The first two are measured on our kernels, and the rest are made up.
_Q8 = _curve(80, 1.02, 1.03, 1.07, 1.22, 1.33, 1.48, 1.66, 1.87, 2.0, 2.4, 3.1, 4.5, 6.0)
_Q4 = _curve(50, 1.08, 1.3, 1.56, 1.88, 2.25, 2.55, 2.9, 3.25, 3.6, 4.3, 5.6, 8.6, 11.0)
_SMALL = _curve(8.5, 1.08, 1.16, 1.28, 1.54, 1.87, 5.4, widths=(1, 2, 3, 4, 6, 8, 32))
_FLAT, _FLAT_DRAFT = {w: 0.02 + w * 2e-4 for w in WIDTHS}, {1: 0.003, 32: 0.004}
_WRONG = {w: seconds * (1, 0.7, 1.3)[(w > 1) + (w > 4)] for w, seconds in _Q4.items()}
MACHINES = {
    "Q8_0": Machine(_Q8, lambda: Steady(_Q8, _NOISE), _SMALL),
    "Q4_K_M": Machine(_Q4, lambda: Steady(_Q4, _NOISE), _SMALL),
    "30% wrong": Machine(_WRONG, lambda: Steady(_Q4, _NOISE), _SMALL),
    "busy": Machine(_Q4, lambda: TurningBusy(_Q4, _NOISE, spell=5), _SMALL),
    "stalls": Machine(_Q4, lambda: Stalling(_Q4, _NOISE / 2, share=0.03), _SMALL),
    "flat": Machine(_FLAT, lambda: Steady(_FLAT, _NOISE), _FLAT_DRAFT),
    "CUDA": Machine(_FLAT, lambda: Capturing(_FLAT, 0.02, 0.4, 0.6), _FLAT_DRAFT),
    "experts": Machine(_FLAT, lambda: Mixture(_FLAT, _NOISE), _FLAT_DRAFT),
}


class Replayed(Weightless):
    """A model and its vocabulary, played back from a trace. Passes advance a shared clock."""

    n_ctx, n_vocab, batch, adds_space_prefix = 4096, VOCABULARY, 128, False

    def __init__(self, trace: Trace, timing: Timing, clock: list[float], draft: str | None) -> None:
        self.skipped: Callable[[], int] = lambda: 0
        self._trace, self._timing, self.clock, self._draft = trace, timing, clock, draft
        self._noise = np.random.default_rng(0)

    def decode(self, tokens: Sequence[int], start: int, outputs: int) -> np.ndarray:
        self.clock[0] += self._timing(tokens, self.clock[0])
        reply, read = self._trace["reply"], len(self._trace["prompt"]) - self.skipped()
        logits = np.full((outputs, VOCABULARY), -100, np.float32)
        for place, row in enumerate(logits, start + len(tokens) - outputs + 1 - read):
            place = min(max(place, 0), len(reply) - 1)
            if self._draft is None:
                row[reply[place]] = 0
            elif self._draft == "useless":
                row[self._noise.integers(10, VOCABULARY)] = 0
            else:
                windows = self._trace["drafts"][self._draft]
                window = max((n for n in windows if n <= read), default=min(windows))
                ids, values = windows[window][place]
                row[ids] = values
        return logits

    def snapshot(self) -> bytearray:
        return bytearray()

    def piece(self, token: int) -> bytes:
        return b""

    def ends_turn(self, token: int) -> bool:
        return token == END

    def is_control(self, token: int) -> bool:
        return False


def _drafter(
    trace: Trace, machine: Machine, draft: str, clock: list[float], costs: CostCurve
) -> ModelDrafter:
    small: Any = Replayed(trace, Steady(machine.draft, _NOISE), clock, draft)
    meter = DrafterCosts(machine.draft, lambda: costs.slowdown, lambda: clock[0])
    drafter = ModelDrafter(small, VOCABULARY, meter)
    small.skipped = lambda: drafter.skipped
    return drafter


def _speed(
    trace: Trace,
    timing: Timing,
    costs: CostCurve,
    setup: DraftSetup,
    clock: list[float],
    tokens: int,
) -> float:
    target: Any = Replayed(trace, timing, clock, None)
    length = min(len(trace["reply"]), tokens)
    sampling = Sampling(temperature=trace["temperature"], max_tokens=length, seed=SEED)
    target.costs = dict.fromkeys(WIDTHS, 1.0)  # only its widths count
    rig = Rig(target, target)
    rig.target.costs, rig.setups = costs, [setup]
    *_, last = rig.generate(Prompt("", trace["prompt"]), sampling)
    assert isinstance(last, Round)
    return last.stats.tokens_per_second


def _plain_seconds(timing: Timing, start: float, end: float) -> float:
    """A token's, had plain decoding run over this stretch of the machine's time."""
    spells = np.linspace(start, end, 20)
    return statistics.harmonic_mean(
        [statistics.fmean(timing([0], now) for _ in range(50)) for now in spells]
    )


def replay(
    traces: list[Trace],
    machine: Machine,
    draft: str | None,
    tokens: int = TOKENS,
) -> list[float]:
    """Each trace's speed-up over plain decoding. Only the costs carry over from one to the next."""
    costs, timing, clock, gains = CostCurve(machine.calibration), machine.target(), [0.0], []
    plain = machine.target()
    for trace in traces:
        drafters: list[Drafter] = [LookupDrafter()]
        setup = DraftSetup(drafters)
        if draft:
            drafters.append(_drafter(trace, machine, draft, clock, costs))
            setup.acceptance.reassess(DRAFT, [draft != "useless"] * 16)
        speed = _speed(trace, timing, costs, setup, clock, tokens)
        picks = min(len(trace["reply"]), tokens) - 1
        gains.append(speed * _plain_seconds(plain, clock[0] - picks / speed, clock[0]))
    return gains


def fit(traces: list[Trace]) -> None:
    """Print the log-odds of each kind of guess, beside its prior."""
    outcomes = defaultdict(list)
    for trace in traces:
        sampler = Sampler(Sampling(temperature=trace["temperature"]), SEED)
        tokens, name = list(trace["prompt"]), next(iter(trace["drafts"]))
        drafters = LookupDrafter(), _drafter(trace, MACHINES["Q8_0"], name, [0.0], CostCurve(_Q8))
        for drafter in drafters:
            drafter.begin(tokens, sampler, HiddenStates())
        for truth in trace["reply"]:
            looked_up, (neural,) = (drafter.propose(tokens) for drafter in drafters)
            free = next(iter(looked_up), None)
            judged = [
                (acceptance.neural_feature(neural, free), neural),
                (acceptance.expected_feature(DRAFT, free), neural),
            ]
            if free:
                judged.append((acceptance.free_feature(free), free))
                if free.token != neural.token:
                    judged.append((acceptance.contested_feature(neural, free), free))
            for feature, proposal in judged:
                outcomes[feature.name].append((proposal.token == truth, feature.prior))
            tokens.append(truth)
            for drafter in drafters:
                drafter.commit(tokens)
    for name, seen in sorted(outcomes.items()):
        hits, prior = sum(hit for hit, _ in seen), statistics.fmean(prior for _, prior in seen)
        found = math.log((hits + 0.5) / (len(seen) - hits + 0.5))
        print(f"{name:20} {len(seen):5} seen  {found:5.1f}  prior {prior:5.1f}")


def main(path: str, *arguments: str) -> None:
    traces = pickle.loads(Path(path).read_bytes())
    if arguments == ("fit",):
        fit(traces)
        return
    for argument in arguments:
        name, value = argument.split("=")
        module, _, constant = name.rpartition(".")
        setattr(
            importlib.import_module(f"tui.decoding.{module}"), constant, ast.literal_eval(value)
        )
    print(f"{'':36}mean (worst) for replies of 20, 64 and {TOKENS} tokens")
    for name, machine in MACHINES.items():
        for draft in (None, *traces[0]["drafts"], "useless"):
            runs = (replay(traces, machine, draft, tokens) for tokens in (20, 64, TOKENS))
            cells = (f"{statistics.geometric_mean(gains):.3f} ({min(gains):.2f})" for gains in runs)
            print(f"{name:11}{(draft or 'lookup')[-24:]:25}{'  '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
