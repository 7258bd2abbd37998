"""Splits a table's rows into cells, and divides the width among the columns."""

import re

from tui.ui.markdown.inline import CODE, FORMULA

_RULE = re.compile(r"\|?\s*:?-+:?\s*(\|\s*:?-+:?\s*)*\|?")
_QUOTED = rf"\\\||{CODE}|{FORMULA}"
_BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}"
# Patterns that find the pipes between cells. The first to give the table's column count is used.
_SPLITTERS = [
    re.compile(rf"{skipped}|(?P<pipe>\|)")
    for skipped in (_QUOTED, f"{_QUOTED}|{_BRACKETED}", rf"{_QUOTED}|(?<=\S)\|+|\|+(?=\S)", r"\\\|")
]
_ESCAPED = re.compile(rf"{FORMULA}|(?P<bar>\\\|)")  # in a formula, \| is a norm and is kept
_MAY_QUOTE_PIPES = re.compile(r"[`\\$]")
_MIN_COLUMN_WIDTH = 3


def alignments(line: str) -> tuple[str, ...] | None:
    """Each column's alignment, if the line is the delimiter row below a table's header."""
    if "|" not in line or not _RULE.fullmatch(line):
        return None
    rules = (rule.strip() for rule in line.strip("|").split("|"))
    return tuple(
        "left" if rule[-1] != ":" else "center" if rule[0] == ":" else "right" for rule in rules
    )


def header_column_count(header: str) -> int:
    """The header's column count if it is unambiguous, else 0.

    A model may write a delimiter row with fewer columns than the header has.
    """
    padded = f" {header.strip()} "
    if padded.count("|") != padded.count(" | "):
        return 0
    return sum(1 for cell in _split(padded, _SPLITTERS[1]) if cell.strip())


def continues_table(above: str, line: str) -> bool:
    """Whether a line is another row. After rows that start with a pipe, it needs an outer pipe."""
    return line.startswith("|") or line.endswith("|") or not above.lstrip().startswith("|")


def cells(row: str, count: int) -> tuple[str, ...]:
    """Split a row into exactly `count` cells. Extra cells are joined to the last one."""
    row = row.removeprefix("|")
    row = row if row.endswith("\\|") else row.removesuffix("|")
    found = row.split("|")
    if len(found) != count or _MAY_QUOTE_PIPES.search(row):
        splits = [_split(row, splitter) for splitter in _SPLITTERS]
        found = next((split for split in splits if len(split) == count), splits[0])
        found = [*found[: count - 1], "|".join(found[count - 1 :])] + [""] * count
    return tuple(
        _ESCAPED.sub(lambda m: m[0].removeprefix("\\") if m["bar"] else m[0], cell.strip())
        for cell in found[:count]
    )


def _split(row: str, splitter: re.Pattern[str]) -> list[str]:
    pipes = [found.start() for found in splitter.finditer(row) if found["pipe"]]
    return [row[start + 1 : end] for start, end in zip((-1, *pipes), (*pipes, None), strict=True)]


def fit_widths(wanted: tuple[int, ...], width: int) -> list[int] | None:
    """Shrink the widest columns first to fit. None if the columns and borders can't fit at all."""
    available = width - 3 * len(wanted) - 1
    if available < _MIN_COLUMN_WIDTH * len(wanted):
        return None
    widths = [0] * len(wanted)
    for done, column in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[column] = min(max(wanted[column], 2), available // (len(wanted) - done))
        available -= widths[column]
    return widths
