"""PDF and Word files: their text, and pictures of their scanned pages."""

import base64
import hashlib
import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from tui.base import text
from tui.base.child_process import ChildProcess
from tui.base.errors import DeckError
from tui.message import images
from tui.message.parts import Image

SUFFIXES = (".pdf", ".docx")
MAX_BYTES = 64 << 20
_OLE = b"\xd0\xcf\x11\xe0"  # the container of Office's old formats, and of its encrypted files
_MAX_KEPT = 128 << 20  # characters

Span = tuple[int, int]  # the first and the last of some pages or lines, counted from 1

_child, _child_lock = ChildProcess(["-m", "tui.message.extraction"]), threading.Lock()
# The child's answers, with their sizes. An agent sends a file again with every request, and a
# mentioned file is read again at each pause in typing.
_answers: OrderedDict[object, tuple[dict[str, Any], int]] = OrderedDict()
_answers_lock = threading.Lock()


class BadDocument(DeckError):
    pass


class Document(NamedTuple):
    name: str
    data: bytes
    text: str
    scans: tuple[int, ...]  # the pages that can only be looked at
    is_all_scans: bool

    def pictures(self) -> list[Image]:
        """Of the scanned pages. Only their headers are read."""
        drawn = _ask(self.name, self.data, "scans", self.scans)["pictures"] if self.scans else ()
        return [
            images.from_header(f"{self.name}, page {number}", base64.b64decode(picture))[0]
            for number, picture in zip(self.scans, drawn, strict=True)
        ]

    def needs_eyes(self) -> BadDocument:
        return BadDocument(
            f"{self.name} is a scan with no text, and this model can't see images. "
            "Choose one that can, or run the file through OCR."
        )


def has_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_pdf(name: str, data: bytes) -> bool:
    return data.startswith(b"%PDF-") or name.lower().endswith(".pdf")


def is_document(name: str, data: bytes) -> bool:
    is_word = data.startswith(b"PK\3\4") and b"word/document" in data
    return is_word or data.startswith(_OLE) or has_suffix(name) or is_pdf(name, data)


def read(name: str, data: bytes, pages: Span | None = None) -> Document:
    """`name` is what the user calls it. Only a PDF has `pages`."""
    if len(data) > MAX_BYTES:
        raise BadDocument(f"{name} is larger than the limit of {text.size(MAX_BYTES)}.")
    if data.startswith(_OLE):
        raise BadDocument(
            f"{name} has a password, or is in an old Office format. "
            "Save it as .docx or PDF, with no password."
        )
    found = _ask(name, data, "pdf" if is_pdf(name, data) else "word", pages)
    return Document(name, data, found["text"], tuple(found["scans"]), found["is_all_scans"])


def _ask(name: str, data: bytes, job: str, pages: tuple[int, ...] | None) -> dict[str, Any]:
    key = hashlib.sha256(data).digest(), job, pages
    if (answer := _kept(key)) is None:
        with _child_lock:
            if (answer := _kept(key)) is None:  # or another thread has just asked the same
                request = {"job": job, "data": base64.b64encode(data).decode(), "pages": pages}
                answer = _child.request(request) or {
                    "error": "is damaged, or takes too much time or memory to read"
                }
                _keep(key, answer)
    if "error" in answer:
        raise BadDocument(f"{name} {answer['error']}.")
    return answer


def _kept(key: object) -> dict[str, Any] | None:
    with _answers_lock:
        if key not in _answers:
            return None
        _answers.move_to_end(key)
        return _answers[key][0]


def _keep(key: object, answer: dict[str, Any]) -> None:
    size = sum(map(len, (answer.get("text", ""), *answer.get("pictures", ()))))
    with _answers_lock:
        _answers[key] = answer, max(size, _MAX_KEPT >> 10)  # which also limits their number
        while sum(size for _, size in _answers.values()) > _MAX_KEPT:
            _answers.popitem(last=False)
