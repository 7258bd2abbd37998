"""Finding words in the open chat."""

import itertools
import re
from dataclasses import dataclass

from rich.cells import cell_len
from rich.style import Style
from textual.strip import Strip

from tui.store.chat import Chat
from tui.ui.panes.message import WHOLE, Drawing
from tui.ui.panes.scroll import Place, Scroll


@dataclass
class Search:
    words: str
    hits: list[tuple[str, int]]  # a message's key, and which of its matches
    at: int = -1

    @classmethod
    def of(cls, words: str, chat: Chat) -> "Search":
        pattern = _pattern(words)
        hits = [
            (message.key, number)
            for message in chat.messages
            for number in range(sum(len(pattern.findall(part.text)) for part in message.parts))
        ]
        return cls(words, hits, len(hits) - 1)

    def reveal(self, scroll: Scroll) -> Place | None:
        """Where the present hit is, once whatever hides a match in its message is unfolded."""
        (key, number), pattern = self.hits[self.at], _pattern(self.words)
        if key not in scroll.chat.tree.path:
            return None
        index = scroll.chat.tree.path.index(key)
        if WHOLE in scroll.flipped.get(key, ()):
            scroll.flip(key, WHOLE)
        for item in scroll.drawing(index).items()[1:]:
            if len(item.pieces) == 1 and pattern.search(item.text()):
                scroll.flip(key, item.name)
        return Place(index, *_locate(scroll.drawing(index), pattern, number))

    def marked(self, row: Strip, style: Style) -> Strip:
        text = row.text
        edges = [
            cell_len(text[:at]) for hit in _pattern(self.words).finditer(text) for at in hit.span()
        ]
        if not edges:
            return row
        stretches = itertools.pairwise((0, *edges, row.cell_length))
        cut = (row.crop(start, end) for start, end in stretches)
        return Strip.join(
            Strip([segment._replace(style=style) for segment in part]) if index % 2 else part
            for index, part in enumerate(cut)
        )


def _pattern(words: str) -> re.Pattern[str]:
    return re.compile(re.escape(words), re.IGNORECASE)


def _locate(drawing: Drawing, pattern: re.Pattern[str], number: int) -> tuple[int, int]:
    for piece in range(len(drawing)):
        count = len(pattern.findall(drawing.text(piece)))
        if number < count:
            counts = (len(pattern.findall(row.text)) for row in drawing.rows(piece))
            totals = enumerate(itertools.accumulate(counts))
            return piece, next((row for row, total in totals if total > number), 0)
        number -= count
    return 0, 0
