"""Telling a BERT reranker which tokens are the document's.

llama.cpp gives every token the query's type, with which such a model scores badly. So it gets
embeddings in place of tokens, and the document's have the difference between the types added.
"""

import contextlib
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tui.native.file_rows import FileRows, matrix_in
from tui.native.tensors import TensorHeader


def _values(file: FileRows, matrix: TensorHeader, rows: ArrayLike) -> NDArray[np.float32]:
    from gguf import GGMLQuantizationType, quants  # which would slow an embedding model's start

    data = file.read(np.asarray(rows, np.intp))
    return np.asarray(quants.dequantize(data, GGMLQuantizationType(matrix.type)), np.float32)


class TokenTypes:
    def __init__(self, path: Path, words: TensorHeader, types: TensorHeader) -> None:
        with contextlib.closing(FileRows([path], types)) as file:
            of_query, of_document = _values(file, types, [0, 1])
        self._difference = of_document - of_query
        self._words, self._file = words, FileRows([path], words)
        self.width: int = words.shape[0]

    @classmethod
    def of(cls, path: Path) -> "TokenTypes | None":
        """None for a model that has no second type."""
        words, types = (matrix_in(path, f"token_{name}.weight") for name in ("embd", "types"))
        return cls(path, words, types) if words and types and types.shape[1] > 1 else None

    def embeddings(self, tokens: list[int], document_start: int) -> NDArray[np.float32]:
        rows = _values(self._file, self._words, tokens)
        rows[document_start:] += self._difference
        return rows

    def close(self) -> None:
        self._file.close()
