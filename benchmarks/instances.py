"""Returning to a running app, what its relay costs, and `ask` on its model."""

import contextlib
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks import common
from benchmarks.common import Choices
from benchmarks.screen import Row, environment, open_app, until
from tests.support.terminal import CTRL_Q, Terminal, kill
from tui.store.chats import Chats

_STORY = "Write a long story about a whale."
_QUESTIONS = ("Why is the sky blue?", "Name a prime.", "What is a tuple?", "Who wrote Emma?")
_READY = "· draft: (?!lookup|off)"
Flags = tuple[str, ...]


def _first_token(home: Path, flags: Flags, question: str) -> tuple[float, float]:
    """Seconds from the start of the process, and its peak of resident megabytes."""
    command, started = [*common.COMMAND, "ask", "-q", *flags, question], time.perf_counter()
    with subprocess.Popen(command, env=os.environ | environment(home), stdout=-1) as asked:
        asked.stdout.read(1)
        seconds = time.perf_counter() - started
        status = Path(f"/proc/{asked.pid}/status").read_text()
        asked.stdout.read()
    return seconds, int(status.split("VmHWM:")[1].split()[0]) / 1024


def _lending(home: Path, flags: Flags, runs: int) -> Iterator[Row]:
    """Alone, it has another home, and the model's file is in the page cache."""
    flags, sides = (*flags, "-n", "3"), defaultdict(list)
    with common.scratch() as other:
        for each in (other, home):
            _first_token(each, flags, "Hello")  # which calibrates, or reads the system prompt
        for question in (_QUESTIONS * runs)[:runs]:
            for name, each in (("alone", other), ("beside an app", home)):
                sides[name].append(_first_token(each, flags, question))
    for name, figures in sides.items():
        seconds, megabytes = map(statistics.median, zip(*figures, strict=True))
        yield f"`ask`'s first token, {name}", f"{seconds:.2f} s, {megabytes:.0f} MB"


def _returning(home: Path, terminal: Terminal, runs: int) -> Iterator[Row]:
    """A terminal that isn't read is frozen."""
    until(terminal, "tok/s", f"{_STORY}\r")
    with contextlib.ExitStack() as terminals:
        for is_frozen in (False, True):
            waits = []
            for _ in range(runs):
                if not is_frozen:
                    terminal.hang_up()
                    terminal.process.wait()
                started, terminal = time.perf_counter(), terminals.enter_context(open_app(home))
                until(terminal, "for commands")
                waits.append(time.perf_counter() - started)
            connection = "frozen" if is_frozen else "closed"
            yield (
                f"Return in mid-reply, from a {connection} connection",
                f"{statistics.median(waits):.2f} s",
            )


def _writing(checkout: Path, home: Path, flags: Flags) -> tuple[float, float]:
    """Tokens a second, and then milliseconds from a key to the screen during a reply."""
    command, pauses = (sys.executable, "-P", "-m", "tui", *flags, "-n", "96"), random.Random(0)
    variables = environment(home) | {"PYTHONPATH": str(checkout)}
    with Terminal(*command, size=(120, 36), env=variables) as terminal:
        terminal.wait_for(_READY, 300)
        terminal.drain(1)
        until(terminal, "tok/s", f"{_STORY}\r")
        until(terminal, "· draft: ")
        until(terminal, "tok/s", "Go on.\r")
        echoes = []
        for letter in map(chr, range(0x430, 0x450)):
            terminal.drain(pauses.uniform(0.01, 0.05))
            echoes.append(1000 * until(terminal, letter, letter))
        terminal.send(f"\x15{CTRL_Q}")
        while terminal.process.poll() is None:
            terminal.read(0.05)
    chats = Chats(home / "chats.db")
    (stored,) = chats.summaries()
    speed = chats.load(stored.id).messages[1].details.stats.tokens_per_second
    chats.delete(stored.id)  # or lookup would quote it
    return speed, statistics.median(echoes)


def _against(earlier: Path, home: Path, flags: Flags, runs: int) -> Iterator[Row]:
    checkouts, pairs = (Path(__file__).parents[1], earlier), []
    for run in range(runs):
        got = {each: _writing(each, home, flags) for each in checkouts[:: -1 if run % 2 else 1]}
        pairs.append([got[each] for each in checkouts])
        common.progress(str(pairs[-1]))
    for index, name in enumerate(("Tokens a second", "Key to screen, ms")):
        ours = statistics.median(now[index] for now, _ in pairs)
        ratio = statistics.median(now[index] / then[index] for now, then in pairs)
        yield name, f"{ours:.1f}, {ratio:.2f} of the earlier checkout's"


def instances(choices: Choices) -> None:
    target, draft = common.model(choices.target), common.model(choices.draft)
    flags = ("-m", target.path, "-md", draft.path, "--temp", "0")
    with common.scratch() as home:
        with open_app(home, *flags) as terminal:
            terminal.wait_for(_READY, 300)
            app = terminal.app
            rows = [*_lending(home, flags, choices.runs), *_returning(home, terminal, choices.runs)]
            kill(app)
        (home / "again").mkdir()
        if choices.earlier:
            rows += _against(choices.earlier, home / "again", flags, choices.runs)
    common.table(f"A running app (runs: {choices.runs})", ("Measure", "result"), rows)
