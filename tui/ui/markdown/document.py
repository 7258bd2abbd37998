"""A text that may be growing, as pieces. Only what is new is read."""

import bisect
import copy
from collections.abc import Iterator
from typing import NamedTuple

from tui.ui.markdown.scanner import Piece, Scanner

_LONGEST = 2400  # of a piece. A longer line is cut, after a sentence if there is one.


class CodeBlock(NamedTuple):
    language: str
    code: str
    fenced: bool  # and not merely indented


def _cut(source: str, start: int) -> int:
    earliest, latest = start + _LONGEST // 2, start + _LONGEST
    for boundary in (". ", "。", " "):
        if (found := source.rfind(boundary, earliest, latest)) >= 0:
            return found + len(boundary)
    return latest


class Document:
    """With `literal`, each line is a piece as it stands, and `head` is where it starts."""

    def __init__(self, source: str = "", literal: bool = False, keeps_marks: bool = False) -> None:
        self._literal, self._keeps_marks = literal, keeps_marks
        self._restart()
        self.update(source)

    def _restart(self) -> None:
        self._source = ""
        self._read = 0  # characters that are settled
        self._continued = False
        self._scanner = Scanner(self._keeps_marks)
        self._pieces: list[Piece] = []
        self._settled = 0  # of those
        self._fences: list[int] = []
        self._ends: dict[int, int] = {}  # a code block's or table's last piece, by its first
        self._words = 0

    def update(self, source: str) -> None:
        if source == self._source:
            return
        if not source.startswith(self._source):
            self._restart()
        self._source = source
        self._forget_tail()
        while True:
            start = self._read
            end = source.find("\n", start, start + _LONGEST + 1)
            whole = end >= 0
            if not whole and len(source) - start <= _LONGEST:
                break
            end = end if whole else _cut(source, start)
            self._scan(self._scanner, source[start:end], whole)
            self._read, self._continued = end + whole, not whole
            self._words += len(source[start:end].split()) if self._literal else 0
        self._settled = len(self._pieces)
        scanner = copy.copy(self._scanner)
        if tail := source[self._read :]:
            self._scan(scanner, tail, whole=True)
        self._extend(scanner.finish())

    def _scan(self, scanner: Scanner, line: str, whole: bool) -> None:
        if self._literal:
            self._pieces.append(Piece("literal", line, head=self._read))
        else:
            self._extend(scanner.read(line.removesuffix("\r"), self._continued, whole))

    def _extend(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if piece.kind in ("fence", "code", "row"):
                self._ends[piece.head] = len(self._pieces)
            if piece.kind == "fence":
                self._fences.append(piece.head)
            self._pieces.append(piece)

    def _forget_tail(self) -> None:
        for piece in self._pieces[self._settled :]:
            if piece.kind in ("fence", "code", "row"):
                self._ends[piece.head] = self._settled - 1
        del self._fences[bisect.bisect_left(self._fences, self._settled) :]
        del self._pieces[self._settled :]

    def __len__(self) -> int:
        return len(self._pieces)

    def __getitem__(self, index: int) -> Piece:
        return self._pieces[index]

    @property
    def words(self) -> int:
        """Of a literal document."""
        return self._words + len(self._source[self._read :].split())

    def span(self, head: int) -> range:
        """The pieces of the code block or table that starts here."""
        return range(head, self._ends[head] + 1)

    @property
    def code_heads(self) -> list[int]:
        return self._fences

    def code(self, head: int) -> CodeBlock:
        lines = (self._pieces[index] for index in self.span(head)[1:])
        joined = "".join(line.text if line.continued else f"\n{line.text}" for line in lines)
        language = self._pieces[head].text.partition(" ")[0]
        return CodeBlock(language, joined and f"{joined[1:]}\n", self._pieces[head].fenced)


def code_blocks(source: str) -> Iterator[CodeBlock]:
    document = Document(source)
    return map(document.code, document.code_heads)
