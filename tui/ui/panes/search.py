"""Finding words in the open chat."""

import itertools
import re
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.style import Style
from textual.strip import Strip

from tui.message.parts import Attachment, Part
from tui.store.chat import Chat
from tui.ui.panes.message import WHOLE, Drawing
from tui.ui.panes.scroll import ChatRows, Position


@dataclass
class TranscriptSearch:
    words: str
    hits: list[tuple[str, int]] = field(default_factory=list)  # a message's key, and which match
    at: int = 0

    def look(self, chat: Chat) -> bool:
        """Bring the hits up to date. The present one stays if it can, and else it is the last."""
        pattern, present = _pattern(self.words), self.hits[self.at : self.at + 1]
        self.hits = [
            (message.key, number)
            for message in chat.messages
            for number in range(sum(len(pattern.findall(_shown(part))) for part in message.parts))
        ]
        found = (place for place, hit in enumerate(self.hits) if hit in present)
        self.at = next(found, len(self.hits) - 1)
        return bool(self.hits)

    def reveal(self, scroll: ChatRows) -> Position:
        """Where the present hit is, once whatever hides a match in its message is unfolded."""
        (key, number), pattern = self.hits[self.at], _pattern(self.words)
        index = scroll.chat.tree.path.index(key)
        if WHOLE in scroll.flipped.get(key, ()):
            scroll.flip(key, WHOLE)
        for item in scroll.drawing(index).items()[1:]:
            if len(item.pieces) == 1 and pattern.search(item.text()):
                scroll.flip(key, item.name)
        return Position(index, *_locate(scroll.drawing(index), pattern, number))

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
    """Marks that aren't shown may stand between the letters."""
    between = "" if re.search("[*`]", words) else "[*`]{0,4}"
    return re.compile(between.join(map(re.escape, words)), re.IGNORECASE)


def _shown(part: Part) -> str:
    return f"{part.name}\n{part.text}" if isinstance(part, Attachment) else part.text


def _locate(drawing: Drawing, pattern: re.Pattern[str], number: int) -> tuple[int, int]:
    for piece in range(len(drawing)):
        count = len(pattern.findall(drawing.text(piece)))
        if number < count:
            counts = (len(pattern.findall(row.text)) for row in drawing.rows(piece))
            totals = enumerate(itertools.accumulate(counts))
            return piece, next((row for row, total in totals if total > number), 0)
        number -= count
    return 0, 0
