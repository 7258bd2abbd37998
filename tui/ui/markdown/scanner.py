"""Parses lines of Markdown into pieces, each of which can be drawn without the others."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rich.cells import cell_len

from tui.ui.markdown import inline, tables
from tui.ui.markdown.formulas import has_words

Kind = Literal["blank", "prose", "heading", "rule", "formula", "fence", "code", "row", "literal"]


class Piece(NamedTuple):
    """One line of output before wrapping, such as a line of prose or code, or a table's row."""

    kind: Kind
    text: str = ""  # for a fence, the language
    first_margin: str = ""  # indentation, list marker and quote bars of the first screen row
    margin: str = ""  # the same for the rows that it wraps onto
    head: int = 0  # the index of the first piece of its code block or table
    continued: bool = False  # true for the later parts of a long line that was split
    cells: tuple[str, ...] = ()
    widths: tuple[int, ...] = ()  # of the table's columns, up to this row
    alignments: tuple[str, ...] = ()
    fenced: bool = False


class _Fence(NamedTuple):
    marker: str  # empty for an indented block
    indent: int
    quoted: bool
    language: str


_FENCE = re.compile(r"(`{3,}|~{3,})\s*([^`]*)")
_QUOTE = re.compile(r" {0,3}(?:>(?: |$))+")
_ITEM = re.compile(r"(?:[-*+•]|(\d{1,9}[.)])) +(?=\S)")
_HTML_LIST = re.compile(
    r"<(?:ul|ol|li)>\s*<.*|<li>.+|</?(?:ul|ol)>|</li>(?:\s*</?(?:ul|ol|li)>.*)?"
)
_HTML_LIST_TAG = re.compile(r"<(/?)(ul|ol|li)>((?:`[^`]*`|(?!</?(?:ul|ol|li)>).)*)")
_RULE = re.compile(r"([-*_])(?: ?\1){2,}|<hr ?/?>")
_HEADING = re.compile(r"#{1,6} +(?=\S)")
_WORD = re.compile(r"[^\W\d]{3}|[^\x00-\u024f]|:\W*$")
_SENTENCE = re.compile(r" +[A-Z]\S* .*")
_INTRODUCES_CODE = re.compile(r"[^#].*:")
_FENCE_AT_END = re.compile(r"([^`]*[:.]) ?(```\w+)")
_MARKDOWN = ("markdown", "md", "mdx")
_MAY_NEST = (*_MARKDOWN, "", "text", "txt", "plaintext")
_DISPLAY_MATH = {"$$": "$$", "\\[": "\\]"}
_MEASURED_ROWS = 100  # later rows are measured with their markup included, which is faster


class Scanner:
    """A line-by-line parser. Its state is immutable values, so a shallow copy is independent.

    `Document` uses such a copy to parse an unfinished last line.
    """

    def __init__(self, keeps_marks: bool = False) -> None:
        """`keeps_marks` keeps # and - as typed, for text where they may be a comment or a diff."""
        self._keeps_marks = keeps_marks
        self._count = 0  # pieces produced so far
        self._last = Piece("blank")
        self._pending: Piece | None = None  # a line that may turn out to be a table's header
        self._blanks = 0
        self._lists: tuple[tuple[int, int], ...] = ()  # each open item's indent and margin
        self._fence: _Fence | None = None
        self._depth = 0  # fences nested inside the open one
        self._dedent = 0
        self._last_code = ""  # the block's last line that isn't blank
        self._in_string = False
        self._formula_end: str | None = None
        self._html_lists: tuple[int | None, ...] = ()  # each open list's next number, if it has any
        self._out: list[Piece] = []

    def read(self, line: str, continued: bool = False, whole: bool = True) -> list[Piece]:
        """Parse a line, or one part of a long line, and return the new pieces.

        All parts but the first are `continued`, and only the last is `whole`.
        """
        self._out = []
        if continued:
            last = self._last
            kind: Kind = last.kind if last.kind in ("code", "formula") else "prose"
            self._add(Piece(kind, line, last.margin, last.margin, last.head, continued=True))
        elif not (self._fence and self._in_code(self._fence, line)):
            self._outside_code(line, whole)
        return self._out

    def finish(self) -> list[Piece]:
        return [self._pending] if self._pending else []

    def _flush_pending(self) -> None:
        if pending := self._pending:
            self._pending = None
            self._add(pending)

    def _add(self, piece: Piece) -> None:
        self._flush_pending()
        self._out.append(piece)
        self._count, self._last = self._count + 1, piece

    def _add_blank_row(self, wanted: bool) -> None:
        """Add one blank row if `wanted`, or in place of any number of blank lines in the source."""
        self._flush_pending()
        if self._last.kind != "blank" and (wanted or self._blanks):
            self._add(Piece("blank"))
        self._blanks = 0

    def _in_code(self, fence: _Fence, line: str) -> bool:
        """Parse a line of the open code block. False if the block ended before this line."""
        quote = _QUOTE.match(line) if fence.quoted else None
        line = line[quote.end() :] if quote else line
        body = line.lstrip(" \t")
        indent = len(line[: len(line) - len(body)].expandtabs(4))
        if not fence.marker and not body:
            self._blanks += 1
            return True
        if (fence.quoted and not quote) or (not fence.marker and indent < fence.indent):
            self._fence = None
            return False
        if fence.marker and fence.marker in body and self._ends_code(fence, line, indent):
            return True
        self._code(fence, line)
        return True

    def _code(self, fence: _Fence, line: str) -> None:
        spaces = len(line) - len(line.lstrip(" "))
        if line.strip() and not self._last_code:  # the code may be indented less than its fence
            self._dedent = min(
                fence.indent, len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
            )
        cut = 1 if self._dedent >= 4 and line[:1] == "\t" else min(self._dedent, spaces)
        margin, head = self._last.margin, self._last.head
        for text in (*[""] * self._blanks, line[cut:]):
            self._add(Piece("code", text, margin, margin, head))
        self._blanks, self._last_code = 0, line.strip() or self._last_code
        self._in_string ^= bool((line.count('"""') + line.count("'''")) % 2)

    def _ends_code(self, fence: _Fence, line: str, indent: int) -> bool:
        """Whether this line closes the code block.

        Models nest fences without making the outer fence longer, and put text on a fence's line.
        """
        is_markdown = fence.language in _MARKDOWN
        found = _FENCE.fullmatch(line.strip())
        if not found:
            before, _, after = line.partition(fence.marker)
            ends_line = (
                not after and before[-1:] not in " `" and not (is_markdown or self._in_string)
            )
            if not ends_line or self._depth:
                return False
            self._code(fence, before)
        elif indent > fence.indent + 3 or not found[1].startswith(fence.marker):
            return False
        elif is_sentence := not self._depth and _SENTENCE.match(line.strip(), len(found[1])):
            self._add(Piece("prose", is_sentence[0].strip()))
        elif found[2] or (
            is_markdown and not self._depth and _INTRODUCES_CODE.fullmatch(self._last_code)
        ):
            self._depth += fence.language in _MAY_NEST or self._in_string
            return False
        elif self._depth:
            self._depth -= 1
            return False
        self._fence = None
        return True

    def _outside_code(self, line: str, whole: bool) -> None:
        quote = _QUOTE.match(line)
        line = line[quote.end() :] if quote else line
        body = line.strip()
        if body in ("", "<details>", "</details>"):
            self._blanks += 1
            return
        if whole and _HTML_LIST.fullmatch(body):
            for item in self._html_items(body):
                self._outside_code(f"{quote[0] if quote else ''}{item}", whole)
            return
        indent = len(line[: line.index(body[0])].expandtabs(4))
        if self._formula_end and not (_FENCE.fullmatch(body) or _HEADING.match(body)):
            self._add_blank_row(False)
            self._in_formula(body)
        elif whole and "```" in body and (split := _FENCE_AT_END.fullmatch(line.rstrip())):
            for part in (split[1], " " * indent + split[2]):
                self._outside_code(f"{quote[0] if quote else ''}{part}", whole)
        elif not (whole and "|" in body and not self._blanks and self._in_table(body)):
            self._block(line, body, indent, "▎ " * quote[0].count(">") if quote else "", whole)

    def _html_items(self, body: str) -> Iterator[str]:
        """A line of HTML's list tags, as Markdown's list items."""
        for closing, tag, words in _HTML_LIST_TAG.findall(body):
            if tag != "li":
                start = 1 if tag == "ol" else None
                self._html_lists = self._html_lists[:-1] if closing else (*self._html_lists, start)
            elif not closing:
                *outer, number = self._html_lists or (None,)
                if number:
                    self._html_lists = (*outer, number + 1)
                yield f"{'   ' * len(outer)}{f'{number}.' if number else '•'} {words.strip()}"
                continue
            if words.strip():
                yield words.strip()

    def _in_formula(self, body: str) -> None:
        end = self._formula_end or ""
        margin, after = " " * self._margin(), ""
        unescaped = body.replace("\\$", "..")
        if end in unescaped:
            self._formula_end = None
            if end in _DISPLAY_MATH.values():
                at = unescaped.index(end)
                body, after = body[:at], body[at + len(end) :]
        if body.strip():
            self._add(Piece("formula", body, margin, margin))
        if after.strip():
            self._add(Piece("prose", after.strip(), margin, margin))

    def _in_table(self, body: str) -> bool:
        if (pending := self._pending) and (alignments := tables.alignments(body)):
            self._pending = None
            self._add_blank_row(not self._lists)
            alignments += ("left",) * (tables.header_column_count(pending.text) - len(alignments))
            widths = (0,) * len(alignments)
            self._row(pending._replace(head=self._count, widths=widths, alignments=alignments))
        elif (
            self._last.kind == "row"
            and not pending
            and tables.continues_table(self._last.text, body)
        ):
            self._row(self._last._replace(text=body, first_margin=self._last.margin))
        else:
            return False
        return True

    def _row(self, row: Piece) -> None:
        cells = tables.cells(row.text.strip(), len(row.widths))
        measured = cells
        if self._count - row.head < _MEASURED_ROWS:
            measured = tuple(max(inline.plain_text(c).split("\n"), key=cell_len) for c in cells)
        widths = tuple(map(max, row.widths, map(cell_len, measured)))
        self._add(
            Piece(
                "row",
                row.text,
                row.first_margin,
                row.margin,
                row.head,
                False,
                cells,
                widths,
                row.alignments,
            )
        )

    def _margin(self) -> int:
        return self._lists[-1][1] if self._lists else 0

    def _is_item(self, item: re.Match[str]) -> bool:
        """Whether this is a list item. Below a line of arithmetic, "- 5" continues the sum."""
        last = self._pending or self._last
        under_text = last.kind == "prose" and not self._blanks and not self._lists
        return bool(item[1] or not under_text or _WORD.search(last.text))

    def _block(self, line: str, body: str, indent: int, quotes: str, whole: bool) -> None:
        is_rule = _RULE.fullmatch(body)
        item = None if is_rule else _ITEM.match(body)
        item = item if item and self._is_item(item) else None
        while self._lists and indent < self._lists[-1][0] + (2 if item else 1):
            self._lists = self._lists[:-1]
        first_margin = margin = quotes + " " * self._margin()
        if item:
            mark = f"{item[1] or (body[0] if body[0] == '+' or self._keeps_marks else '•')} "
            self._lists += ((indent, self._margin() + len(mark)),)
            first_margin, margin = first_margin + mark, first_margin + " " * len(mark)
            body, indent = body[item.end() :], indent + item.end()
        fence, heading = _FENCE.fullmatch(body) if whole else None, _HEADING.match(body)
        after_blank = self._blanks or not self._count
        indented = indent >= 4 and after_blank and not (self._lists or self._pending)
        after_block = self._last.kind in ("fence", "code", "row") and not self._pending
        self._add_blank_row(bool(fence or heading or after_block) and not self._lists)
        self._formula_end = None
        if fence or indented:
            language = fence[2] if fence else ""
            marker, indent = (fence[1], indent) if fence else ("", 4)
            self._fence, self._depth = _Fence(marker, indent, bool(quotes), language.lower()), 0
            self._last_code, self._in_string = "", False
            self._add(
                Piece("fence", language, first_margin, margin, self._count, fenced=bool(fence))
            )
            if not fence:
                self._code(self._fence, line)
        elif is_rule:
            self._add(Piece("rule", "", first_margin, margin))
        elif heading:
            self._add(
                Piece(
                    "heading",
                    body[0 if self._keeps_marks else heading.end() :],
                    first_margin,
                    margin,
                )
            )
        else:
            self._prose(
                Piece("prose", body if self._lists else " " * indent + body, first_margin, margin),
                whole,
            )

    def _prose(self, piece: Piece, whole: bool) -> None:
        body = piece.text.strip()
        if "$$" in body or "\\" in body:
            if body.startswith("\\begin{"):
                self._formula_end = "\\end{" + body[len("\\begin{") :].partition("}")[0]
                self._in_formula(body)
                return
            for opening, closing in _DISPLAY_MATH.items():
                before, found, after = body.partition(opening)
                at_an_edge = (
                    before.rstrip().endswith(":") and not after if before else not has_words(after)
                )
                if found and at_an_edge and closing not in after:
                    if before or piece.first_margin != piece.margin:
                        self._add(piece._replace(text=before))
                    self._formula_end = closing
                    self._in_formula(after)
                    return
        if whole and "|" in body:
            self._pending = piece
        else:
            self._add(piece)
