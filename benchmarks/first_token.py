"""The wait for the first token: after typing in the app, and after a restart of the server."""

import shutil
import statistics
import time
from pathlib import Path

from benchmarks import common, serving
from benchmarks.common import Choices
from benchmarks.screen import open_app, until

_WORDS_A_TOKEN = 0.7
_PASTE_TOKENS, _PREFIX_TOKENS = 1000, 8000
_QUESTION, _TYPING_SECONDS = "Which of these points matters most, and why do you think so?", 15


def _text(choices: Choices, tokens: int) -> str:
    return " ".join(common.real_text(choices).split()[: int(tokens * _WORDS_A_TOKEN)])


def _flags(choices: Choices, context: int) -> tuple[object, ...]:
    target, draft = common.model(choices.target), common.model(choices.draft)
    return ("-m", target.path, "-md", draft.path, "-c", context, "--temp", 0)


def _type_and_send(choices: Choices, home: Path, read_ahead: bool) -> tuple[float, float]:
    """Seconds from Enter to the first token, and the 95th percentile from a key to the screen."""
    (home / "config.toml").write_text(f"read_ahead = {str(read_ahead).lower()}", encoding="utf-8")
    shutil.rmtree(home / "unsent", ignore_errors=True)  # the last run was killed
    with open_app(home, *_flags(choices, 2048), "-n", 2) as app:
        app.wait_for("· draft: (?!lookup|off)", 300)
        app.drain(1)
        app.send(f"\x1b[200~{_text(choices, _PASTE_TOKENS)}\x1b[201~")
        lags, pace = [], _TYPING_SECONDS / len(_QUESTION)
        for count in range(1, len(_QUESTION) + 1):
            started = time.perf_counter()
            app.send(_QUESTION[count - 1])
            while _QUESTION[max(count - 4, 0) : count].rstrip() not in app.text:
                app.read(0.005)
            lags += [time.perf_counter() - started] if _QUESTION[count - 1] != " " else []
            app.drain(max(started + pace - time.perf_counter(), 0))
        return until(app, "tok/s", "\r"), statistics.quantiles(lags, n=20)[-1]


def typing(choices: Choices) -> None:
    """The reply has two tokens, and the wait ends when its speed is on the screen."""
    found: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    with common.scratch() as home:
        for run in range(choices.runs):
            for read_ahead in (True, False)[:: -1 if run % 2 else 1]:
                found[read_ahead].append(_type_and_send(choices, home, read_ahead))
                common.progress(f"read-ahead {read_ahead}: {found[read_ahead][-1]}")
    rows = []
    for read_ahead, runs in found.items():
        share = statistics.median(a[0] / b[0] for a, b in zip(runs, found[False], strict=True))
        wait, lag = map(statistics.median, zip(*runs, strict=True))
        rows.append((read_ahead, f"{wait:.2f} s", f"{share:.3f}", f"{1000 * lag:.0f} ms"))
    head = ("Read-ahead", "Enter to first token", "over that without", "key to screen")
    common.table(f"A paste and a typed question (runs: {choices.runs})", head, rows)


def restart(choices: Choices) -> None:
    system = {"role": "system", "content": _text(choices, _PREFIX_TOKENS)}

    def wait(url: str, question: str) -> tuple[float, int]:
        messages, started = [system, {"role": "user", "content": question}], time.perf_counter()
        last = list(serving.chunks(url, "", messages=messages, max_tokens=1))[-1]
        return time.perf_counter() - started, last["timings"]["prompt_n"]

    rows = []
    for _ in range(choices.runs):
        with common.scratch() as home:
            with serving.serving(home, *_flags(choices, 12288)) as (url, _):
                first, tokens = wait(url, "What is this about?")
                wait(url, "Who is it for?")
                while not list(home.rglob("*.record")):
                    time.sleep(0.2)
            with serving.serving(home, *_flags(choices, 12288)) as (url, _):
                later, _ = wait(url, "Sum it up.")
        rows.append((tokens, f"{first:.1f} s", f"{later:.2f} s", f"{later / first:.3f}"))
        common.progress(str(rows[-1]))
    common.table("A long prefix", ("Tokens", "first reading", "after a restart", "ratio"), rows)
