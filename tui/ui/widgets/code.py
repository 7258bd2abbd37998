"""Highlighted code, in the theme's colours."""

import functools

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from pygments.util import ClassNotFound
from rich.text import Text
from textual.strip import Strip

from tui.ui.themes import Palette
from tui.ui.widgets.lines import strip, wrap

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
_PIECE_LINES = 12
_LONGEST_LEXED = 50_000


@functools.lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False) if language else None
    except ClassNotFound:
        return None


@functools.cache
def _role(kind: tuple[str, ...]) -> str | None:
    return next((role for family, role in _ROLES if kind[: len(family)] == family), None)


@functools.lru_cache(maxsize=2048)
def _line(parts: tuple[tuple[str, str | None], ...], width: int, palette: Palette) -> list[Strip]:
    line = Text.assemble(*((text, palette[role] if role else "") for text, role in parts))
    rows = wrap(line, width - 2)
    for row in rows:
        row.truncate(width - 1, pad=True)
    return [strip(Text.assemble(" ", row, style=palette["surface"])) for row in rows]


@functools.lru_cache(maxsize=256)
def _piece(code: str, language: str, width: int, palette: Palette) -> list[Strip]:
    lexer = _lexer(language) if len(code) < _LONGEST_LEXED else None
    lines: list[list[tuple[str, str | None]]] = [[]]
    for kind, text in lexer.get_tokens(code) if lexer else [(Token.Text, code)]:
        first, *others = text.split("\n")
        lines[-1].append((first, _role(kind)))
        lines += ([(other, _role(kind))] for other in others)
    return [row for parts in lines for row in _line(tuple(parts), width, palette)]


def render(code: str, language: str, width: int, palette: Palette, growing: bool) -> list[Strip]:
    """A block that is still growing is lexed in pieces, so that only the last is done again."""
    lines = code.removesuffix("\n").split("\n")
    step = _PIECE_LINES if growing else len(lines)
    pieces = ("\n".join(lines[start : start + step]) for start in range(0, len(lines), step))
    return [row for piece in pieces for row in _piece(piece, language, width, palette)]
