"""Replies under a JSON schema, against replies to the same prompts without one."""

import itertools
import json
import statistics
import time
from collections import defaultdict

from benchmarks import common
from benchmarks.common import Choices
from tui.bench.race import RaceConfig, Timing, race
from tui.bench.suite import Case
from tui.config.settings import Sampling, Settings
from tui.engine.draft import LOOKUP, OFF, Draft, DraftModel
from tui.engine.request import Trials
from tui.message.parts import Turn

_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_TASKS = {
    "Return a JSON array of four planets. Give each a name, a diameter_km and a moon_count.": {
        "name": _TEXT,
        "diameter_km": _NUMBER,
        "moon_count": _NUMBER,
    },
    "As a JSON array, list three novels, each with a title, an author and a short summary.": {
        "title": _TEXT,
        "author": _TEXT,
        "summary": _TEXT,
    },
    "Give a JSON array of these orders, with customer, item and is_paid: Amara paid for a lamp, "
    "Jonas owes us for a desk, Mei paid for a chair, and Ravi has not paid for his rug.": {
        "customer": _TEXT,
        "item": _TEXT,
        "is_paid": {"type": "boolean"},
    },
}


def _list_of(fields: dict[str, object]) -> str:
    item = {"type": "object", "properties": fields, "required": list(fields)}
    return json.dumps({"type": "array", "items": item | {"additionalProperties": False}})


def schema(choices: Choices) -> None:
    drafts = [DraftModel(common.model(choices.draft)), LOOKUP, OFF]
    ratios: dict[tuple[Draft, str], list[float]] = defaultdict(list)

    def measure(trials: Trials) -> None:
        def speed(prompt: str, draft: Draft, wanted: str | None) -> float:
            sampling = Sampling(temperature=0, max_tokens=choices.tokens, json_schema=wanted)
            case = Case("json", (Turn.of("user", prompt),))
            config = RaceConfig([case], [draft], Settings(sampling=sampling), cold=False)
            (timing,) = race(trials, config)
            assert isinstance(timing, Timing), timing
            return timing.stats.tokens_per_second

        for prompt, run, draft in itertools.product(_TASKS, range(choices.runs), drafts):
            sides = [_list_of(_TASKS[prompt]), None]
            speeds = {side: speed(prompt, draft, side) for side in sides[:: (-1) ** run]}
            ratios[draft, prompt].append(speeds[sides[0]] / speeds[None])
            common.progress(f"{draft.label}: {speeds[sides[0]]:.1f} and {speeds[None]:.1f} tok/s")

    with common.running(common.model(choices.target)) as runner:
        started = time.perf_counter()
        runner.consult(lambda prompter: prompter.matchers(frozenset()).matcher("{}")).result()
        setting_up = time.perf_counter() - started
        runner.race(measure).result()
    rows = []
    for draft in drafts:
        each = [statistics.median(ratios[draft, prompt]) for prompt in _TASKS]
        rows.append((draft.label, f"{statistics.geometric_mean(each):.2f}", f"{min(each):.2f}"))
    title = f"Under a schema (runs: {choices.runs}; the first takes {setting_up:.1f} s to set up)"
    common.table(title, ("Draft", "over no schema", "worst prompt"), rows)
