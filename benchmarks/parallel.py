"""Several requests at once, as clients of `draftdeck serve` see them."""

import contextlib
import functools
import itertools
import json
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import common, serving
from benchmarks.common import Choices
from tui.bench import suite
from tui.engine.draft import BUILT_IN
from tui.monitor.cpu import default_threads

_AT_ONCE, _CONTEXT, _GROUPS = 4, 4096, 3
_SHORT_PROMPT_CHARACTERS = 400
_LONG_REPLY = "Write a very long story about a lighthouse keeper."
_SHORT_REQUEST = "Name three rivers in Europe."
_numbers = itertools.count(1)


def _uncached(prompt: str, number: int) -> list[dict[str, str]]:
    """A system prompt that starts with a new number, so that at most three tokens are cached."""
    system = f"{str(number)[::-1]}. You are a helpful assistant."
    return [{"role": "system", "content": system}, {"role": "user", "content": prompt}]


def _ask(url: str, tokens: int, prompt: str, number: int) -> tuple[int, object]:
    body = {"messages": _uncached(prompt, number), "max_tokens": tokens, "seed": number}
    data = json.dumps(body | {"temperature": 0.8, "cache_prompt": False}).encode()
    with common.direct.open(f"{url}/v1/chat/completions", data) as response:
        answer = json.load(response)
    return answer["usage"]["completion_tokens"], answer["choices"][0]["message"]


@contextlib.contextmanager
def _llama_server(choices: Choices, target: str) -> Iterator[str]:
    port, quiet = common.free_port(), subprocess.DEVNULL
    flags = f"--host 127.0.0.1 --port {port} -c {_CONTEXT} -np {_AT_ONCE} -t {default_threads()}"
    command = [str(choices.server), "-m", target, "-lm", "none", *flags.split()]
    with subprocess.Popen(command, stdout=quiet, stderr=quiet) as process:
        try:
            yield common.wait_for_server(process, port)
        finally:
            process.terminate()


def _first_token_seconds(url: str) -> float:
    messages, started = _uncached(_SHORT_REQUEST, next(_numbers)), time.perf_counter()
    with contextlib.closing(serving.chunks(url, "", messages=messages, max_tokens=4)) as reply:
        deltas = (chunk["choices"][0]["delta"] for chunk in reply)
        next(delta for delta in deltas if delta.get("content") or delta.get("reasoning_content"))
        return time.perf_counter() - started


def _beside_a_long_reply(url: str) -> float:
    never_ending = {"logit_bias": {"2": -100}, "max_tokens": 1000}
    with contextlib.closing(serving.chunks(url, _LONG_REPLY, **never_ending)) as long_reply:
        list(itertools.islice(long_reply, 10))
        time.sleep(0.05 * (next(_numbers) % 4))  # so that it arrives at any point of a round
        return _first_token_seconds(url)


def parallel(choices: Choices) -> None:
    """A side's speed is its tokens over the time from the first request to the last answer.

    Each of our servers answers a group of four prompts once, so none finds them cached.
    """
    cases = suite.from_file(choices.prompts) if choices.prompts else suite.built_in()
    texts = [case.turns[0].content for case in cases]
    prompts = itertools.cycle(text for text in texts if len(text) < _SHORT_PROMPT_CHARACTERS)
    target = common.model(choices.target).path
    draft = choices.draft if choices.draft in BUILT_IN else common.model(choices.draft).path
    flags = ("-m", target, "-md", draft, "-c", _CONTEXT)
    speeds: dict[str, list[float]] = defaultdict(list)
    waits, same = [], []
    with contextlib.ExitStack() as stack:

        def start(**more: object) -> str:
            home = stack.enter_context(common.scratch())
            return stack.enter_context(serving.serving(home, *flags, **more))[0]

        pool = stack.enter_context(ThreadPoolExecutor(_AT_ONCE))
        sides: dict[str, tuple[str, Callable[..., Iterator[tuple[int, object]]]]] = {
            "at once": (start(), pool.map),
            "one after another": (start(), map),
        }
        if choices.server:
            sides["llama-server, at once"] = (
                stack.enter_context(_llama_server(choices, target)),
                pool.map,
            )
        if choices.earlier:
            sides["the earlier checkout, one after another"] = start(checkout=choices.earlier), map
        for run in range(choices.runs * _GROUPS):
            group = list(itertools.islice(prompts, _AT_ONCE))
            numbers, replies = list(itertools.islice(_numbers, _AT_ONCE)), {}
            for name, (url, each) in list(sides.items())[:: -1 if run % 2 else 1]:
                started = time.perf_counter()
                replies[name] = list(
                    each(functools.partial(_ask, url, choices.tokens), group, numbers)
                )
                seconds = time.perf_counter() - started
                speeds[name].append(sum(tokens for tokens, _ in replies[name]) / seconds)
                common.progress(f"{name}: {speeds[name][-1]:.1f} tok/s")
            same += map(tuple.__eq__, replies["at once"], replies["one after another"])
            url = sides["at once"][0]
            waits.append((_first_token_seconds(url), _beside_a_long_reply(url)))
            common.progress(f"first token: {waits[-1]}")

    def ratio(first: str, second: str) -> str:
        pairs = zip(speeds[first], speeds[second], strict=True)
        return f"{statistics.median(a / b for a, b in pairs):.2f}"

    rows = [
        (
            name,
            f"{statistics.median(runs):.1f}",
            ratio("at once", name),
            ratio("one after another", name),
        )
        for name, runs in speeds.items()
    ]
    head = ("Side", "tok/s", "at once over it", "one after another over it")
    common.table(
        f"Four requests ({sum(same)} of {len(same)} replies as they are alone)", head, rows
    )
    idle, busy = (f"{statistics.median(column):.2f} s" for column in zip(*waits, strict=True))
    slowdown = f"{statistics.median(b / a for a, b in waits):.2f}"
    head = ("Idle", "beside a long reply", "ratio")
    common.table("A short request's first token", head, [(idle, busy, slowdown)])
