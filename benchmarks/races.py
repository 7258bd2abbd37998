"""How often a race between equal sides names a winner. The draft is the target, to be quick."""

import time

from benchmarks import common
from benchmarks.common import Choices
from benchmarks.speed import silence_lookup_alone
from tui.bench import suite
from tui.bench.race import RaceConfig, race
from tui.bench.score import score
from tui.config.settings import Sampling, Settings
from tui.engine.draft import LOOKUP, OFF
from tui.engine.engine import Engine
from tui.engine.jobs import CancelToken
from tui.session.models.racing import MAX_RUNS, TOKENS, is_decided
from tui.session.snapshot import Race

_RACES = 20


def _race(engine: Engine, cancel: CancelToken) -> Race:
    settings = Settings(sampling=Sampling(max_tokens=TOKENS))
    config = RaceConfig(suite.built_in()[-1:], (OFF, LOOKUP), settings, MAX_RUNS, cold=False)
    now, started = Race("", config), time.monotonic()

    def decided() -> bool:
        return is_decided(now, time.monotonic() - started)

    for event in race(engine, config, cancel, decided=decided):
        now = now.after(event)
    return now


def races(choices: Choices) -> None:
    with common.running(common.model(choices.draft)) as runner:
        runner.submit(lambda engine, _: silence_lookup_alone(engine)).result()
        done = [runner.submit(_race).result() for _ in range(_RACES)]
    winners = sum(race.outcome.is_clear for race in done)
    # As the other tables measure a prompt: the median of its first runs.
    ratios = [score(race.timings[: 2 * choices.runs], LOOKUP).speedup for race in done]
    row = (_RACES, winners, f"{min(ratios):.2f} to {max(ratios):.2f}")
    common.table("Equal sides", ("Races", "winners", f"ratio in {choices.runs} runs"), [row])
