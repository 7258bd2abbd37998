"""A string that has no escapes, and ends at a closing mark.

The string may hold that mark. It ends only where the mark is followed by what can follow a value.
"""

from collections.abc import Iterator, Sequence

from tui.prompt.tools.markup import (
    SPACE_RULE,
    Atoms,
    Literal,
    Space,
    Tag,
    any_of,
    as_regex,
    as_rule,
    quoted,
)
from tui.prompt.tools.rules import Rules

ANY_TEXT, _SOME_TEXT, _ANY_SPACE = "/(?s:.*)/", "/(?s:.+)/", r"/[ \t\r\n]*/"


def terminator(end: Atoms, followers: Sequence[Atoms]) -> str:
    """The parser's regular expression. With no `followers`, the first mark ends the string."""
    return f"{as_regex(end, {})}(?={'|'.join(as_regex(each, {}) for each in followers)})"


def as_terminal(atoms: Atoms) -> str:
    """Markup that has no special token, as part of a terminal."""
    return " ".join(quoted(a.text) if isinstance(a, Literal) else _ANY_SPACE for a in atoms)


def rule(rules: Rules, end: Atoms, followers: Sequence[Atoms]) -> str:
    """The expression for any string, and then `end`."""
    at = next((index for index, atom in enumerate(end) if isinstance(atom, Tag)), len(end))
    letters, tagged = as_terminal(end[:at]), as_rule(end[at:], {})
    text = f"{ANY_TEXT} {letters}" if letters else _SOME_TEXT

    def run(unlike: Sequence[str] = (), text: str = text) -> str:
        """Text up to the mark's first token, or through a mark that has none."""
        if unlike:
            text = f"({text}) & ~({any_of(unlike)} {ANY_TEXT})"
        if not tagged:
            return rules.lazy(rules.terminal(text))
        return rules.terminal(text) + ("" if letters else "?")

    starts = list(dict.fromkeys(_starts(followers)))
    if len(end) > 1 and end[-1] == Literal("<"):  # which may start the mark again
        again = f"{quoted(_text_of(end[0])[1:])} {as_terminal(end[1:])}"
        return f"{run()} {run(starts, f'{text} | {again}')}*"
    lone = ""
    if at + 1 < len(end):  # the mark's first token may stand without the rest
        lone = f"({as_rule(end[at : at + 1], {})} {run([quoted(_text_of(end[at + 1])[0])])})*"
    more = f"{run(starts)} {lone} {tagged} | {SPACE_RULE} {as_rule(end, {})}"
    return f"{run()} {lone} {tagged} ({more})*"


def _text_of(atom: object) -> str:
    return atom.text if isinstance(atom, Literal) else atom.name if isinstance(atom, Tag) else " "


def _starts(followers: Sequence[Atoms]) -> Iterator[str]:
    """What no more of the string may start with, after a mark.

    The lexer can't go back, so after white space one character must decide. A token is ruled out
    in letters too, so that a call which lacks an argument doesn't run on as text.
    """
    for first, *rest in followers:
        if not isinstance(first, Space):
            yield quoted(_text_of(first))
        elif isinstance(rest[0], Literal):
            yield f"{_ANY_SPACE} {quoted(rest[0].text[0])}"
        else:
            yield f"{_ANY_SPACE} {quoted(_text_of(rest[0]))}"
