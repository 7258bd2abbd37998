"""Against llama-server, and against llama-cpp-python's own loop."""

import contextlib
import itertools
import json
import statistics
import subprocess
import time
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from benchmarks import common, speed
from benchmarks.common import Choices
from tui.monitor.cpu import default_threads
from tui.runner import suite
from tui.runner.events import Draft
from tui.runner.race import race
from tui.runner.reply import Request
from tui.runner.runner import Runner
from tui.settings import OFF

Side = Callable[[suite.Case], float]  # tokens a second, after the first token

_TUNED = (
    "--spec-type ngram-simple,draft-simple --spec-ngram-simple-size-n 4 "
    "--spec-ngram-simple-size-m 7 --spec-draft-p-min 0.5"
)
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _tokens(runner: Runner, case: suite.Case) -> list[int]:
    request = Request(case.turns, speed.settings())
    return runner.submit(lambda: runner.prompt(request).tokens).result()


def _ours(runner: Runner, draft: Draft) -> Side:
    def side(case: suite.Case) -> float:
        laps = race(runner, [case], [draft], speed.settings(), cold=False)
        return runner.submit(lambda: list(laps)).result()[0].stats.tokens_per_second

    return side


@contextlib.contextmanager
def _server(runner: Runner, command: Sequence[str]) -> Iterator[Side]:
    port, threads = common.free_port(), str(default_threads())
    flags = ("--host", "127.0.0.1", "--port", str(port), "-c", "2048", "-np", "1", "-t", threads)
    url = f"http://127.0.0.1:{port}"

    def side(case: suite.Case) -> float:
        asked = {"prompt": _tokens(runner, case), "n_predict": 128, "temperature": 0}
        with _direct.open(f"{url}/completion", json.dumps(asked).encode()) as response:
            timings = json.load(response)["timings"]
        return float(1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"])

    quiet = subprocess.DEVNULL
    with subprocess.Popen([*command, *flags], stdout=quiet, stderr=quiet) as process:
        try:
            while True:
                if process.poll() is not None:
                    raise SystemExit(f"This command failed: {' '.join(command)}")
                with contextlib.suppress(urllib.error.URLError), _direct.open(f"{url}/health"):
                    break
                time.sleep(0.3)
            yield side
        finally:
            process.terminate()


def _compare(title: str, sides: dict[str, Side], cases: Sequence[suite.Case], runs: int) -> None:
    """The first side is the one that the others are measured against."""
    names = list(sides)
    speeds: dict[tuple[str, int], list[float]] = defaultdict(list)
    for run, (index, case) in itertools.product(range(runs), enumerate(cases)):
        turn = (run + index) % len(names)
        for name in names[turn:] + names[:turn]:
            speeds[name, index].append(sides[name](case))
            common.progress(f"{case.workload}, {name}: {speeds[name, index][-1]:.1f} tok/s")

    def row(name: str) -> list[str]:
        own = [speeds[name, index] for index in range(len(cases))]
        ratios = [
            statistics.median(a / b for a, b in zip(speeds[names[0], index], some, strict=True))
            for index, some in enumerate(own)
        ]
        typical = statistics.geometric_mean(map(statistics.median, own))
        return [name, f"{typical:.1f}", f"{statistics.geometric_mean(ratios):.2f}"]

    common.table(
        f"{title} (runs: {runs})", ["Side", "tok/s", f"{names[0]} over it"], map(row, names)
    )


def server(choices: Choices) -> None:
    if choices.server is None:
        common.progress("skipping llama-server: give its path with --server")
        return
    target, draft = common.model(choices.target), common.model(choices.draft)
    plain = [str(choices.server), "-m", target.path]
    drafting = [*plain, "-md", draft.path]
    commands = {
        "llama-server, plain": plain,
        "llama-server, default drafting": [*drafting, "--spec-type", "draft-simple"],
        "llama-server, tuned": [*drafting, *_TUNED.split()],
    }
    shown = subprocess.run([plain[0], "--version"], capture_output=True, text=True, check=True)
    build = next(line for line in (shown.stdout + shown.stderr).split("\n") if "version" in line)
    with common.running(target) as runner, contextlib.ExitStack() as stack:
        sides = {"draftdeck": _ours(runner, draft), "draftdeck, plain": _ours(runner, OFF)}
        for name, command in commands.items():
            sides[name] = stack.enter_context(_server(runner, command))
        _compare(f"llama-server, {build}", sides, suite.built_in(), choices.runs)


def generate(choices: Choices) -> None:
    from llama_cpp import Llama

    target, threads = common.model(choices.target), default_threads()
    with common.running(target) as runner:
        llama = Llama(target.path, n_ctx=2048, n_threads=threads, verbose=False, flash_attn=True)

        def theirs(case: suite.Case) -> float:
            tokens = llama.generate(_tokens(runner, case), temp=0.0)
            times = [time.perf_counter() for _ in itertools.islice(tokens, 128)]
            return (len(times) - 1) / (times[-1] - times[0])

        sides = {"draftdeck, plain": _ours(runner, OFF), "Llama.generate": theirs}
        cases = [case for case in suite.built_in() if case.workload == "story"]
        _compare("Llama.generate", sides, cases, choices.runs)
