"""Highlighted code, in the theme's colours."""

import functools

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from pygments.util import ClassNotFound

from tui.base.text import printable
from tui.ui.markdown.document import Document

Tokens = tuple[tuple[str, str | None], ...]  # texts, each with its colour's role

_ROLES = (
    (Token.Comment.Preproc, "lookup"),
    (Token.Comment, "muted"),
    (Token.Keyword.Type, "draft"),
    (Token.Keyword, "lookup"),
    (Token.Operator.Word, "lookup"),
    (Token.Literal.String, "success"),
    (Token.Literal, "warning"),
    (Token.Name.Function, "accent"),
    (Token.Name.Class, "accent"),
    (Token.Name.Tag, "accent"),
    (Token.Name.Decorator, "warning"),
    (Token.Name.Builtin, "draft"),
    (Token.Generic.Inserted, "success"),
    (Token.Generic.Deleted, "error"),
)
# Lines that are lexed together. A string that spans two such stretches may get wrong colours.
_WHILE_GROWING, _AT_REST = 12, 400
_LONGEST_LEXED = 30_000
_USUAL_LANGUAGES = ("python", "bash", "json", "javascript", "typescript", "c", "cpp", "rust")


@functools.lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False) if language else None
    except ClassNotFound:
        return None


def prepare_lexers() -> None:
    """Each takes several frames' time to set up, which in mid-reply would stall the model."""
    for language in _USUAL_LANGUAGES:
        _lexer(language)


@functools.cache
def _role(kind: tuple[str, ...]) -> str | None:
    return next((role for family, role in _ROLES if kind[: len(family)] == family), None)


@functools.lru_cache(maxsize=16)
def _lexed(lines: tuple[str, ...], language: str) -> list[Tokens]:
    code = "\n".join(map(printable, lines))
    lexer = _lexer(language) if len(code) < _LONGEST_LEXED else None
    found: list[list[tuple[str, str | None]]] = [[]]
    for kind, text in lexer.get_tokens(f"{code}\n") if lexer else ():
        first, *others = text.split("\n")
        found[-1].append((first, _role(kind)))
        found += ([(other, _role(kind))] for other in others)
    # A lexer may tidy or swallow text, and no colour is worth that.
    return [
        tuple(tokens) if "".join(text for text, _ in tokens) == line else ((line, None),)
        for line, tokens in zip(code.split("\n"), [*found, *[[]] * len(lines)], strict=False)
    ]


def tokens(document: Document, index: int, growing: bool) -> Tokens:
    """Those of one line of a code block."""
    head = document[index].head
    lines, step = document.span(head)[1:], _WHILE_GROWING if growing else _AT_REST
    start, place = divmod(index - lines.start, step)
    stretch = tuple(document[line].text for line in lines[start * step : (start + 1) * step])
    return _lexed(stretch, document[head].text.partition(" ")[0])[place]


def file_patterns(language: str) -> list[str]:
    lexer = _lexer(language)
    return list(lexer.filenames) if lexer else []
