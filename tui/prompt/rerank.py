"""The prompt of a reranker that is a language model."""

import re

from tui.prompt.markers import Markers
from tui.prompt.vocab import Vocab

_FIELD = re.compile(r"\{(query|document)\}")


class RerankTemplate:
    """It isn't Jinja: it has only {query} and {document}, in which no marker counts."""

    def __init__(self, vocab: Vocab, source: str) -> None:
        self._source = source
        self._markers = Markers(vocab, source)

    def encode(self, query: str, document: str) -> list[int]:
        escape = self._markers.escaper(query + document)
        fields = {"query": escape(query), "document": escape(document)}
        prompt = _FIELD.sub(lambda found: fields[found[1]], self._source)
        return self._markers.tokenize(prompt, escape.guard)
