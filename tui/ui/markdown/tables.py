"""Splitting a table's rows into cells, and sharing out the width."""

import re

from tui.ui.markdown.inline import CODE, FORMULA

_RULE = re.compile(r"\|?\s*:?-+:?\s*(\|\s*:?-+:?\s*)*\|?")
_QUOTED = rf"\\\||{CODE}|{FORMULA}"
_BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}"
# Ways to find the pipes between cells. The first that gives as many as the table has is right.
_READINGS = [
    re.compile(rf"{skipped}|(?P<pipe>\|)")
    for skipped in (_QUOTED, f"{_QUOTED}|{_BRACKETED}", rf"{_QUOTED}|(?<=\S)\|+|\|+(?=\S)", r"\\\|")
]
_ESCAPED = re.compile(rf"{FORMULA}|(?P<bar>\\\|)")  # in a formula it is a norm
_NEEDS_CARE = re.compile(r"[`\\$]")
_NARROWEST = 3


def alignments(line: str) -> tuple[str, ...] | None:
    """Of each column, if this is the rule under a table's head."""
    if "|" not in line or not _RULE.fullmatch(line):
        return None
    rules = (rule.strip() for rule in line.strip("|").split("|"))
    return tuple(
        "left" if rule[-1] != ":" else "center" if rule[0] == ":" else "right" for rule in rules
    )


def header_column_count(head: str) -> int:
    """How many columns a head surely has. A model may give the rule under it too few."""
    padded = f" {head.strip()} "
    if padded.count("|") != padded.count(" | "):
        return 0
    return sum(1 for cell in _split(padded, _READINGS[1]) if cell.strip())


def continues_table(above: str, line: str) -> bool:
    """Under rows that start with a pipe, a sentence that merely holds one is no row."""
    return line.startswith("|") or line.endswith("|") or not above.lstrip().startswith("|")


def cells(row: str, count: int) -> tuple[str, ...]:
    """Exactly `count` of them. Any that are left over stay in the last."""
    row = row.removeprefix("|")
    row = row if row.endswith("\\|") else row.removesuffix("|")
    found = row.split("|")
    if len(found) != count or _NEEDS_CARE.search(row):
        readings = [_split(row, reading) for reading in _READINGS]
        found = next((split for split in readings if len(split) == count), readings[0])
        found = [*found[: count - 1], "|".join(found[count - 1 :])] + [""] * count
    return tuple(
        _ESCAPED.sub(lambda m: m[0].removeprefix("\\") if m["bar"] else m[0], cell.strip())
        for cell in found[:count]
    )


def _split(row: str, reading: re.Pattern[str]) -> list[str]:
    pipes = [found.start() for found in reading.finditer(row) if found["pipe"]]
    return [row[start + 1 : end] for start, end in zip((-1, *pipes), (*pipes, None), strict=True)]


def fit_widths(wanted: tuple[int, ...], width: int) -> list[int] | None:
    """Columns give way from the widest down. None if there is no room for their borders."""
    room = width - 3 * len(wanted) - 1
    if room < _NARROWEST * len(wanted):
        return None
    widths = [0] * len(wanted)
    for done, column in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        widths[column] = min(max(wanted[column], 2), room // (len(wanted) - done))
        room -= widths[column]
    return widths
