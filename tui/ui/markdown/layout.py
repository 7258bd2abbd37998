"""Lays out a document's pieces as rows of the screen, on demand."""

import itertools
from typing import cast

from rich.console import JustifyMethod
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from tui.base.text import one_line, printable
from tui.ui.markdown import code, formulas, inline, tables
from tui.ui.markdown.document import Document
from tui.ui.markdown.scanner import Piece
from tui.ui.themes import Palette
from tui.ui.widgets.lines import CONSOLE, left_and_right, strip, wrap

_TEXT_STYLES = {
    "strong": Style(bold=True),
    "em": Style(italic=True),
    "strike": Style(strike=True),
    "link": Style(underline=True),
}
_COLOURS = {"code": "draft", "formula": "lookup", "address": "muted"}
_MIN_TEXT_WIDTH = 8
_MAX_CACHED_PIECES = 150


class Layout:
    def __init__(self, document: Document, width: int, palette: Palette) -> None:
        self._document, self._width, self._palette = document, width, palette
        self._cache: dict[int, tuple[object, list[Strip]]] = {}

    def rows(self, index: int, streaming: bool = False, title: str = "") -> list[Strip]:
        """The rows of one piece. `title` is the header line, if the piece starts a code block."""
        document, piece = self._document, self._document[index]
        tokens = code.tokens(document, index, streaming) if piece.kind == "code" else ()
        table = document.span(piece.head) if piece.kind == "row" else range(0)
        widths = document[table[-1]].widths if table else ()
        edges = (index in table[:1], index in table[-1:])
        cache_key = (piece, tokens, widths, edges, title)
        if index in self._cache and self._cache[index][0] == cache_key:
            return self._cache[index][1]
        margin = min(len(piece.margin), max(self._width - _MIN_TEXT_WIDTH, 0))
        width = self._width - margin
        if piece.kind == "fence":
            lines = [self._code_title(title, width)]
        elif piece.kind == "code":
            lines = self._code(tokens, width)
        elif piece.kind == "row":
            lines = self._table_row(piece, widths, *edges, width)
        else:
            lines = self._text(piece, width)
        marks = itertools.chain([piece.first_margin], itertools.repeat(piece.margin))
        rows = [
            strip(Text.assemble((mark[len(mark) - margin :], self._palette["accent"]), line))
            for mark, line in zip(marks, lines, strict=False)
        ]
        if len(self._cache) > _MAX_CACHED_PIECES:
            del self._cache[next(iter(self._cache))]
        self._cache[index] = cache_key, rows
        return rows

    def _inline(self, source: str) -> Text:
        line = Text()
        for text, marks in inline.runs(source):
            styles = (_TEXT_STYLES.get(mark) or self._palette[_COLOURS[mark]] for mark in marks)
            line.append(printable(text), Style.chain(*styles) if marks else None)
        return line

    def _text(self, piece: Piece, width: int) -> list[Text]:
        palette = self._palette
        if piece.kind == "rule":
            return [Text("─" * width, palette["border"])]
        if piece.kind == "formula":
            readable = printable(formulas.as_unicode(piece.text) or piece.text)
            return [
                Text("  ") + line
                for line in wrap(Text.assemble((readable, palette["lookup"])), width - 2)
            ]
        line = self._inline(piece.text)
        line.style = palette["strong"] if piece.kind == "heading" else ""
        return wrap(line, width)

    def _code_title(self, title: str, width: int) -> Text:
        palette = self._palette
        line = left_and_right(Text(f" {one_line(title)}"), Text(), width)
        line.style = palette["surface"] + palette["muted"] + Style(bold=True)
        return line

    def _code(self, tokens: code.Tokens, width: int) -> list[Text]:
        palette = self._palette
        line = Text.assemble(*((text, palette[role] if role else "") for text, role in tokens))
        rows = wrap(line, width - 2)
        for row in rows:
            row.truncate(width - 1, pad=True)
        return [Text.assemble(" ", row, style=palette["surface"]) for row in rows]

    def _table_row(
        self, piece: Piece, wanted: tuple[int, ...], first: bool, last: bool, width: int
    ) -> list[Text]:
        border, cells = self._palette["border"], [self._inline(cell) for cell in piece.cells]
        for cell in cells if first else ():
            cell.stylize("bold")
        widths = tables.fit_widths(wanted, width)
        if widths is None:
            return wrap(Text.assemble((" │ ", border)).join(cells), width)

        def rule(left: str, middle: str, right: str) -> Text:
            return Text(left + middle.join("─" * (n + 2) for n in widths) + right, border)

        columns = [
            list(
                cell.wrap(
                    CONSOLE, n, justify=cast(JustifyMethod, side), overflow="fold", tab_size=4
                )
            )
            for cell, n, side in zip(cells, widths, piece.alignments, strict=True)
        ]
        lines = [rule("╭", "┬", "╮")] if first else []
        for across in itertools.zip_longest(*columns, fillvalue=Text()):
            line = Text.assemble(("│", border))
            for part, n in zip(across, widths, strict=True):
                part = part.copy()
                part.truncate(n, pad=True)
                line.append(" ").append(part).append(" │", border)
            lines.append(line)
        if last:
            lines.append(rule("╰", "┴", "╯"))
        elif first or sum(widths) < sum(wanted):  # wrapped rows need a rule between them
            lines.append(rule("├", "┼", "┤"))
        return lines
