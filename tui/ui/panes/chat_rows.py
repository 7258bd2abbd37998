"""A chat as rows on the screen, and positions in it. Messages are laid out only on demand."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from textual.strip import Strip

from tui.message.parts import Text
from tui.store.chat import Chat
from tui.ui.panes.message import MessageState, MessageView, Version, ViewOptions

_MAX_CACHED_MESSAGES = 100
_MESSAGE_OVERHEAD_CHARS = 150  # the space of a message's header and footer, in characters


class Position(NamedTuple):
    message: int = 0
    piece: int = 0
    row: int = 0


class ChatRows:
    def __init__(self, chat: Chat, look: ViewOptions) -> None:
        self.chat, self.look, self.streaming = chat, look, False
        # The items that the user has folded or unfolded, by message key.
        self.toggled: dict[str, frozenset[str]] = {}
        self._drawings: dict[str, MessageView] = {}
        self._char_offsets: tuple[tuple[str, ...], list[int]] = ((), [0])

    @property
    def end(self) -> Position:
        return Position(len(self.chat.messages))

    def drawing(self, index: int) -> MessageView:
        message, tree = self.chat.messages[index], self.chat.tree
        versions = tree.versions(message)
        state = MessageState(
            Version(versions.index(message.key) + 1, len(versions)),
            self.streaming and index == len(tree.path) - 1,
            self.toggled.get(message.key, frozenset()),
        )
        drawing = self._drawings.pop(message.key, None) or MessageView(message, state, self.look)
        drawing.update(message, state, self.look)
        self._drawings[message.key] = drawing
        if len(self._drawings) > _MAX_CACHED_MESSAGES:
            del self._drawings[next(iter(self._drawings))]
        return drawing

    def toggle(self, key: str, item: str) -> None:
        self.toggled[key] = self.toggled.get(key, frozenset()) ^ {item}

    def rows_from(self, start: Position) -> Iterator[tuple[Position, Strip]]:
        """The rows from `start` down, or from the next row if a fold or resize removed it."""
        first_piece, first_row = start.piece, start.row
        for index in range(start.message, len(self.chat.messages)):
            drawing = self.drawing(index)
            for piece in range(first_piece, len(drawing)):
                for row, strip in enumerate(drawing.rows(piece)[first_row:], first_row):
                    yield Position(index, piece, row), strip
                first_row = 0
            first_piece = first_row = 0

    def rows_above(self, start: Position) -> Iterator[tuple[Position, Strip]]:
        """The rows above `start`, nearest first."""
        for index in reversed(range(min(start.message + 1, len(self.chat.messages)))):
            drawing = self.drawing(index)
            count = min(start.piece + 1, len(drawing)) if index == start.message else len(drawing)
            for piece in reversed(range(count)):
                for row, strip in reversed(list(enumerate(drawing.rows(piece)))):
                    if (position := Position(index, piece, row)) < start:
                        yield position, strip

    def offset_by(self, start: Position, by: int) -> Position:
        rows = self.rows_above(start) if by < 0 else self.rows_from(start)
        passed = itertools.islice(rows, -by if by < 0 else by + 1)
        return [start, *(position for position, _ in passed)][-1]

    def fraction_above(self, position: Position) -> float:
        """The fraction of the chat above a position, estimated from character counts."""
        messages, path = self.chat.messages, self.chat.tree.path
        if position.message >= len(messages):
            return 1.0

        def char_count(index: int) -> int:
            return _MESSAGE_OVERHEAD_CHARS + sum(
                len(p.text) for p in messages[index].parts if isinstance(p, Text)
            )

        if self._char_offsets[0] is not path:
            self._char_offsets = (
                path,
                [0, *itertools.accumulate(map(char_count, range(len(path) - 1)))],
            )
        before = self._char_offsets[1]
        within = char_count(position.message) * position.piece / len(self.drawing(position.message))
        return (before[position.message] + within) / (before[-1] + char_count(-1))
