import contextlib
import random

import pytest
from msgspec.structs import replace

from tui.base import files
from tui.message.parts import Paste, Text
from tui.selftest import pictures
from tui.store.journal import Journal, JournalContents, Unsent


def adopted(home):
    with contextlib.closing(Journal(home.paths.journals)) as journal, journal.adopting() as found:
        return found


def test_typing_beside_large_parts_does_not_write_them_again(home, monkeypatch):
    data = random.Random(0).randbytes(1 << 20)
    large = (replace(pictures.image(0), data=data), Paste("log\n" * 100_000))
    written, write_atomic = [], files.write_atomic
    with contextlib.closing(Journal(home.paths.journals)) as journal:
        journal.write(JournalContents(unsent=(Unsent(large),)))
        monkeypatch.setattr(
            files, "write_atomic", lambda *a: (written.append(a[1]), write_atomic(*a))
        )
        for keys in range(1, 31):
            journal.write(last := JournalContents(unsent=(Unsent((*large, Text("x" * keys))),)))
    assert len(written) == 30 and max(map(len, written)) < 8000
    assert adopted(home) == ([last], [])


@pytest.mark.parametrize("word", [b"short", b"long"])
def test_a_journal_with_one_changed_letter_is_named_and_left_alone(home, word):
    with contextlib.closing(Journal(home.paths.journals)) as journal:
        journal.write(JournalContents(unsent=(Unsent((Text("short"), Paste("long" * 9999))),)))
    (path,) = (p for p in home.paths.journals.rglob("*") if p.is_file() and word in p.read_bytes())
    path.write_bytes(path.read_bytes().replace(word, word.title(), 1))
    assert adopted(home) == ([], [f"{journal.path} may hold unsent text, but is damaged."])
    assert path.exists()
