"""The app's and the server's speed of writing against `ask`'s, on the same prompts and in turns.

Each reply is from a new process, as `ask`'s is. A virtual machine's host takes back what an ended
process has freed, on the same cores and for half a minute. That slows a process that was running,
and not one that reuses the memory.
"""

import itertools
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

from benchmarks import common, serving
from benchmarks.common import Choices
from benchmarks.screen import environment, open_app, until
from tui.bench import suite
from tui.store.chats import Chats

Flags = tuple[str, ...]


def _by_ask(home: Path, flags: Flags, prompt: str) -> float:
    command = [*common.COMMAND, "ask", *flags, "--json", prompt]
    asked = subprocess.run(command, env=environment(home), capture_output=True, check=True)
    return json.loads(asked.stdout)["tokens_per_second"]


def _in_the_app(home: Path, flags: Flags, prompt: str) -> float:
    with open_app(home, *flags) as terminal:
        terminal.wait_for("· draft: (?!lookup|off)", 300)
        terminal.drain(0.5)
        until(terminal, "tok/s", f"{prompt}\r")
        until(terminal, "· draft: ")
        terminal.drain(0.6)
    chats = Chats(home / "chats.db")
    (stored,) = chats.summaries()
    speed = chats.load(stored.id).messages[1].details.stats.tokens_per_second
    chats.delete(stored.id)  # or lookup would quote it
    return speed


def _served(home: Path, flags: Flags, prompt: str) -> float:
    with serving.serving(home, *flags) as (url, _):
        return list(serving.chunks(url, prompt))[-1]["timings"]["predicted_per_second"]


_SIDES = {"ask": _by_ask, "The app": _in_the_app, "The server, streaming": _served}


def app(choices: Choices) -> None:
    target, draft = common.model(choices.target), common.model(choices.draft)
    flags = ("-m", target.path, "-md", draft.path, "--temp", "0", "-n", str(choices.tokens))
    flags += ("-c", "1024")  # which only shortens each start
    prompts = [case.turns[0].content for case in suite.built_in()]
    prompts, names = [prompt for prompt in prompts if "\n" not in prompt], list(_SIDES)
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    orders = list(itertools.permutations(names))
    with common.scratch() as home:
        _by_ask(home, flags, "Hello")  # so that no side has the first calibration to itself
        for run, (index, prompt) in itertools.product(range(choices.runs), enumerate(prompts)):
            order = orders[(run * len(prompts) + index) % len(orders)]
            speeds = {name: _SIDES[name](home, flags, prompt) for name in order}
            for name in names:
                ratios[name, prompt].append(speeds[name] / speeds["ask"])
            common.progress(", ".join(f"{name}: {speeds[name]:.1f}" for name in names))
    rows = []
    for name in names[1:]:
        each = [statistics.median(ratios[name, prompt]) for prompt in prompts]
        spread = f"{min(each):.2f} to {max(each):.2f}"
        rows.append((name, f"{statistics.geometric_mean(each):.2f}", spread))
    title = f"Against `ask` (prompts: {len(prompts)}, runs: {choices.runs})"
    common.table(title, ("Side", "ratio", "by prompt"), rows)
