"""Prints tables, JSON and progress. Control characters in text are escaped for a terminal."""

import contextlib
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence

from tui.base import text


def print_json(value: object) -> None:
    import json

    print(json.dumps(value, indent=2))


def for_stdout(content: str) -> str:
    """Escape control characters if stdout is a terminal. A pipe gets the text unchanged."""
    return text.printable(content) if sys.stdout.isatty() else content


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A column whose heading starts with ">" is aligned to the right."""
    from rich.cells import cell_len  # a CJK character takes two columns

    cells = [[name.lstrip(">") for name in headings], *([*map(text.one_line, row)] for row in rows)]
    widths = [max(cell_len(row[column]) for row in cells) for column in range(len(headings))]
    for row in cells:
        paddings = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (
            padding + cell if name.startswith(">") else cell + padding
            for cell, padding, name in zip(row, paddings, headings, strict=True)
        )
        print("  ".join(padded).rstrip())


class Status:
    """A progress line on stderr. If stderr isn't a terminal, each stage is printed once."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.warnings: list[str] = []
        self._is_terminal = sys.stderr.isatty()
        self._stage = ""
        self._drawn_at = 0.0
        self._meter = text.Speedometer()
        self._held: list[str] | None = None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """While another program has the terminal. Lines are printed afterwards."""
        self.clear()
        self._held = lines = list[str]()
        try:
            yield
        finally:
            self._held = None
            for line in lines:
                self.say(line)

    def show(self, stage: str, fraction: float | None = None, detail: str = "") -> None:
        if self._held is not None:
            return
        changed, self._stage = stage != self._stage, stage
        if not self._is_terminal:
            if changed and not self.quiet:
                print(f"{text.one_line(stage)}...", file=sys.stderr)
        elif changed or time.monotonic() - self._drawn_at > 0.1:
            self._drawn_at = time.monotonic()
            bar = "" if fraction is None else f" [{'#' * round(20 * fraction):20}] {fraction:.0%}"
            line = text.one_line(f"{stage}{bar} {detail}")[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)

    def step(self, stage: str, done: int, total: int, detail: str) -> None:
        """Report a long step. If stderr is not a terminal, each step gets a line of its own."""
        if self._is_terminal:
            self.show(stage, done / total, detail)
        else:
            self.say(f"[{done}/{total}] {detail}")

    def transfer(self, stage: str, done: int, total: int) -> None:
        self.show(stage, done / total if total else None, self._meter.describe(stage, done, total))

    def clear(self) -> None:
        if self._is_terminal and self._stage:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._stage = ""

    def say(self, line: str) -> None:
        if self._held is not None:
            self._held.append(line)
            return
        self.clear()
        print(text.printable(line), file=sys.stderr)

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)
        self.say(f"warning: {warning}")
