"""Huge blocks, reopening a long chat, and searching many. All in the real app."""

import fcntl
import itertools
import random
import sqlite3
import statistics
import struct
import termios
import time
from contextlib import closing
from pathlib import Path

from benchmarks import common, paced
from benchmarks.common import Choices
from benchmarks.screen import open_app, until
from tests.support.chats import store
from tests.support.terminal import CTRL_Q, Terminal
from tui.selftest import tiny
from tui.session.tasks import FRAME_SECONDS
from tui.store.chats import Chats
from tui.store.database import checksum

CHATS_KEY = "\x0c"
_MB = 1 << 20
_WATCHED_SECONDS = 4


def _streaming(model: Path, kind: str, size: int) -> tuple[float, float]:
    """Milliseconds of the screen's thread for each frame, and megabytes of growth."""
    with common.scratch() as home, open_app(home, "-m", model, pace=f"{kind}:{size}") as app:
        app.wait_for("draft: lookup only")
        process = app.app
        before = process.memory_info().rss
        until(app, f"{paced.BLOCK_PACE}.0 tok/s", "go\r")
        app.drain(0.5)
        busy = sum(process.threads()[0][1:])
        app.drain(_WATCHED_SECONDS)
        busy = sum(process.threads()[0][1:]) - busy
        return 1000 * busy * FRAME_SECONDS / _WATCHED_SECONDS, (
            process.memory_info().rss - before
        ) / _MB


def _opening(model: Path, kind: str, size: int) -> tuple[float, float]:
    """Seconds from choosing the chat until its end shows, and the same after a resize."""
    source = "".join(itertools.islice(paced.block(kind), size))[:size] + " THEEND"
    with common.scratch() as home:
        store(Chats(home / "chats.db"), "Show me.", source, title="huge")
        with open_app(home, "-m", model) as app:
            app.wait_for("draft: lookup only")
            until(app, "2 messages", CHATS_KEY)
            app.drain(0.5)
            opened = until(app, "THEEND", "\r")
            app.drain(0.5)
            fcntl.ioctl(app.master, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
            return opened, until(app, "THEEND")


def blocks(choices: Choices) -> None:
    rows = []
    with common.scratch() as folder:
        model = tiny.write(folder / "tiny.gguf", context=8192)
        for kind in paced.BLOCKS:
            runs = []
            for _ in range(choices.runs):
                (small, _), (large, growth) = (
                    _streaming(model, kind, n) for n in (20_000, 200_000)
                )
                runs.append((large, large / small, growth, *_opening(model, kind, 200_000)))
                common.progress(f"{kind}: {runs[-1]}")
            frame, ratio, growth, opened, resized = map(statistics.median, zip(*runs, strict=True))
            figures = (f"{frame:.0f} ms", f"{ratio:.2f}", f"{growth:.0f} MB")
            rows.append((kind, *figures, f"{opened:.2f} s", f"{resized:.2f} s"))
    head = ("200 kB of", "frame", "over 20 kB's", "growth", "opens in", "resizes in")
    common.table("Huge blocks", head, rows)


def _first_token(home: Path, label: str, *flags: object, message: str) -> tuple[float, int]:
    """Seconds from Enter to the end of a reply of one token, and the prompt's tokens."""
    with open_app(home, *flags) as app:
        app.wait_for(f"draft: {label}", 300)
        app.send(f"\x1b[200~{message}\x1b[201~")
        app.drain(1)
        seconds = until(app, "Prefill", "\r") + until(app, "· draft: ", patience=600)
        _quit(app)
    return seconds, Chats(home / "chats.db").load(1).messages[-1].details.stats.prompt_tokens


def _quit(app: Terminal) -> None:
    app.drain(5)
    app.send(CTRL_Q)
    while app.process.poll() is None:
        app.read(0.1)


def reopening(choices: Choices) -> None:
    target, draft = common.model(choices.target), common.model(choices.draft)
    flags, runs = ("-m", target.path, "-md", draft.path, "--temp", "0", "-n", "1"), []
    with common.scratch() as home:
        _first_token(home, draft.label, *flags, message=common.real_text(choices)[:6200])
        for run in range(choices.runs):
            message = f"Name point {run + 1}."
            kept, tokens = _first_token(home, draft.label, *flags, "--continue", message=message)
            for path in (home / "cache/chats").iterdir():
                path.unlink()
            read, _ = _first_token(home, draft.label, *flags, "--continue", message=message)
            runs.append((tokens, read, kept, read / kept))
            common.progress(f"reopening: {runs[-1]}")
    tokens, read, kept, ratio = map(statistics.median, zip(*runs, strict=True))
    head = ("Prompt tokens", "read again", "from disk", "sooner by")
    row = (tokens, f"{read:.1f} s", f"{kept:.1f} s", f"{ratio:.0f}×")
    common.table("The first token after reopening", head, [row])


def store_chats(home: Path, choices: Choices, count: int) -> None:
    """Only the oldest has a zebra, and two messages. The others have four."""
    rng, words = random.Random(0), common.real_text(choices).split()
    store(Chats(home / "chats.db"), "the first one", "with a zebra", title="oldest")
    with closing(sqlite3.connect(home / "chats.db")) as db, db:
        for chat in range(2, count + 1):
            row = (chat, chat, " ".join(rng.choices(words, k=5)), time.time(), checksum(None))
            db.execute("INSERT INTO chats VALUES (?, ?, ?, NULL, ?, 4, ?)", row)
            for turn, (role, length) in enumerate([("user", 40), ("assistant", 300)] * 2):
                content = " ".join(rng.choices(words, k=length))
                db.execute(
                    "INSERT INTO messages (key, chat, role, content, details, checksum) "
                    "VALUES (?, ?, ?, ?, '{}', ?)",
                    (f"{chat}.{turn}", chat, role, content, checksum(content, None, "{}")),
                )


def searching(choices: Choices, count: int = 10_000) -> None:
    with common.scratch() as home:
        store_chats(home, choices, count)
        megabytes, runs = (home / "chats.db").stat().st_size // _MB, []
        with open_app(home, "-m", tiny.write(home / "tiny.gguf")) as app:
            app.wait_for("draft: lookup only")
            for _ in range(choices.runs):
                opened = until(app, "4 messages", CHATS_KEY)
                at_once = until(app, "2 messages", "zebra")
                until(app, "4 messages", "\x15")
                app.drain(0.5)
                runs.append((opened, at_once, until(app, "2 messages", "zebra")))
                app.send("\x1b")
                app.drain(1)
    row = (
        f"{count:,}",
        f"{megabytes} MB",
        *(f"{statistics.median(s):.2f} s" for s in zip(*runs, strict=True)),
    )
    head = ("Chats", "size", "list opens", "oldest found, at once", "and thereafter")
    common.table("Searching the chats", head, [row])
