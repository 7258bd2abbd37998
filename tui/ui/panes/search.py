"""Text search in the open chat."""

import itertools
import re
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.style import Style
from textual.strip import Strip

from tui.message.parts import Attachment, Part
from tui.store.chat import Chat
from tui.ui.panes.chat_rows import ChatRows, Position
from tui.ui.panes.message import WHOLE_MESSAGE, MessageView


@dataclass
class TranscriptSearch:
    query: str
    # Each hit is a message's key and the index of the match within that message.
    hits: list[tuple[str, int]] = field(default_factory=list)
    current: int = 0

    def refresh(self, chat: Chat) -> bool:
        """Search the chat again, and return whether there are hits.

        The current hit stays current if it still exists. Otherwise the last hit becomes current.
        """
        pattern, current_hit = _pattern(self.query), self.hits[self.current : self.current + 1]
        self.hits = [
            (message.key, number)
            for message in chat.messages
            for number in range(
                sum(len(pattern.findall(_searchable_text(part))) for part in message.parts)
            )
        ]
        found = (index for index, hit in enumerate(self.hits) if hit in current_hit)
        self.current = next(found, len(self.hits) - 1)
        return bool(self.hits)

    def reveal(self, chat_rows: ChatRows) -> Position:
        """Unfold all matches in the current hit's message, and return the hit's position."""
        (key, number), pattern = self.hits[self.current], _pattern(self.query)
        index = chat_rows.chat.tree.path.index(key)
        if WHOLE_MESSAGE in chat_rows.toggled.get(key, ()):
            chat_rows.toggle(key, WHOLE_MESSAGE)
        for item in chat_rows.drawing(index).items()[1:]:
            if len(item.pieces) == 1 and pattern.search(item.text()):
                chat_rows.toggle(key, item.name)
        return Position(index, *_locate(chat_rows.drawing(index), pattern, number))

    def highlight(self, row: Strip, style: Style) -> Strip:
        text = row.text
        edges = [
            cell_len(text[:at]) for hit in _pattern(self.query).finditer(text) for at in hit.span()
        ]
        if not edges:
            return row
        spans = itertools.pairwise((0, *edges, row.cell_length))
        cut = (row.crop(start, end) for start, end in spans)
        return Strip.join(
            Strip([segment._replace(style=style) for segment in part]) if index % 2 else part
            for index, part in enumerate(cut)
        )


def _pattern(query: str) -> re.Pattern[str]:
    """Match the query even where hidden Markdown marks (* and `) lie between its characters."""
    between = "" if re.search("[*`]", query) else "[*`]{0,4}"
    return re.compile(between.join(map(re.escape, query)), re.IGNORECASE)


def _searchable_text(part: Part) -> str:
    return f"{part.name}\n{part.text}" if isinstance(part, Attachment) else part.text


def _locate(drawing: MessageView, pattern: re.Pattern[str], number: int) -> tuple[int, int]:
    for piece in range(len(drawing)):
        count = len(pattern.findall(drawing.text(piece)))
        if number < count:
            counts = (len(pattern.findall(row.text)) for row in drawing.rows(piece))
            totals = enumerate(itertools.accumulate(counts))
            return piece, next((row for row, total in totals if total > number), 0)
        number -= count
    return 0, 0
