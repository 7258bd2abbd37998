"""The child process that opens PDF and Word files, within limits on its time and memory."""

import base64
import contextlib
import io
import json
import resource
import signal
import sys
import zipfile
from typing import Any

from tui.base import text

MAX_PAGES = 2000
MAX_CHARACTERS = 4 << 20
_MAX_XML_BYTES = 32 << 20
_MAX_MEMORY_BYTES = 1 << 30
_MAX_SECONDS = 15
_STAMP_LENGTH = 100  # a scanner may add this much text to a page, such as its name and the date
_SCAN_SIDE = 1600  # pixels, at which small print can be read
# PDFium marks a hyphen that only breaks a word at a line's end with \x02 or \ufffe. Other control
# codes are glyphs that have no character, such as a formula's large brackets.
_NOT_TEXT = dict.fromkeys({*range(0x20), 0xFFFE} - {*b"\t\n"})


class _Refused(Exception):
    """Its words follow the file's name."""


def _open_pdf(data: bytes) -> Any:
    import pypdfium2 as pdfium

    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise _Refused("has a password. Save a copy without one") from None
        raise _Refused("is damaged, or is not a PDF") from None
    pdf.init_forms()
    return pdf


def _page(pdf: Any, number: int) -> Any:
    """With what was filled into its form as part of its text."""
    page = pdf[number - 1]
    if pdf.formenv:
        page.flatten()
        page.close()
        page = pdf[number - 1]
    return page


def _is_scan(page: Any, words: str) -> bool:
    import pypdfium2 as pdfium

    if not words:
        return any(True for _ in page.get_objects())
    if len(words) > _STAMP_LENGTH:
        return False
    boxes = (each.get_bounds() for each in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > page.get_width() * page.get_height() / 2)


def _check_length(length: int) -> None:
    if length > MAX_CHARACTERS:
        raise _Refused(f"has more text than the limit of {text.size(MAX_CHARACTERS)}")


def _pdf(data: bytes, span: list[int] | None) -> dict[str, Any]:
    with contextlib.closing(_open_pdf(data)) as pdf:
        first, last = span or (1, len(pdf))
        if first > len(pdf):
            raise _Refused(f"has only {text.counted(len(pdf), 'page')}")
        numbers = range(first, min(last, len(pdf)) + 1)
        if len(numbers) > MAX_PAGES:
            raise _Refused(f"has {len(pdf):,} pages, and the limit is {MAX_PAGES:,}")
        pages, scans, length, has_text = [], [], 0, False
        for number in numbers:
            with contextlib.closing(_page(pdf, number)) as page:
                words = page.get_textpage().get_text_range().translate(_NOT_TEXT).strip()
                if is_scan := _is_scan(page, words):
                    scans.append(number)
            has_text |= bool(words) and not is_scan
            pages.append(f"[Page {number}{': a scanned picture' if is_scan else ''}]\n{words}")
            _check_length(length := length + len(words))
    if not (has_text or scans):
        raise _Refused("has only blank pages")
    return {"text": "\n\n".join(pages), "scans": scans, "is_all_scans": not has_text}


def _scans(data: bytes, numbers: list[int]) -> dict[str, Any]:
    pictures = []
    with contextlib.closing(_open_pdf(data)) as pdf:
        for number in numbers:
            with contextlib.closing(pdf[number - 1]) as page:
                drawn = page.render(scale=_SCAN_SIDE / max(page.get_size())).to_pil()
                drawn.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=90)
            pictures.append(base64.b64encode(file.getvalue()).decode())
    return {"pictures": pictures}


def _word(data: bytes, _: None) -> dict[str, Any]:
    """As Markdown, which keeps its headings, lists, tables, footnotes and comments."""
    import mammoth
    import markdownify

    members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    unpacked = sum(m.file_size for m in members if m.filename.endswith((".xml", ".rels")))
    if unpacked > _MAX_XML_BYTES:
        raise _Refused(f"unpacks to more than the limit of {text.size(_MAX_XML_BYTES)}")
    html = mammoth.convert_to_html(
        io.BytesIO(data),
        convert_image=lambda image: [
            mammoth.html.text(f"[picture: {image.alt_text or 'omitted'}]")
        ],
        style_map="comment-reference => sup",
        include_embedded_style_map=False,
    )
    words = markdownify.markdownify(
        html.value,
        heading_style="atx",
        bullets="-",
        sub_symbol="<sub>",
        sup_symbol="<sup>",
        table_infer_header=True,
        escape_asterisks=False,
        escape_underscores=False,
    ).strip()
    if not words:
        raise _Refused("has no text")
    if any("oMath" in warning.message for warning in html.messages):
        words += "\n\n[This file's equations are omitted.]"
    _check_length(len(words))
    return {"text": words, "scans": [], "is_all_scans": False}


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    jobs: dict[str, Any] = {"pdf": _pdf, "scans": _scans, "word": _word}
    try:
        return dict(jobs[request["job"]](base64.b64decode(request["data"]), request["pages"]))
    except _Refused as refusal:
        return {"error": str(refusal)}
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # a parser may fail in any way
        return {"error": f"is damaged: {text.one_line(str(error))[:200].rstrip('.')}"}


def _serve() -> None:
    with contextlib.suppress(ValueError, OSError):  # macOS refuses; the time limit still holds
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, _MAX_SECONDS)  # ends the process, even inside C code
        print(json.dumps(_answer(json.loads(line))), flush=True)


if __name__ == "__main__":
    _serve()
