"""A ten-step tool loop, as an agent runs it, against llama.cpp's server."""

import contextlib
import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import common, serving
from benchmarks.common import Choices
from tui.monitor.cpu import default_threads

_STEPS, _CONTEXT, _WORDS_IN_A_FILE = 10, 8192, 120
_MAX_TOKENS = 1024  # as with a real agent, no call is cut off
_SYSTEM = (
    "You are a coding agent. Work step by step, with exactly one tool call in each reply and no "
    "other text. Each tool result ends with what to do next."
)


def _tool(name: str, description: str, **properties: str) -> dict[str, Any]:
    schema = {key: {"type": "string", "description": words} for key, words in properties.items()}
    parameters = {"type": "object", "properties": schema, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


_TOOLS = [
    _tool("read_file", "Read a file of the project.", path="The file's path"),
    _tool(
        "edit_file",
        "Replace some text in a file.",
        path="The file's path",
        old_text="The exact text to replace",
        new_text="What to put in its place",
    ),
    _tool("search", "Find the files that hold a text.", text="The text to look for"),
    _tool("run", "Run a shell command.", command="The command"),
]


class Loop(NamedTuple):
    seconds: float
    written: int
    calls: int
    least_cached: float  # of any step's earlier tokens


def _result(step: int, words: list[str]) -> str:
    """Reads and edits take turns. A result doesn't depend on the call, so both sides get it."""
    path = f"docs/page{step // 2 + 1}.md"
    if step % 2:
        return f"The file was changed.\n\nNext, read docs/page{step // 2 + 2}.md."
    text = words[step * _WORDS_IN_A_FILE :][:_WORDS_IN_A_FILE]
    line = " ".join(text[40:55])
    return f"{' '.join(text)}\n\nNext, edit {path}: put the words `{line}` in parentheses."


def _run_loop(url: str, choices: Choices, words: list[str]) -> Loop:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": _SYSTEM},
        {"role": "user", "content": "Tidy up the manual. First, read docs/page1.md."},
    ]
    body = {"messages": messages, "tools": _TOOLS, "temperature": 0, "max_tokens": _MAX_TOKENS}
    body["chat_template_kwargs"] = {"enable_thinking": choices.thinking}
    earlier, shares, written, calls, started = 0, [], 0, 0, time.perf_counter()
    for step in range(_STEPS):
        with common.direct.open(f"{url}/v1/chat/completions", json.dumps(body).encode()) as answer:
            reply = json.load(answer)
        message, usage = reply["choices"][0]["message"], reply["usage"]
        if earlier:
            shares.append(reply["timings"]["cache_n"] / earlier)
        earlier, written = usage["total_tokens"], written + usage["completion_tokens"]
        first_call = (message.get("tool_calls") or [{}])[0]
        calls += bool(first_call)
        result = {"role": "tool", "tool_call_id": first_call.get("id", "none")}
        messages += [message, {**result, "content": _result(step, words)}]
    return Loop(time.perf_counter() - started, written, calls, min(shares))


@contextlib.contextmanager
def _ours(choices: Choices, home: Path) -> Iterator[str]:
    target, draft = common.model(choices.target), common.model(choices.draft)
    with serving.serving(home, "-m", target.path, "-md", draft.path, "-c", _CONTEXT) as (url, _):
        yield url


@contextlib.contextmanager
def _theirs(choices: Choices, _: Path) -> Iterator[str]:
    port, quiet = common.free_port(), subprocess.DEVNULL
    flags = f"--port {port} -c {_CONTEXT} -np 1 -t {default_threads()} -lm none --jinja".split()
    command = [str(choices.server), "-m", common.model(choices.target).path, *flags]
    with subprocess.Popen(command, stdout=quiet, stderr=quiet) as process:
        try:
            yield common.wait_for_server(process, port)
        finally:
            process.terminate()


def tools(choices: Choices) -> None:
    """Each loop has a new server, so nothing is cached or learned before it."""
    sides = {"draftdeck": _ours, **({"llama-server": _theirs} if choices.server else {})}
    words = common.real_text(choices).split()
    loops: dict[str, list[Loop]] = {name: [] for name in sides}
    for run in range(choices.runs):
        for name in list(sides)[:: -1 if run % 2 else 1]:
            with common.scratch() as home, sides[name](choices, home) as url:
                loops[name].append(_run_loop(url, choices, words))
            common.progress(f"{name}: {loops[name][-1]}")
    rows = []
    for name, own in loops.items():
        pairs = zip(loops["draftdeck"], own, strict=True)
        share = statistics.median(ours.seconds / other.seconds for ours, other in pairs)
        seconds, written, calls, cached = map(statistics.median, zip(*own, strict=True))
        rows.append((name, f"{seconds:.1f}", f"{share:.2f}", written, calls, f"{cached:.1%}"))
    head = ("Side", "seconds", "draftdeck's time over it", "tokens", "calls", "least cached")
    common.table(f"A tool loop of {_STEPS} steps (runs: {choices.runs})", head, rows)
