"""Markdown as lines, cheaply enough to do again after every token.

Textual's own Markdown mounts a widget for each block, which takes CPU time from the model and
doesn't scale to long chats. Here a paragraph is drawn once and then comes from a cache.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import box
from rich.style import Style
from rich.table import Table
from rich.text import Text
from textual.strip import Strip

from tui.text import printable
from tui.ui.themes import Palette
from tui.ui.widgets import code
from tui.ui.widgets.lines import CONSOLE, strip, wrap

BLANK = Strip([])
_inlines = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
_blocks = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["inline", "reference"])
_MARKS = {"strong": Style(bold=True), "em": Style(italic=True), "s": Style(strike=True)}
_MARKS["a"] = Style(underline=True)
_LONGEST_PARSED = 20_000


def code_blocks(source: str) -> list[tuple[str, str]]:
    """Each block's language and text."""
    found = (token for token in _blocks.parse(source) if token.type in ("fence", "code_block"))
    return [(_language(token), token.content) for token in found]


def _language(token: Token) -> str:
    return (token.info.split() or [""])[0]


def _inline(source: str, palette: Palette) -> Text:
    if len(source) > _LONGEST_PARSED:
        return Text(source)
    text, styles, link = Text(), [Style()], ""
    for token in _inlines.parseInline(source)[0].children or ():
        content = printable(token.content)  # an entity may have spelt a control character
        if token.nesting > 0:
            styles.append(styles[-1] + _MARKS.get(token.tag, Style()))
            link = str(token.attrs.get("href", link))
        elif token.nesting < 0:
            styles.pop()
            if token.tag == "a" and not text.plain.endswith(link):
                text.append(f" ({printable(link)})", palette["muted"])
        elif token.type == "code_inline":
            text.append(content, styles[-1] + palette["draft"])
        elif token.type == "image":
            text.append(f"{content} ({printable(str(token.attrs['src']))})", palette["muted"])
        else:
            text.append("\n" if token.type.endswith("break") else content, styles[-1])
    return text


@functools.lru_cache(maxsize=1024)
def _paragraph(source: str, heading: bool, width: int, palette: Palette) -> list[Strip]:
    text = _inline(source, palette)
    text.style = palette["strong"] if heading else ""
    return [strip(line) for line in wrap(text, width)]


@functools.lru_cache(maxsize=64)
def _table(rows: tuple[tuple[str, ...], ...], width: int, palette: Palette) -> list[Strip]:
    table = Table(box=box.ROUNDED, border_style=palette["border"], header_style="bold")
    for cell in rows[0]:
        table.add_column(_inline(cell, palette), overflow="fold")
    for row in rows[1:]:
        table.add_row(*(_inline(cell, palette) for cell in row))
    return Strip.from_lines(CONSOLE.render_lines(table, CONSOLE.options.update_width(width)), width)


def _cells(tokens: Iterator[Token]) -> tuple[tuple[str, ...], ...]:
    rows: list[list[str]] = []
    while (token := next(tokens)).type != "table_close":
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "inline":
            rows[-1].append(token.content)
    return tuple(map(tuple, rows))


@dataclass
class _Indent:
    first: str
    rest: str


class Markdown:
    """One message. While it grows, only its last blocks are parsed again."""

    def __init__(self, width: int, palette: Palette) -> None:
        self._width, self._palette = width, palette
        self._settled = ""
        self._settled_lines: list[Strip] = []

    def render(self, source: str, growing: bool = False) -> list[Strip]:
        if not source.startswith(self._settled):
            self._settled, self._settled_lines = "", []
        tail = source[len(self._settled) :]
        tokens = _blocks.parse(tail)
        starts = [index for index, token in enumerate(tokens) if token.level == 0 and token.map]
        if len(starts) > 2:  # a half-written line can still join the block before it
            cut = starts[-2]
            self._settled_lines += [*self._lines(tokens[:cut], False), BLANK]
            self._settled += "".join(
                f"{s}\n" for s in tail.split("\n")[: (tokens[cut].map or [0])[0]]
            )
            tokens = tokens[cut:]
        return self._settled_lines + self._lines(tokens, growing)

    def _lines(self, parsed: list[Token], growing: bool) -> list[Strip]:
        lines: list[Strip] = []
        indents: list[_Indent] = []
        palette, tokens, heading = self._palette, iter(parsed), False
        for token in tokens:
            width = max(self._width - sum(len(indent.rest) for indent in indents), 8)
            rows: list[Strip] = []
            loose = token.type == "paragraph_open" and not token.hidden
            if lines and lines[-1] is not BLANK and token.map and (token.level == 0 or loose):
                lines.append(BLANK)
            match token.type:
                case "list_item_open":
                    mark = f"{token.info}. " if token.info else "• "
                    indents.append(_Indent(mark, " " * len(mark)))
                case "blockquote_open":
                    indents.append(_Indent("▎ ", "▎ "))
                case "list_item_close" | "blockquote_close":
                    if indents[-1].first != indents[-1].rest:  # an item with nothing in it
                        lines.append(self._indented(BLANK, indents))
                    indents.pop()
                case "heading_open" | "heading_close":
                    heading = token.nesting > 0
                case "inline":
                    rows = _paragraph(token.content, heading, width, palette)
                case "fence" | "code_block":
                    rows = code.render(token.content, _language(token), width, palette, growing)
                case "table_open":
                    rows = _table(_cells(tokens), width, palette)
                case "hr":
                    rows = [strip(Text("─" * width, palette["border"]))]
            lines += [self._indented(row, indents) for row in rows] if indents else rows
        return lines

    def _indented(self, row: Strip, indents: list[_Indent]) -> Strip:
        margin = _margin("".join(indent.first for indent in indents), self._palette)
        for indent in indents:
            indent.first = indent.rest
        return Strip.join([margin, row])


@functools.lru_cache(maxsize=256)
def _margin(marks: str, palette: Palette) -> Strip:
    return strip(Text(marks, palette["accent"]))
