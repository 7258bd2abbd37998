"""Against llama.cpp's server and ik_llama.cpp's, on the same prompt ids and threads."""

import contextlib
import itertools
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks import common
from benchmarks.common import Choices
from tui.bench import suite
from tui.bench.race import RaceConfig, Timing, race
from tui.config.settings import Prompting, Sampling, Settings
from tui.engine.draft import OFF, Draft, DraftModel
from tui.engine.engine import Engine
from tui.engine.prompter import Prompter
from tui.engine.request import Request
from tui.monitor.cpu import default_threads

# The pace of plain decoding doesn't depend on what is written, so a short reply shows it.
_PLAIN_REPLY = 10
_PREFILL_TOKENS = 512

_EARLIER = "the earlier checkout"
_IK_DRAFTING = "--spec-type draft:n_max=3,p_min=0.0"


class Pace(NamedTuple):
    """Tokens a second."""

    prefill: float
    decode: float  # after the first token


Side = Callable[[suite.Case], Pace]


def settings_for(choices: Choices, tokens: int, system: str | None = None) -> Settings:
    sampling = Sampling(temperature=choices.temperature, max_tokens=tokens)
    return Settings(system=system, sampling=sampling, prompt=Prompting(thinking=choices.thinking))


def _tokens(runner: Engine, choices: Choices, case: suite.Case) -> list[int]:
    request = Request(case.turns, settings_for(choices, 1, case.system))
    return runner.consult(lambda prompter: prompter.prompt(request).tokens).result()


def _opening(runner: Engine, choices: Choices, tokens: int) -> str:
    def cut(prompter: Prompter) -> bytes:
        vocab = prompter.vocab
        return b"".join(map(vocab.piece, vocab.encode(common.real_text(choices))[:tokens]))

    return runner.consult(cut).result().decode(errors="ignore")


def lengthened(runner: Engine, choices: Choices, tokens: int) -> suite.Case:
    """A question under a system prompt that brings it to about this many tokens."""
    case = suite.built_in()[-1]
    room = tokens - len(_tokens(runner, choices, replace(case, system=" ")))
    return replace(case, system=_opening(runner, choices, room))


def ours(runner: Engine, draft: Draft, settings: Settings, cold: bool = False) -> Side:
    def side(case: suite.Case) -> Pace:
        config = RaceConfig([case], [draft], settings, cold=cold)
        (timing,) = runner.race(lambda trials: list(race(trials, config))).result()
        assert isinstance(timing, Timing), timing
        stats = timing.stats
        return Pace(stats.prompt_evaluated / stats.seconds_to_first_token, stats.tokens_per_second)

    return side


@contextlib.contextmanager
def served(
    runner: Engine,
    choices: Choices,
    command: Sequence[str],
    tokens: int,
    context: int,
    cold: bool,
) -> Iterator[Side]:
    port, threads = common.free_port(), default_threads()
    flags = f"--host 127.0.0.1 --port {port} -c {context} -np 1 -t {threads}".split()
    url = f"http://127.0.0.1:{port}"

    def complete(prompt: list[int], count: int) -> dict[str, float]:
        asked = {
            "prompt": prompt,
            "n_predict": count,
            "temperature": choices.temperature,
            "cache_prompt": not cold,
        }
        with common.direct.open(f"{url}/completion", json.dumps(asked).encode()) as response:
            return dict(json.load(response)["timings"])

    def side(case: suite.Case) -> Pace:
        prompt = _tokens(runner, choices, case)
        timings = complete(prompt, tokens)
        if "-md" in command:
            # A draft whose cache still holds this reply would hand it back as free guesses in the
            # next run. Another continuation displaces it.
            complete([*prompt, prompt[0]], 3)
        return Pace(
            1000 * timings["prompt_n"] / timings["prompt_ms"],
            1000 * (timings["predicted_n"] - 1) / timings["predicted_ms"],
        )

    quiet = subprocess.DEVNULL
    with (
        common.scratch() as folder,  # for the log that ik_llama.cpp leaves
        subprocess.Popen([*command, *flags], cwd=folder, stdout=quiet, stderr=quiet) as process,
    ):
        try:
            common.wait_for_server(process, port)
            yield side
        finally:
            process.terminate()


@contextlib.contextmanager
def _earlier(choices: Choices) -> Iterator[Side]:
    script = Path(__file__).with_name("earlier.py").read_text(encoding="utf-8")
    shared = {name: getattr(choices, name) for name in ("target", "draft", "runs", "tokens")}
    command, pipe = (sys.executable, "-c", script, json.dumps(shared)), subprocess.PIPE

    def side(case: suite.Case) -> Pace:
        print(json.dumps({"prompt": case.turns[0].content}), file=process.stdin, flush=True)
        return Pace(*json.loads(process.stdout.readline()))

    with subprocess.Popen(
        command, cwd=choices.earlier, stdin=pipe, stdout=pipe, text=True
    ) as process:
        process.stdout.readline()  # it has loaded
        yield side


@contextlib.contextmanager
def _sides(
    choices: Choices, names: Sequence[str], context: int = 2048, cold: bool = False
) -> Iterator[tuple[Engine, dict[str, Side]]]:
    """Of the named sides, those whose programs were given."""
    target, draft = common.model(choices.target), common.model(choices.draft)
    llama = [choices.server, "-m", target.path, "-lm", "none"]
    # Its draft reads a prompt as one batch, and aborts if that is larger than -b.
    ik = [choices.ik_server, "-m", target.path, "-rtr", "-b", context]
    commands = {
        "llama-server, plain": llama,
        "ik_llama.cpp, plain": ik,
        "ik_llama.cpp": [*ik, "-md", draft.path, *_IK_DRAFTING.split()],
    }
    with common.running(target) as runner, contextlib.ExitStack() as stack:
        sides = {}
        for name in names:
            plain = name.endswith("plain")
            tokens = _PLAIN_REPLY if plain else choices.tokens
            if name == _EARLIER:
                if choices.earlier:
                    sides[name] = stack.enter_context(_earlier(choices))
            elif name not in commands:
                sides[name] = ours(
                    runner, OFF if plain else DraftModel(draft), settings_for(choices, tokens), cold
                )
            elif commands[name][0]:
                server = served(
                    runner, choices, list(map(str, commands[name])), tokens, context, cold
                )
                sides[name] = stack.enter_context(server)
            else:
                common.progress(f"skipping {name}: see --server and --ik-server")
        yield runner, sides


def _compare(
    title: str,
    sides: dict[str, Side],
    cases: Sequence[suite.Case],
    choices: Choices,
    measure: str = "decode",
) -> None:
    """The first side is the one that the others are measured against."""
    names = list(sides)
    speeds: dict[tuple[str, int], list[float]] = defaultdict(list)
    for (index, case), run in itertools.product(enumerate(cases), range(choices.runs)):
        turn = (run + index) % len(names)
        for name in names[turn:] + names[:turn]:
            speeds[name, index].append(getattr(sides[name](case), measure))
            common.progress(f"{case.workload}, {name}: {speeds[name, index][-1]:.1f} tok/s")

    def row(name: str) -> list[str]:
        own = [speeds[name, index] for index in range(len(cases))]
        ratios = [
            statistics.median(a / b for a, b in zip(speeds[names[0], index], some, strict=True))
            for index, some in enumerate(own)
        ]
        typical = statistics.geometric_mean(map(statistics.median, own))
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        by_workload = (
            [ratio for ratio, case in zip(ratios, cases, strict=True) if case.workload == workload]
            for workload in workloads
        )
        means = (f"{statistics.geometric_mean(some):.2f}" for some in (ratios, *by_workload))
        return [name, f"{typical:.1f}", spread, *means]

    workloads = list(dict.fromkeys(case.workload for case in cases))
    title = f"{title}: {choices.target} (prompts: {len(cases)}, runs: {choices.runs})"
    head = ["Side", "tok/s", f"{names[0]} over it, by prompt", "all", *workloads]
    common.table(title, head, map(row, names))


_RIVALS = ("draftdeck", "llama-server, plain", "ik_llama.cpp", _EARLIER)


def server(choices: Choices) -> None:
    cases = suite.from_file(choices.prompts) if choices.prompts else suite.built_in()
    title = choices.prompts.name if choices.prompts else "The built-in suite"
    with _sides(choices, (*_RIVALS, "draftdeck, plain")) as (_, sides):
        _compare(title, sides, cases, choices)


def plain(choices: Choices) -> None:
    names = ("draftdeck, plain", "llama-server, plain", "ik_llama.cpp, plain")
    with _sides(choices, names) as (_, sides):
        _compare("Plain decoding", sides, suite.built_in()[-3:], choices)


def prefill(choices: Choices) -> None:
    names = ("draftdeck, plain", "llama-server, plain", "ik_llama.cpp, plain")
    with _sides(choices, names, cold=True) as (runner, sides):
        case = lengthened(runner, choices, _PREFILL_TOKENS)
        _compare(
            f"Prefill of {len(_tokens(runner, choices, case))} tokens",
            sides,
            [case],
            choices,
            "prefill",
        )
