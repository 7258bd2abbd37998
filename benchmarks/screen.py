"""The app as a terminal sees it, at 120×36 in 256 colours."""

import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks import common, paced
from benchmarks.common import Choices
from tests.support.chats import store
from tests.support.terminal import ESCAPE, F9, Terminal
from tui.selftest import tiny
from tui.store.chats import Chats

Row = tuple[str, str]
_F8 = "\x1b[19~"


def environment(home: Path) -> dict[str, str]:
    return {"DRAFTDECK_HOME": str(home), "SSH_TTY": "pty", "COLORTERM": ""}


def open_app(home: Path, *flags: object, pace: int | str = 0) -> Terminal:
    command = (sys.executable, "-m", "benchmarks.paced", pace) if pace else common.COMMAND
    return Terminal(*command, *flags, size=(120, 36), env=environment(home))


def until(app: Terminal, text: str, keys: str = "", patience: float = 60) -> float:
    """Seconds from pressing keys until the terminal receives some text."""
    started, seen = time.perf_counter(), len(app.output)
    app.send(keys)
    while text.encode() not in app.output[seen:]:
        app.read(0.05)
        if time.perf_counter() - started > patience:
            raise TimeoutError(f"{text} never came:\n{app.text}")
    return time.perf_counter() - started


def cpu_seconds(terminal: Terminal) -> float:
    """The app's and its relay's."""
    relay = psutil.Process(terminal.process.pid)
    return sum(relay.cpu_times()[:2] + terminal.app.cpu_times()[:2])


def _load(app: Terminal, seconds: float) -> tuple[float, float]:
    """Per cent of a core, and kB a second to the terminal."""
    cpu, sent = cpu_seconds(app), len(app.output)
    app.drain(seconds)
    busy = cpu_seconds(app) - cpu
    return 100 * busy / seconds, (len(app.output) - sent) / seconds / 1000


def _percentile(values: list[float]) -> float:
    return statistics.quantiles(values, n=20)[-1]


def _lag(app: Terminal, seconds: float) -> float:
    """Milliseconds from a token being due until the terminal has it, at the 95th percentile."""
    lags: dict[int, float] = {}
    old, end = set(paced.STAMP.findall(app.output)), time.monotonic() + seconds
    while time.monotonic() < end:
        for stamp in set(paced.STAMP.findall(app.read(0.05))) - old:
            lags.setdefault(int(stamp), paced.now() - int(stamp))
    return _percentile(list(lags.values()))


def _starts(home: Path, model: Path) -> Iterator[Row]:
    frames, helps = [], []
    for _ in range(7):
        with open_app(home, "-m", model) as app:
            frames.append(until(app, "for commands"))
        started = time.perf_counter()
        subprocess.run([*common.COMMAND, "--help"], capture_output=True, check=True)
        helps.append(time.perf_counter() - started)
    yield "First frame", f"{statistics.median(frames):.2f} s"
    yield "`--help`", f"{statistics.median(helps):.2f} s"


def _streams(home: Path, model: Path) -> Iterator[Row]:
    for count, pace in ((20, 20), (20, 300), (2000, 300)):
        common.progress(f"{count} messages at {pace} tokens a second")
        store(Chats(home / "chats.db"), *("Show me.", paced.TEXT) * (count // 2), title="long")
        with open_app(home, "-m", model, "--continue", pace=pace) as app:
            app.wait_for("draft: lookup only")
            until(app, " T", "go\r")
            app.drain(2)
            if pace == 20:
                cpu, sent = _load(app, 20)
                yield "Streaming 20 tokens a second", f"{sent:.1f} kB/s, {cpu:.1f}% of a core"
            else:
                yield f"Lag at 300 tokens a second, {count} messages", f"{_lag(app, 10):.0f} ms"
    opens = []
    for _ in range(5):
        with open_app(home, "-m", model, "--continue") as app:
            opens.append(until(app, "Chat · long"))
    yield "Start with a chat of 2,000 messages open", f"{statistics.median(opens):.2f} s"


def _real(home: Path, choices: Choices) -> Iterator[Row]:
    target, draft = common.model(choices.target), common.model(choices.draft)
    (home / "models").mkdir()
    (home / "models" / Path(draft.path).name).symlink_to(draft.path)
    flags = ("-m", target.path, "-md", draft.path, "--temp", "0", "-n", "128")
    rng = random.Random(0)
    with open_app(home, *flags) as app:
        app.wait_for(f"draft: {draft.label}", 300)
        app.drain(3)
        cpu, sent = _load(app, 20)
        yield "Idle", f"{sent:.2f} kB/s, {cpu:.1f}% of a core"
        switches = []
        for _ in range(10):
            until(app, "draft: lookup only", _F8)
            app.drain(0.2)
            switches.append(1000 * until(app, f"draft: {draft.label}", F9))
            app.drain(0.2)
        yield "Switch to a loaded draft", f"{statistics.median(switches):.0f} ms"
        until(app, "tok/s", "Write a long story about a whale.\r")
        echoes = []
        for number in range(60):
            app.drain(rng.uniform(0.02, 0.1))
            echoes.append(1000 * until(app, chr(0x430 + number), chr(0x430 + number)))
        yield "Key to screen while generating", f"{_percentile(echoes):.0f} ms"
        app.send("\x15\x0e")  # clear the box, and start a new chat
        app.drain(1)
        until(app, "Prefill ", f"\x1b[200~{paced.TEXT * 20}\x1b[201~\r")
        app.drain(1)
        yield "Esc in a long prompt", f"{1000 * until(app, 'draft: ', ESCAPE):.0f} ms"


def screen(choices: Choices) -> None:
    with common.scratch() as home:
        model = tiny.write(home / "tiny.gguf", context=8192)
        rows = [*_starts(home, model), *_streams(home, model), *_real(home, choices)]
    common.table("The screen", ("Measure", "result"), rows)
