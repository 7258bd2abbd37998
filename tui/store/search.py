"""Searches every chat again at each keystroke.

The text is case-folded once and held in memory while the search is open. An index on disk would be
a second copy of each chat, which deleting a chat would have to erase too.
"""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass

from tui.base import text
from tui.store.chats import Chats, Summary
from tui.store.message import Message

SHOWN = 200
_BATCH = 500  # chats per transaction, so that a save never waits long
_BEFORE, _AFTER, _OPENING = 24, 200, 600


@dataclass(frozen=True)
class Hit:
    chat: Summary
    snippet: str  # around the first word, unless only the title has it
    opening: list[Message]


def _folded(words: str) -> bytes:
    return words.casefold().encode(errors="replace")


class ChatSearch:
    def __init__(self, chats: Chats, flush: Callable[[], None] = lambda: None) -> None:
        """`flush` stores the latest changes, and is called before the first search."""
        self._flush = flush
        self._chats = chats
        self._summaries: list[Summary] | None = None
        self._texts: list[bytes] = []  # of the newest chats, as far as they have been needed
        self._openings: dict[int, list[Message]] = {}
        self._lock = threading.Lock()
        self._closed = False

    def _read_more(self, have: int) -> None:
        with self._lock:
            if len(self._texts) == have and self._summaries:
                batch = self._summaries[have : have + _BATCH]
                texts = self._chats.texts([chat.id for chat in batch])
                self._texts += (_folded(f"{c.title}\n{texts.get(c.id, '')}") for c in batch)

    def _listed(self) -> list[Summary]:
        with self._lock:
            if self._summaries is None:
                self._flush()
                self._summaries = self._chats.summaries()
            return self._summaries

    def prepare(self) -> None:
        """Load the chats' text before the first keystroke."""
        while len(self._texts) < len(self._listed()) and not self._closed:
            self._read_more(len(self._texts))

    def close(self) -> None:
        self._closed = True

    def find(self, search: str) -> tuple[list[Hit], bool]:
        """The newest chats that hold every word, and whether there are more."""
        words = text.wellformed(search).split()[:16]
        wanted, found = [_folded(word) for word in words], list[Summary]()
        for index, chat in enumerate(self._listed()):
            if wanted and index == len(self._texts):
                self._read_more(index)
            if all(word in self._texts[index] for word in wanted):
                found.append(chat)
            if len(found) > SHOWN:
                break
        ids = [chat.id for chat in found[:SHOWN]]
        texts, openings = self._chats.texts(ids) if words else {}, self._openings
        openings |= self._chats.openings([each for each in ids if each not in openings], _OPENING)
        hits = [Hit(c, _snippet(texts.get(c.id, ""), words), openings[c.id]) for c in found[:SHOWN]]
        return hits, len(found) > SHOWN


def _snippet(whole: str, words: list[str]) -> str:
    matches = (re.search(re.escape(word), whole, re.IGNORECASE) for word in words)
    if not (found := next(filter(None, matches), None)):
        return ""
    start = max(found.start() - _BEFORE, whole.rfind("\n", 0, found.start()) + 1)
    cut = "…" if start and whole[start - 1] != "\n" else ""
    return cut + " ".join(whole[start : found.end() + _AFTER].split())
