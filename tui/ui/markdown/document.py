"""A possibly streaming text, parsed into pieces. Each update parses only the appended text."""

import bisect
import copy
from collections.abc import Iterator
from typing import NamedTuple

from tui.ui.markdown.scanner import Piece, Scanner

_MAX_PIECE_CHARS = 2400  # a longer line is split, at the end of a sentence if possible


class CodeBlock(NamedTuple):
    language: str
    code: str
    fenced: bool  # false for an indented block


def _split_point(source: str, start: int) -> int:
    earliest, latest = start + _MAX_PIECE_CHARS // 2, start + _MAX_PIECE_CHARS
    for boundary in (". ", "。", " "):
        if (found := source.rfind(boundary, earliest, latest)) >= 0:
            return found + len(boundary)
    return latest


class Document:
    """With `literal`, each line is one unparsed piece, whose `head` is its offset in the source."""

    def __init__(self, source: str = "", literal: bool = False, keeps_marks: bool = False) -> None:
        self._literal, self._keeps_marks = literal, keeps_marks
        self._reset()
        self.update(source)

    def _reset(self) -> None:
        self._source = ""
        self._parsed_chars = 0  # the source up to here is never parsed again
        self._continued = False
        self._scanner = Scanner(self._keeps_marks)
        self._pieces: list[Piece] = []
        self._final_pieces = 0  # later pieces come from the unfinished last line
        self._fences: list[int] = []
        # For each code block and table: the index of its first piece to that of its last.
        self._ends: dict[int, int] = {}
        self._words = 0

    def update(self, source: str) -> None:
        if source == self._source:
            return
        if not source.startswith(self._source):
            self._reset()
        self._source = source
        self._drop_provisional_pieces()
        while True:
            start = self._parsed_chars
            end = source.find("\n", start, start + _MAX_PIECE_CHARS + 1)
            whole = end >= 0
            if not whole and len(source) - start <= _MAX_PIECE_CHARS:
                break
            end = end if whole else _split_point(source, start)
            self._scan(self._scanner, source[start:end], whole)
            self._parsed_chars, self._continued = end + whole, not whole
            self._words += len(source[start:end].split()) if self._literal else 0
        self._final_pieces = len(self._pieces)
        scanner = copy.copy(self._scanner)
        if tail := source[self._parsed_chars :]:
            self._scan(scanner, tail, whole=True)
        self._extend(scanner.finish())

    def _scan(self, scanner: Scanner, line: str, whole: bool) -> None:
        if self._literal:
            self._pieces.append(Piece("literal", line, head=self._parsed_chars))
        else:
            self._extend(scanner.read(line.removesuffix("\r"), self._continued, whole))

    def _extend(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if piece.kind in ("fence", "code", "row"):
                self._ends[piece.head] = len(self._pieces)
            if piece.kind == "fence":
                self._fences.append(piece.head)
            self._pieces.append(piece)

    def _drop_provisional_pieces(self) -> None:
        for piece in self._pieces[self._final_pieces :]:
            if piece.kind in ("fence", "code", "row"):
                self._ends[piece.head] = self._final_pieces - 1
        del self._fences[bisect.bisect_left(self._fences, self._final_pieces) :]
        del self._pieces[self._final_pieces :]

    def __len__(self) -> int:
        return len(self._pieces)

    def __getitem__(self, index: int) -> Piece:
        return self._pieces[index]

    @property
    def words(self) -> int:
        """The word count. Only valid for a literal document."""
        return self._words + len(self._source[self._parsed_chars :].split())

    def span(self, head: int) -> range:
        """The indices of the pieces of the code block or table that starts at `head`."""
        return range(head, self._ends[head] + 1)

    @property
    def code_block_starts(self) -> list[int]:
        return self._fences

    def code(self, head: int) -> CodeBlock:
        lines = (self._pieces[index] for index in self.span(head)[1:])
        joined = "".join(line.text if line.continued else f"\n{line.text}" for line in lines)
        language = self._pieces[head].text.partition(" ")[0]
        return CodeBlock(language, joined and f"{joined[1:]}\n", self._pieces[head].fenced)


def code_blocks(source: str) -> Iterator[CodeBlock]:
    document = Document(source)
    return map(document.code, document.code_block_starts)
