"""Places in a chat, and the rows between them. Only the messages that are asked for are read."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from textual.strip import Strip

from tui.message.parts import Text
from tui.store.chat import Chat
from tui.ui.panes.message import Drawing, Look, MessageState, Version

_DRAWINGS_KEPT = 100
_HEAD_WEIGHT = 150  # characters that take as much room as a message's head and foot


class Position(NamedTuple):
    message: int = 0
    piece: int = 0
    row: int = 0


class ChatRows:
    def __init__(self, chat: Chat, look: Look) -> None:
        self.chat, self.look, self.growing = chat, look, False
        self.flipped: dict[str, frozenset[str]] = {}  # by a message's key
        self._drawings: dict[str, Drawing] = {}
        self._weighed: tuple[tuple[str, ...], list[int]] = ((), [0])

    @property
    def end(self) -> Position:
        return Position(len(self.chat.messages))

    def drawing(self, index: int) -> Drawing:
        message, tree = self.chat.messages[index], self.chat.tree
        versions = tree.versions(message)
        state = MessageState(
            Version(versions.index(message.key) + 1, len(versions)),
            self.growing and index == len(tree.path) - 1,
            self.flipped.get(message.key, frozenset()),
        )
        drawing = self._drawings.pop(message.key, None) or Drawing(message, state, self.look)
        drawing.update(message, state, self.look)
        self._drawings[message.key] = drawing
        if len(self._drawings) > _DRAWINGS_KEPT:
            del self._drawings[next(iter(self._drawings))]
        return drawing

    def flip(self, key: str, item: str) -> None:
        self.flipped[key] = self.flipped.get(key, frozenset()) ^ {item}

    def down_from(self, start: Position) -> Iterator[tuple[Position, Strip]]:
        """A place that a fold or a resize has taken away stands for the next that there is."""
        first_piece, first_row = start.piece, start.row
        for index in range(start.message, len(self.chat.messages)):
            drawing = self.drawing(index)
            for piece in range(first_piece, len(drawing)):
                for row, strip in enumerate(drawing.rows(piece)[first_row:], first_row):
                    yield Position(index, piece, row), strip
                first_row = 0
            first_piece = first_row = 0

    def up_from(self, start: Position) -> Iterator[tuple[Position, Strip]]:
        """The rows above a place, nearest first."""
        for index in reversed(range(min(start.message + 1, len(self.chat.messages)))):
            drawing = self.drawing(index)
            count = min(start.piece + 1, len(drawing)) if index == start.message else len(drawing)
            for piece in reversed(range(count)):
                for row, strip in reversed(list(enumerate(drawing.rows(piece)))):
                    if (place := Position(index, piece, row)) < start:
                        yield place, strip

    def moved(self, start: Position, by: int) -> Position:
        rows = self.up_from(start) if by < 0 else self.down_from(start)
        passed = itertools.islice(rows, -by if by < 0 else by + 1)
        return [start, *(place for place, _ in passed)][-1]

    def share(self, place: Position) -> float:
        """Roughly how much of the chat lies above a place, judged by characters."""
        messages, path = self.chat.messages, self.chat.tree.path
        if place.message >= len(messages):
            return 1.0

        def weight(index: int) -> int:
            return _HEAD_WEIGHT + sum(
                len(p.text) for p in messages[index].parts if isinstance(p, Text)
            )

        if self._weighed[0] is not path:
            self._weighed = path, [0, *itertools.accumulate(map(weight, range(len(path) - 1)))]
        before = self._weighed[1]
        within = weight(place.message) * place.piece / len(self.drawing(place.message))
        return (before[place.message] + within) / (before[-1] + weight(-1))
