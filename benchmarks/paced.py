"""The real app, with each reply replaced by a Markdown text played back at a set pace.

    python -m benchmarks.paced TOKENS_A_SECOND [FLAGS ...]
    python -m benchmarks.paced KIND_OF_BLOCK:BYTES [FLAGS ...]

Every tenth token is a time stamp, so that a reader of the terminal can tell how far it lags.
"""

import functools
import itertools
import re
import sys
import time
from collections.abc import Callable, Iterator

from tui import cli
from tui.decoding.events import Round, Token
from tui.engine.runner import Runner
from tui.engine.scheduler import Plan
from tui.engine.sequence import Sequence
from tui.message import deltas
from tui.message.stats import Stats

TEXT = """## A heading

A paragraph of ordinary prose with **some emphasis** and `a name` in it, which goes on for long \
enough to wrap, as the paragraphs of a real reply do, and then goes on a bit before it ends.

- a first point that is short
- a second point of the same kind

```python
def total(orders: list[dict]) -> float:
    revenue = 0.0
    for order in orders:
        revenue += order["total"]
    return revenue
```

"""
BLOCKS = {
    "paragraph": ("", "Sentence {} has **some emphasis** and `a name`, and then it goes on. "),
    "table": ("| n | name | note |\n|---|---|---|\n", "| {0} | item {0} | a **short** note |\n"),
    "list": ("", "- point {} with `a name` in it\n"),
    "code": ("```python\n", 'total_{0} = price("item", {0}) * 2  # each\n'),
}
BLOCK_PACE = 37
STAMP = re.compile(rb"T(\d{7})")


def now() -> int:
    return int(time.time() * 1000) % 10_000_000


def _paced(pace: float) -> Iterator[tuple[str, float]]:
    """Each token's text, when it is due, with the speed to report."""
    started = time.monotonic()
    for count, piece in enumerate(itertools.cycle(re.findall(r"\s*\w+|\s*[^\w\s]+|\s+", TEXT)), 1):
        time.sleep(max(started + count / pace - time.monotonic(), 0))
        due = (now() - int(1000 * (time.monotonic() - started - count / pace))) % 10_000_000
        stamp = f" T{due:07}" if count % 10 == 0 and re.match(r" \w", piece) else ""
        yield stamp + piece, pace


def block(kind: str) -> Iterator[str]:
    """The tokens of one block that never ends."""
    start, line = BLOCKS[kind]
    yield start
    for number in itertools.count():
        yield from re.findall(r"\s*\S+|\s+", line.format(number))


def _grown(kind: str, size: int) -> Iterator[tuple[str, float]]:
    """Quickly up to a size, and from there at a model's pace."""
    written, started = 0, time.monotonic()
    for count, piece in enumerate(block(kind), 1):
        written += len(piece)
        slow = written > size
        time.sleep(1 / BLOCK_PACE if slow else max(started + count / 4000 - time.monotonic(), 0))
        yield piece, BLOCK_PACE if slow else 4000


def _play(script: Callable[[], Iterator[tuple[str, float]]]) -> None:
    """Make each step of the runner give the script's next piece, and run no model."""
    scripts: dict[Sequence, Iterator[tuple[int, tuple[str, float]]]] = {}

    def step(runner: Runner, plan: Plan) -> None:
        for sequence, _ in plan.work:
            if not sequence.request.has_reply:
                sequence.stop_reason = "max_tokens"
                continue
            count, (piece, pace) = next(scripts.setdefault(sequence, enumerate(script(), 1)))
            token = Token(0, (deltas.TextDelta(piece),), "target")
            sequence.parts = deltas.apply(sequence.parts, token.deltas)
            sequence.reply_tokens.append(0)
            sequence.listen(Round((token,), sequence.parts, Stats(count, tokens_per_second=pace)))

    Runner.step = step


if __name__ == "__main__":
    kind, _, number = sys.argv.pop(1).rpartition(":")
    play = functools.partial(_grown, kind) if kind else _paced
    _play(functools.partial(play, int(number)))
    cli.main()
