"""The app's speed of writing against that of `ask`, on the same prompts and in turns."""

import json
import statistics
import subprocess
from pathlib import Path

from benchmarks import common
from benchmarks.common import Choices
from benchmarks.screen import environment, open_app, until
from tui.bench import suite
from tui.store.chats import Chats


def _in_the_app(home: Path, flags: tuple[str, ...], draft: str, prompt: str) -> float:
    """In a new process, as `ask` is.

    A virtual machine's host takes back what an ended process has freed, on the same cores and for
    half a minute. That slows a process that was running, and not one that reuses the memory.
    """
    with open_app(home, *flags) as terminal:
        terminal.wait_for(f"draft: {draft}", 300)
        terminal.drain(1)
        until(terminal, "tok/s", f"{prompt}\r")
        until(terminal, "· draft: ")
        terminal.drain(1)
    chats = Chats(home / "chats.db")
    (stored,) = chats.summaries()
    speed = chats.load(stored.id).messages[1].details.stats.tokens_per_second
    chats.delete(stored.id)  # or lookup would quote it
    return speed


def app(choices: Choices) -> None:
    target, draft = common.model(choices.target), common.model(choices.draft)
    flags = ("-m", target.path, "-md", draft.path, "--temp", "0", "-n", str(choices.tokens))
    prompts = [case.turns[0].content for case in suite.built_in()]
    ratios: dict[str, list[float]] = {prompt: [] for prompt in prompts if "\n" not in prompt}
    with common.scratch() as home:
        for prompt in list(ratios) * choices.runs:
            command = [*common.COMMAND, "ask", *flags, "--json", prompt]
            asked = subprocess.run(command, env=environment(home), capture_output=True, check=True)
            speed = _in_the_app(home, flags, draft.label, prompt)
            ratios[prompt].append(speed / json.loads(asked.stdout)["tokens_per_second"])
            common.progress(f"the app against ask: {ratios[prompt][-1]:.2f}")
    ratio = statistics.geometric_mean(map(statistics.median, ratios.values()))
    row = (len(ratios), choices.runs, f"{ratio:.2f}")
    common.table("The app against `ask`", ("Prompts", "runs", "ratio"), [row])
