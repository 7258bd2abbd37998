"""Speed over plain decoding, by the wall clock."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace

from benchmarks import common
from benchmarks.common import Choices
from tui.bench import suite
from tui.bench.race import RaceConfig, Timing, race
from tui.bench.score import score
from tui.config.settings import Sampling, Settings
from tui.engine.draft import LOOKUP, OFF, Draft, DraftModel
from tui.engine.engine import Engine
from tui.engine.request import Trials

_CONTROL = LOOKUP


def _with_control(trials: Trials) -> Trials:
    """Make "lookup only" a second side of plain decoding, which shows the machine's noise."""
    return trials._replace(
        setup=lambda draft, wanted: trials.setup(OFF if draft == _CONTROL else draft, wanted)
    )


def timings(
    runner: Engine,
    cases: Sequence[suite.Case],
    drafts: Sequence[Draft],
    choices: Choices,
) -> list[Timing]:
    settings = Settings(sampling=Sampling(temperature=0, max_tokens=choices.tokens))

    def measure(trials: Trials) -> list[Timing]:
        done = []
        for timing in race(
            _with_control(trials),
            RaceConfig(cases, [OFF, *drafts], settings, choices.runs, cold=False),
        ):
            assert isinstance(timing, Timing), timing
            done.append(timing)
            speed = f"{timing.stats.tokens_per_second:.1f} tok/s"
            common.progress(f"{timing.workload}, {timing.draft.label}: {speed}")
        return done

    return runner.race(measure).result()


def report(title: str, done: Sequence[Timing], drafts: Sequence[Draft]) -> None:
    workloads = list(dict.fromkeys(timing.workload for timing in done))
    rows = []
    for draft in drafts:
        whole, plain = score(done, draft), score(done, OFF)
        assert whole and plain
        parts = (score(done, draft, workload) for workload in workloads)
        cases = {timing.case for timing in done}
        each = (score([timing for timing in done if timing.case == case], draft) for case in cases)
        rows.append(
            [
                "plain again" if draft == _CONTROL else draft.label,
                *(f"{part.speedup:.2f}" if part else "-" for part in parts),
                f"**{whole.speedup:.2f}**",
                f"{min(result.speedup for result in each if result):.2f}",
                f"{plain.tokens_per_second:.1f}",
                "yes" if whole.same_text else "no",
            ]
        )
    head = ["Draft", *workloads, "all", "worst prompt", "plain tok/s", "same text"]
    common.table(title, head, rows)


def _scenario(
    title: str,
    choices: Choices,
    target: str,
    kinds: Sequence[str],
    cases: Sequence[suite.Case] = (),
) -> None:
    small = common.model(choices.draft)
    with common.scratch() as folder:
        known = {
            "model": lambda: DraftModel(small),
            "useless": lambda: DraftModel(common.useless_draft(small, folder)),
            "control": lambda: _CONTROL,
        }
        drafts = [known[kind]() for kind in kinds]
        with common.running(common.model(target)) as runner:
            done = timings(runner, cases or suite.built_in(), drafts, choices)
    report(f"{title} (runs: {choices.runs})", done, drafts)


def worst(choices: Choices) -> None:
    """Where guessing is likeliest to lose: on the prompts given, or else in three hard settings."""
    if choices.prompts:
        cases = suite.from_file(choices.prompts)
        _scenario(choices.prompts.name, choices, choices.target, ("model", "control"), cases)
        return
    kinds, cases = ("model", "useless", "control"), suite.built_in()[::2]
    _scenario("Replies of 20 tokens", replace(choices, tokens=20), choices.target, kinds)
    _scenario("A useless draft", choices, choices.target, kinds[1:], cases=cases)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            short = replace(choices, tokens=24)
            _scenario(
                "With a core taken, 24 tokens", short, choices.target, kinds[::2], cases=cases
            )
        finally:
            rival.kill()
