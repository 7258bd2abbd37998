"""The chat's messages. Only the rows in view are ever drawn, so length costs nothing.

That is also why it scrolls by itself: Textual's scrolling needs the height of everything.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.style import Style
from rich.text import Text
from textual import events, message
from textual.binding import Binding
from textual.strip import Strip

from tui.session.snapshot import Snapshot
from tui.store.message import Message
from tui.ui.keys import Keymap
from tui.ui.panes.message import MISSES, PLAIN, WHOLE, Item, Look
from tui.ui.panes.pane import SnapshotView
from tui.ui.panes.scroll import ChatRows, Position
from tui.ui.panes.search import TranscriptSearch
from tui.ui.panes.welcome import welcome
from tui.ui.themes import Palette
from tui.ui.widgets.editor import in_brief
from tui.ui.widgets.lines import strip

_GUTTERS = 4  # for the selection on the left, and the scroll position on the right
_WIDEST = 120  # longer lines are hard to read
_CONTEXT_ROWS = 2  # above what is scrolled to
_LETTERS = {
    **{"c": "copy", "w": "write", "e": "edit", "r": "regenerate", "space,enter": "fold"},
    **{"left,h": "older", "right,l": "newer", "slash": "find", "i": "stats"},
    **{"pageup": "up", "pagedown": "down"},
}


class Selected(NamedTuple):
    message: Message
    item: Item


def _frame(row: Strip, selected: bool, thumb: bool, width: int, palette: Palette) -> Strip:
    """The scroll bar has no track, which would cost a colour on every row that is sent."""
    left = strip(Text("┃ ", palette["warning"]) if selected else Text("  "))
    gap = Strip.blank(max(width - 3 - row.cell_length, 0))
    return Strip.join([left, row, *((gap, strip(Text("┃", palette["muted"]))) if thumb else ())])


class Transcript(SnapshotView, can_focus=True):
    """While it has the focus, one item is selected, and commands act on that."""

    FOCUS_ON_CLICK = False  # or the letters of the next message would be commands
    BINDINGS = [
        *(Binding(keys, f"screen.command('{name}')") for keys, name in _LETTERS.items()),
        Binding("up,k", "step(-1)"),
        Binding("down,j,alt+down", "step(1)"),
        Binding("home,g", "jump(0)"),
        Binding("end,G", "jump(-1)"),
        Binding("n", "next_hit(-1)"),
        Binding("N", "next_hit(1)"),
    ]

    class Moved(message.Message):
        """The user has scrolled, or changed the view."""

    @dataclass
    class Stepped(message.Message):
        """An arrow of a message's version mark was clicked."""

        message: Message
        step: int

    def __init__(self, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__(snapshot)
        self.view = PLAIN
        self.top: Position | None = None  # None follows the end
        self.search: TranscriptSearch | None = None
        self._keys = keys
        self._unfolded = False
        self._kept: ChatRows | None = None
        self._cursor: tuple[int, str] | None = None  # a message's index, and an item's name
        self._in_view: list[tuple[Position, Strip]] = []
        # The last frame's rows with their gutters. Each holds its row, so that its id stays taken.
        self._frames: dict[tuple[int, bool, bool, int, Palette], tuple[Strip, Strip]] = {}

    def subject(self, snapshot: Snapshot) -> object:
        welcome = (snapshot.target, snapshot.preparing, snapshot.problem)
        return snapshot.chat.tree, bool(snapshot.writing), snapshot.waiting, snapshot.held, welcome

    def show(self, snapshot: Snapshot) -> None:
        if snapshot.chat.key != self.now.chat.key:
            self.top = self._kept = self._cursor = self.search = None
        elif self.search and snapshot.chat.tree.path != self.now.chat.tree.path:
            self.search.look(snapshot.chat)
        super().show(snapshot)

    @property
    def _scroll(self) -> ChatRows:
        width = max(min(self._columns - _GUTTERS, _WIDEST), 8)
        look = Look(width, self.palette, self.view, self._unfolded)
        scroll = self._kept = self._kept or ChatRows(self.now.chat, look)
        scroll.chat, scroll.look, scroll.growing = self.now.chat, look, bool(self.now.writing)
        return scroll

    def _moved(self) -> None:
        self.redraw()
        self.post_message(self.Moved())

    def go_to(self, top: Position | None) -> None:
        self.top = top
        self._moved()

    def scroll_lines(self, by: int) -> None:
        if self._in_view:
            self.go_to(self._scroll.moved(self._in_view[0][0], by))

    def next_view(self) -> None:
        self.view = PLAIN if self.view == MISSES else self.view + 1
        self._moved()

    def toggle_folds(self) -> None:
        self._unfolded, self._scroll.flipped = not self._unfolded, {}
        self._moved()

    @property
    def selected(self) -> Selected | None:
        messages = self.now.chat.messages
        if self._cursor is None or not messages:
            return None
        index = min(self._cursor[0], len(messages) - 1)
        items = self._scroll.drawing(index).items()
        return Selected(
            messages[index], next((i for i in items if i.name == self._cursor[1]), items[0])
        )

    def select(self, index: int, name: str = WHOLE) -> None:
        """It is scrolled into view, from its start if it is too long for that."""
        self._cursor = index, name
        if (selected := self.selected) and self._in_view:
            scroll, pieces = self._scroll, selected.item.pieces
            start, end = Position(index, pieces.start), Position(index, pieces.stop)
            highest = scroll.moved(start, -_CONTEXT_ROWS)
            self.top = min(max(self._in_view[0][0], scroll.moved(end, 1 - self._rows)), highest)
        self._moved()

    def action_step(self, step: int) -> None:
        if not (selected := self.selected):
            return
        index = self.now.chat.tree.path.index(selected.message.key)
        names = [item.name for item in self._scroll.drawing(index).items()]
        place = names.index(selected.item.name) + step
        if 0 <= place < len(names):
            self.select(index, names[place])
        elif 0 <= index + step < len(self.now.chat.messages):
            items = self._scroll.drawing(index + step).items()
            self.select(index + step, items[0 if step > 0 else -1].name)

    def action_jump(self, index: int) -> None:
        if count := len(self.now.chat.messages):
            self.select(index % count)

    def fold(self) -> None:
        if (selected := self.selected) and self._cursor:
            self._scroll.flip(selected.message.key, selected.item.name)
            self.select(self._cursor[0], selected.item.name)
        elif messages := self.now.chat.messages:
            self._scroll.flip(messages[-1].key, WHOLE)
            self._moved()

    def find(self, words: str) -> bool:
        """Go to the latest match. False if there is none."""
        search = TranscriptSearch(words)
        if search.look(self.now.chat):
            self.search = search
            self.action_next_hit(0)
        return bool(search.hits)

    def action_next_hit(self, step: int) -> None:
        if (search := self.search) and search.look(self.now.chat):
            search.at = (search.at + step) % len(search.hits)
            place = search.reveal(self._scroll)
            self._select_at(place)
            self.go_to(self._scroll.moved(place, -self._rows // 3))

    def _item_at(self, place: Position) -> Item:
        items = self._scroll.drawing(place.message).items()
        return next((item for item in items[1:] if place.piece in item.pieces), items[0])

    def _select_at(self, place: Position) -> None:
        self._cursor = place.message, self._item_at(place).name

    def on_focus(self) -> None:
        if self._cursor is None and self._in_view:
            self._cursor = self._in_view[-1][0].message, WHOLE
            self._moved()

    def leave(self) -> None:
        if self._cursor:
            self._cursor = self.search = None
            self._moved()

    def on_click(self, event: events.Click) -> None:
        """On a version's arrows, or on the first line of what can be folded."""
        if event.y >= len(self._in_view):
            return
        place, row = self._in_view[event.y]
        clicked, item = self.now.chat.messages[place.message], self._item_at(place)
        near = row.crop(max(event.x - 3, 0), event.x).text
        if place.piece == 0 and ("‹" in near or "›" in near):
            self.post_message(self.Stepped(clicked, 1 if "›" in near else -1))
        elif item.name != WHOLE and place.piece == item.pieces.start:
            self._scroll.flip(clicked.key, item.name)
            self.go_to(self._in_view[0][0])

    def draw(self, width: int, height: int) -> Sequence[Text | Strip]:
        scroll, unsent = self._scroll, self._unsent(width - _GUTTERS)[:height]
        if not scroll.chat.messages and not unsent:
            self._in_view = []
            return welcome(self.now, self._keys, self.palette, width, height)
        room = height - len(unsent)
        rows = list(itertools.islice(scroll.down_from(self.top), room + 1)) if self.top else []
        if len(rows) <= room:
            self.top = None
            rows = list(itertools.islice(scroll.up_from(scroll.end), room))[::-1]
        self._in_view = rows[:room]
        below = rows[room][0] if len(rows) > room else scroll.end
        return [*self._framed(width, below), *unsent]

    def _framed(self, width: int, below: Position) -> list[Strip]:
        palette, selected, rows = self.palette, self.selected, self._in_view
        thumb, path = self._thumb(below), self.now.chat.tree.path
        before, self._frames, lines = self._frames, {}, []
        for y, (place, row) in enumerate(rows):
            if self.search:
                row = self.search.marked(row, palette["warning"] + Style(reverse=True))
            here = selected if selected and path[place.message] == selected.message.key else None
            facts = (
                id(row),
                bool(here and place.piece in here.item.pieces),
                y in thumb,
                width,
                palette,
            )
            self._frames[facts] = before.get(facts) or (row, _frame(row, *facts[1:]))
            lines.append(self._frames[facts][1])
        return lines

    def _thumb(self, below: Position) -> range:
        """The rows of the scroll bar that stand for what is in view. None if all of it is."""
        height, scroll = len(self._in_view), self._scroll
        if not height or (self._in_view[0][0] == Position() and below == scroll.end):
            return range(0)
        above, after = scroll.share(self._in_view[0][0]), 1 - scroll.share(below)
        size = min(max(round((1 - above - after) * height), 1), max(height - 1, 1))
        start = round(above / (above + after or 1) * (height - size))
        return range(start, start + size)

    def _unsent(self, width: int) -> list[Strip]:
        lines = []
        for state, texts in (("waiting", self.now.waiting), ("next in the box", self.now.held)):
            for unsent in texts:
                start = in_brief(unsent.parts, max(width, 0))
                edit = " (an edit)" if unsent.edits else ""
                line = Text(f"  ▌ {state}{edit}: {start}", self.palette["muted"])
                line.truncate(max(width, 1), overflow="ellipsis")
                lines.append(strip(line))
        return lines

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(3)
