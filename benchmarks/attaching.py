"""Attaching a long PDF and a large folder, and how long that holds up the event loop."""

import asyncio
import time
from pathlib import Path

from benchmarks import common
from benchmarks.common import Choices
from tests.support.documents import lines, pdf, write_files
from tui.base import text
from tui.base.errors import DeckError
from tui.session.chat.attachments import Attacher
from tui.session.tasks import background

_LINE = "the committee found that the harbour's second crane was idle for most of the spring"
_RULES = "".join(f"*.tmp{n}\nout{n}/\n" for n in range(50))


def _book(folder: Path, pages: int) -> Path:
    drawn = (lines(*(f"{page}.{n} {_LINE}" for n in range(40))) for page in range(pages))
    write_files(folder, {"book.pdf": pdf(*drawn)})
    return folder / "book.pdf"


def _project(folder: Path, count: int) -> Path:
    sources = {f"p{n // 50}/m{n}.py": f"# {n} · {_LINE}\n" * 7 for n in range(count)}
    write_files(folder, sources | {".gitignore": _RULES})
    return folder


async def _attach(path: Path) -> tuple[str, float, float]:
    """The result, the seconds, and the loop's longest stall."""
    started = last = time.perf_counter()
    reading, stall = background(lambda: Attacher().at(str(path))), 0.0
    while not reading.done():
        await asyncio.wait([reading], timeout=0.005)
        stall, last = max(stall, time.perf_counter() - last), time.perf_counter()
    try:
        return f"{text.size(len(reading.result()[0].text))} of text", last - started, stall
    except DeckError:
        return "refused", last - started, stall


def attaching(_: Choices) -> None:
    rows = []
    for make, count, unit in ((_book, 300, "pages"), (_project, 5000, "files")):
        for size in (count, 10 * count):
            with common.scratch() as folder:
                path = make(folder, size)
                (result, first, stall), (_, again, _) = (asyncio.run(_attach(path)) for _ in "12")
            times = f"{first:.2f} s", f"{again:.2f} s", f"{1000 * stall:.0f} ms"
            rows.append((f"{size:,} {unit}", result, *times))
    common.table("Attaching", ("Input", "Result", "First", "Again", "Longest stall"), rows)
