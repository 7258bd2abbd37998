"""The process that renders chat templates. It is run as a script and imports nothing from `tui`.

A template comes from a downloaded file. Jinja's sandbox keeps it from running code, but only a
process of its own can be held to a limit on time and memory. Requests and answers are JSON lines.
"""

import contextlib
import functools
import json
import resource
import signal
import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import ext, nodes, parser, sandbox

MAX_SECONDS = 3  # of the processor's time, so that a busy machine doesn't count against a template
MAX_MEMORY_BYTES = 512 << 20
MAX_GROWTH_CHARACTERS = 1 << 20


class _Generation(ext.Extension):
    """`{% generation %}` marks the assistant's text for training. Here it only shows its body."""

    tags = {"generation"}

    def parse(self, parser: parser.Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _as_list(value: Any) -> list[Any]:
    """Filters such as `map` give generators."""
    if not isinstance(value, Iterator):
        raise TypeError(f"{type(value).__name__} can't be written as JSON")
    return list(value)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML, which models were not trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, default=_as_list, **options)


@functools.lru_cache(maxsize=4)
def _compile(source: str) -> jinja2.Template:
    # A template may change lists, as Kimi's do. It only has copies.
    environment = sandbox.SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, _Generation]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _raise_exception
    environment.globals["strftime_now"] = lambda layout: datetime.now().strftime(layout)
    return environment.from_string(source)


def _answer(line: str) -> dict[str, str]:
    request = json.loads(line)
    try:
        text = _compile(request["source"]).render(request["variables"])
    except MemoryError:
        return {"error": "it uses too much memory", "fatal": "yes"}
    except Exception as error:
        return {"error": (str(error) or type(error).__name__)[:300]}
    if len(text) > 2 * len(line) + MAX_GROWTH_CHARACTERS:
        return {"error": "its output is too long", "fatal": "yes"}
    return {"text": text}


def _serve() -> None:
    with contextlib.suppress(ValueError, OSError):  # macOS refuses; the time limit still holds
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for line in sys.stdin:
        # The signal's default action ends the process, even inside C code.
        signal.setitimer(signal.ITIMER_PROF, MAX_SECONDS)
        answer = _answer(line)
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
