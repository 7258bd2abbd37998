"""The small language in which a notation's fixed text is written.

In a string of markup:

- White space stands for any white space, or none. Between two words it is literal.
- `~` stands for white space that is allowed but not usual.
- `$name`, `$id`, `$index`, `$key` and `$type` are slots.
- `$start` has no text. It matches only at the start of a reply, or of a message within it.

Markup is split into atoms for one vocabulary. From the atoms come the parser's regular
expressions, llguidance's grammar and the usual spelling.
"""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tui.prompt.reasoning_formats import CODE_OF_TAG

ANY_SPACE = r"[ \t\r\n]*+"
SPACE_RULE = "WS?"
_FIRST_CODE = 0xDB00  # after the codes of the reasoning formats' tags
_METACHARACTERS = re.compile(r"(\$[a-z]+|~|(?<!\w)\s+|\s+(?![\w\s]))")


@dataclass(frozen=True)
class Literal:
    text: str


@dataclass(frozen=True)
class Either:
    options: tuple["Markup", ...]  # the usual one first


Markup = str | Literal | Either | tuple["Markup", ...]


def either(*options: Markup) -> Either:
    return Either(options)


def maybe(markup: Markup) -> Either:
    return Either(("", markup))


@dataclass(frozen=True)
class Tag:
    """A special token. In a reply's stream it stands as one code, which no text can hold."""

    name: str
    token: int
    code: str


@dataclass(frozen=True)
class Space:
    usual: str


@dataclass(frozen=True)
class Slot:
    name: str


@dataclass(frozen=True)
class OneOf:
    options: tuple["Atoms", ...]


Atom = Literal | Tag | Space | Slot | OneOf
Atoms = tuple[Atom, ...]


def _strings(markup: Markup) -> Iterator[str]:
    if isinstance(markup, str):
        yield markup
    elif not isinstance(markup, Literal):
        for item in markup.options if isinstance(markup, Either) else markup:
            yield from _strings(item)


class Tags:
    """The special tokens of one vocabulary that some markup uses."""

    def __init__(self, markup: Markup, specials: Mapping[str, int]) -> None:
        source = "\0".join(_strings(markup))
        names = [n for n in specials if n in source and len(n) > 2 and re.search(r"[<\[｜]", n)]
        self.by_name = {
            name: Tag(name, specials[name], CODE_OF_TAG.get(name, chr(_FIRST_CODE + index)))
            for index, name in enumerate(names)
        }
        self.by_code = {tag.code: tag for tag in self.by_name.values()}
        longest_first = sorted(names, key=len, reverse=True)
        self._split = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})").split

    def atoms(self, markup: Markup) -> Atoms:
        if isinstance(markup, Literal):
            return (markup,)
        if isinstance(markup, Either):
            return (OneOf(tuple(map(self.atoms, markup.options))),)
        if isinstance(markup, tuple):
            return tuple(atom for item in markup for atom in self.atoms(item))
        return tuple(
            atom
            for piece in self._split(markup)
            for atom in ([self.by_name[piece]] if piece in self.by_name else _text_atoms(piece))
        )

    def pieces(self, stream: str) -> list[str | int]:
        """A stream as runs of text and the ids of special tokens."""
        pieces: list[str | int] = []
        for is_tag, group in itertools.groupby(stream, self.by_code.__contains__):
            run = "".join(group)
            pieces += [self.by_code[code].token for code in run] if is_tag else [run]
        return pieces


def _text_atoms(text: str) -> Iterator[Atom]:
    for piece in filter(None, _METACHARACTERS.split(text)):
        if piece == "~" or piece.isspace():
            yield Space(piece.strip("~"))
        else:
            yield Slot(piece[1:]) if piece.startswith("$") else Literal(piece)


def as_regex(atoms: Iterable[Atom], slots: Mapping[str, str]) -> str:
    """`slots` gives each slot's regular expression."""

    def one(atom: Atom) -> str:
        match atom:
            case Literal(text) | Tag(code=text):
                return re.escape(text)
            case Space():
                return ANY_SPACE
            case Slot(name):
                return slots[name]
            case OneOf(options):
                return f"(?:{'|'.join(as_regex(option, slots) for option in options)})"

    return "".join(map(one, atoms))


def as_rule(atoms: Iterable[Atom], slots: Mapping[str, str]) -> str:
    """In llguidance's Lark syntax. `slots` gives each slot's expression."""

    def one(atom: Atom) -> str:
        match atom:
            case Literal(text):
                return quoted(text)
            case Tag(token=token):
                return f"<[{token}]>"
            case Space():
                return SPACE_RULE
            case Slot(name):
                return slots[name]
            case OneOf(options):
                return any_of(as_rule(option, slots) for option in options)

    return " ".join(filter(None, map(one, atoms)))


def usual_text(atoms: Iterable[Atom], slots: Mapping[str, str]) -> str:
    def one(atom: Atom) -> str:
        match atom:
            case Literal(text) | Tag(name=text) | Space(usual=text):
                return text
            case Slot(name):
                return slots.get(name, "")
            case OneOf(options):
                return usual_text(options[0], slots)

    return "".join(map(one, atoms))


def quoted(text: str) -> str:
    """A literal in Lark's syntax."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def any_of(expressions: Iterable[str]) -> str:
    """Alternatives in Lark's syntax."""
    return f"({' | '.join(expression or quoted('') for expression in expressions)})"
