"""Highlighted code, in the theme's colours."""

import functools

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token
from pygments.util import ClassNotFound

from tui.base.text import printable
from tui.ui.markdown.document import Document

Tokens = tuple[tuple[str, str | None], ...]  # (text, colour role) pairs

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
# Lines per chunk. Chunks are lexed separately, so a string that spans two may get wrong colours.
_CHUNK_WHILE_STREAMING, _CHUNK_WHEN_DONE = 12, 400
_MAX_LEXED_CHARS = 30_000
_COMMON_LANGUAGES = ("python", "bash", "json", "javascript", "typescript", "c", "cpp", "rust")


@functools.lru_cache(maxsize=64)
def _lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False, ensurenl=False) if language else None
    except ClassNotFound:
        return None


def prepare_lexers() -> None:
    """Load common lexers early. Each takes several frames, which would stall a streaming reply."""
    for language in _COMMON_LANGUAGES:
        _lexer(language)


@functools.cache
def _role(kind: tuple[str, ...]) -> str | None:
    return next((role for family, role in _ROLES if kind[: len(family)] == family), None)


@functools.lru_cache(maxsize=16)
def _lex(lines: tuple[str, ...], language: str) -> list[Tokens]:
    code = "\n".join(map(printable, lines))
    lexer = _lexer(language) if len(code) < _MAX_LEXED_CHARS else None
    found: list[list[tuple[str, str | None]]] = [[]]
    for kind, text in lexer.get_tokens(f"{code}\n") if lexer else ():
        first, *others = text.split("\n")
        found[-1].append((first, _role(kind)))
        found += ([(other, _role(kind))] for other in others)
    # A lexer may alter or drop text. A line that it has changed is shown as written, uncoloured.
    return [
        tuple(tokens) if "".join(text for text, _ in tokens) == line else ((line, None),)
        for line, tokens in zip(code.split("\n"), [*found, *[[]] * len(lines)], strict=False)
    ]


def tokens(document: Document, index: int, streaming: bool) -> Tokens:
    """The highlighted tokens of one line of a code block."""
    head = document[index].head
    lines, step = document.span(head)[1:], _CHUNK_WHILE_STREAMING if streaming else _CHUNK_WHEN_DONE
    start, offset = divmod(index - lines.start, step)
    chunk = tuple(document[line].text for line in lines[start * step : (start + 1) * step])
    return _lex(chunk, document[head].text.partition(" ")[0])[offset]


def file_patterns(language: str) -> list[str]:
    lexer = _lexer(language)
    return list(lexer.filenames) if lexer else []
