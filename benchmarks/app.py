"""The app's speed of writing against that of `ask`, on the same prompts and in turns."""

import json
import statistics
import subprocess

from benchmarks import common
from benchmarks.common import Choices
from benchmarks.screen import environment, open_app, until
from tui.bench import suite
from tui.store.chats import Chats

_NEW_CHAT = "\x0e"


def app(choices: Choices) -> None:
    target, draft = common.model(choices.target), common.model(choices.draft)
    flags = ("-m", target.path, "-md", draft.path, "--temp", "0", "-n", str(choices.tokens))
    prompts = [case.turns[0].content for case in suite.built_in()]
    ratios: dict[str, list[float]] = {prompt: [] for prompt in prompts if "\n" not in prompt}
    with common.scratch() as home, open_app(home, *flags) as terminal:
        chats = Chats(home / "chats.db")
        terminal.wait_for(f"draft: {draft.label}", 300)
        for prompt in list(ratios) * choices.runs:
            command = [*common.COMMAND, "ask", *flags, "--json", prompt]
            asked = subprocess.run(command, env=environment(home), capture_output=True, check=True)
            terminal.drain(0.2)
            until(terminal, "tok/s", f"{prompt}\r")
            until(terminal, "· draft: ")
            terminal.send(_NEW_CHAT)
            terminal.drain(1)
            (stored,) = chats.summaries()
            speed = chats.load(stored.id).messages[1].details.stats.tokens_per_second
            chats.delete(stored.id)  # or lookup would quote it
            ratios[prompt].append(speed / json.loads(asked.stdout)["tokens_per_second"])
            common.progress(f"the app against ask: {ratios[prompt][-1]:.2f}")
    ratio = statistics.geometric_mean(map(statistics.median, ratios.values()))
    row = (len(ratios), choices.runs, f"{ratio:.2f}")
    common.table("The app against `ask`", ("Prompts", "runs", "ratio"), [row])
