"""The chat's messages. Only visible rows are drawn, so a long chat is as fast as a short one.

The widget does its own scrolling, because Textual's scrolling needs the height of all the content.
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
from tui.ui.panes.chat_rows import ChatRows, Position
from tui.ui.panes.message import PLAIN, REJECTED, WHOLE_MESSAGE, Item, ViewOptions
from tui.ui.panes.pane import SnapshotView
from tui.ui.panes.search import TranscriptSearch
from tui.ui.panes.welcome import welcome
from tui.ui.themes import Palette
from tui.ui.widgets.editor import one_line_summary
from tui.ui.widgets.lines import strip

_GUTTERS = 4  # for the selection on the left, and the scroll position on the right
_MAX_TEXT_WIDTH = 120  # longer lines are hard to read
_CONTEXT_ROWS = 2  # rows kept visible above an item that is scrolled into view
_COMMAND_KEYS = {
    **{"c": "copy", "w": "write", "e": "edit", "r": "regenerate", "space,enter": "fold"},
    **{"left,h": "older", "right,l": "newer", "slash": "find", "i": "stats"},
    **{"pageup": "up", "pagedown": "down", "a": "amend", "d,delete": "remove", "m": "compare"},
}


class Selected(NamedTuple):
    message: Message
    item: Item


def _with_gutters(row: Strip, selected: bool, thumb: bool, width: int, palette: Palette) -> Strip:
    """Add the selection mark and the scroll bar's thumb to a row.

    The scroll bar has no track, since that would add a colour change to every row that is sent.
    """
    left = strip(Text("┃ ", palette["warning"]) if selected else Text("  "))
    gap = Strip.blank(max(width - 3 - row.cell_length, 0))
    return Strip.join([left, row, *((gap, strip(Text("┃", palette["muted"]))) if thumb else ())])


class Transcript(SnapshotView, can_focus=True):
    """While the transcript has the focus, one item is selected, and commands act on that item."""

    FOCUS_ON_CLICK = False  # otherwise typing after a click would trigger one-letter commands
    BINDINGS = [
        *(Binding(keys, f"screen.command('{name}')") for keys, name in _COMMAND_KEYS.items()),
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
        self.top: Position | None = None  # the first visible row, or None to follow the end
        self.search: TranscriptSearch | None = None
        self._keys = keys
        self._unfolded = False
        self._cached_rows: ChatRows | None = None
        self._cursor: tuple[int, str] | None = None  # a message's index, and an item's name
        self._visible_rows: list[tuple[Position, Strip]] = []
        # The last frame's rows with gutters. Each entry keeps its row alive, so its id isn't
        # reused.
        self._gutter_cache: dict[tuple[int, bool, bool, int, Palette], tuple[Strip, Strip]] = {}

    def redraw_key(self, snapshot: Snapshot) -> object:
        welcome = (snapshot.target, snapshot.preparing, snapshot.problem)
        return snapshot.chat.tree, bool(snapshot.writing), snapshot.waiting, snapshot.held, welcome

    def show(self, snapshot: Snapshot) -> None:
        if snapshot.chat.key != self.snapshot.chat.key:
            self.top = self._cached_rows = self._cursor = self.search = None
        elif self.search and snapshot.chat.tree.path != self.snapshot.chat.tree.path:
            self.search.refresh(snapshot.chat)
        super().show(snapshot)

    @property
    def _chat_rows(self) -> ChatRows:
        width = max(min(self._columns - _GUTTERS, _MAX_TEXT_WIDTH), 8)
        look = ViewOptions(width, self.palette, self.view, self._unfolded)
        chat_rows = self._cached_rows = self._cached_rows or ChatRows(self.snapshot.chat, look)
        chat_rows.chat, chat_rows.look, chat_rows.streaming = (
            self.snapshot.chat,
            look,
            bool(self.snapshot.writing),
        )
        return chat_rows

    def _view_changed(self) -> None:
        self.redraw()
        self.post_message(self.Moved())

    def go_to(self, top: Position | None) -> None:
        self.top = top
        self._view_changed()

    def scroll_lines(self, by: int) -> None:
        if self._visible_rows:
            self.go_to(self._chat_rows.offset_by(self._visible_rows[0][0], by))

    def next_view(self) -> None:
        self.view = PLAIN if self.view == REJECTED else self.view + 1
        self._view_changed()

    def toggle_folds(self) -> None:
        self._unfolded, self._chat_rows.toggled = not self._unfolded, {}
        self._view_changed()

    @property
    def selected(self) -> Selected | None:
        messages = self.snapshot.chat.messages
        if self._cursor is None or not messages:
            return None
        index = min(self._cursor[0], len(messages) - 1)
        items = self._chat_rows.drawing(index).items()
        return Selected(
            messages[index], next((i for i in items if i.name == self._cursor[1]), items[0])
        )

    def select(self, index: int, name: str = WHOLE_MESSAGE) -> None:
        """Select an item and scroll it into view. An item that is too tall shows its start."""
        self._cursor = index, name
        if (selected := self.selected) and self._visible_rows:
            chat_rows, pieces = self._chat_rows, selected.item.pieces
            start, end = Position(index, pieces.start), Position(index, pieces.stop)
            highest = chat_rows.offset_by(start, -_CONTEXT_ROWS)
            self.top = min(
                max(self._visible_rows[0][0], chat_rows.offset_by(end, 1 - self._rows)), highest
            )
        self._view_changed()

    def action_step(self, step: int) -> None:
        if not (selected := self.selected):
            return
        index = self.snapshot.chat.tree.path.index(selected.message.key)
        names = [item.name for item in self._chat_rows.drawing(index).items()]
        item_index = names.index(selected.item.name) + step
        if 0 <= item_index < len(names):
            self.select(index, names[item_index])
        elif 0 <= index + step < len(self.snapshot.chat.messages):
            items = self._chat_rows.drawing(index + step).items()
            self.select(index + step, items[0 if step > 0 else -1].name)

    def action_jump(self, index: int) -> None:
        if count := len(self.snapshot.chat.messages):
            self.select(index % count)

    def fold(self) -> None:
        if (selected := self.selected) and self._cursor:
            self._chat_rows.toggle(selected.message.key, selected.item.name)
            self.select(self._cursor[0], selected.item.name)
        elif messages := self.snapshot.chat.messages:
            self._chat_rows.toggle(messages[-1].key, WHOLE_MESSAGE)
            self._view_changed()

    def find(self, query: str) -> bool:
        """Go to the latest match. False if there is none."""
        search = TranscriptSearch(query)
        if search.refresh(self.snapshot.chat):
            self.search = search
            self.action_next_hit(0)
        return bool(search.hits)

    def action_next_hit(self, step: int) -> None:
        if (search := self.search) and search.refresh(self.snapshot.chat):
            search.current = (search.current + step) % len(search.hits)
            position = search.reveal(self._chat_rows)
            self._select_at(position)
            self.go_to(self._chat_rows.offset_by(position, -self._rows // 3))

    def _item_at(self, position: Position) -> Item:
        items = self._chat_rows.drawing(position.message).items()
        return next((item for item in items[1:] if position.piece in item.pieces), items[0])

    def _select_at(self, position: Position) -> None:
        self._cursor = position.message, self._item_at(position).name

    def on_focus(self) -> None:
        if self._cursor is None and self._visible_rows:
            self._cursor = self._visible_rows[-1][0].message, WHOLE_MESSAGE
            self._view_changed()

    def deselect(self) -> None:
        if self._cursor:
            self._cursor = self.search = None
            self._view_changed()

    def on_click(self, event: events.Click) -> None:
        """A click on a version arrow switches version. One on an item's first line folds it."""
        if event.y >= len(self._visible_rows):
            return
        position, row = self._visible_rows[event.y]
        clicked, item = self.snapshot.chat.messages[position.message], self._item_at(position)
        near = row.crop(max(event.x - 3, 0), event.x).text
        if position.piece == 0 and ("‹" in near or "›" in near):
            self.post_message(self.Stepped(clicked, 1 if "›" in near else -1))
        elif item.name != WHOLE_MESSAGE and position.piece == item.pieces.start:
            self._chat_rows.toggle(clicked.key, item.name)
            self.go_to(self._visible_rows[0][0])

    def draw(self, width: int, height: int) -> Sequence[Text | Strip]:
        chat_rows, unsent = self._chat_rows, self._unsent_rows(width - _GUTTERS)[:height]
        if not chat_rows.chat.messages and not unsent:
            self._visible_rows = []
            return welcome(self.snapshot, self._keys, self.palette, width, height)
        max_rows = height - len(unsent)
        rows = (
            list(itertools.islice(chat_rows.rows_from(self.top), max_rows + 1)) if self.top else []
        )
        if len(rows) <= max_rows:
            self.top = None
            rows = list(itertools.islice(chat_rows.rows_above(chat_rows.end), max_rows))[::-1]
        self._visible_rows = rows[:max_rows]
        below = rows[max_rows][0] if len(rows) > max_rows else chat_rows.end
        return [*self._rows_with_gutters(width, below), *unsent]

    def _rows_with_gutters(self, width: int, below: Position) -> list[Strip]:
        palette, selected, rows = self.palette, self.selected, self._visible_rows
        thumb, path = self._thumb(below), self.snapshot.chat.tree.path
        before, self._gutter_cache, lines = self._gutter_cache, {}, []
        for y, (position, row) in enumerate(rows):
            if self.search:
                row = self.search.highlight(row, palette["warning"] + Style(reverse=True))
            here = selected if selected and path[position.message] == selected.message.key else None
            cache_key = (
                id(row),
                bool(here and position.piece in here.item.pieces),
                y in thumb,
                width,
                palette,
            )
            self._gutter_cache[cache_key] = before.get(cache_key) or (
                row,
                _with_gutters(row, *cache_key[1:]),
            )
            lines.append(self._gutter_cache[cache_key][1])
        return lines

    def _thumb(self, below: Position) -> range:
        """The rows that the scroll bar's thumb covers. Empty if the whole chat is visible."""
        height, chat_rows = len(self._visible_rows), self._chat_rows
        if not height or (self._visible_rows[0][0] == Position() and below == chat_rows.end):
            return range(0)
        above, after = (
            chat_rows.fraction_above(self._visible_rows[0][0]),
            1 - chat_rows.fraction_above(below),
        )
        size = min(max(round((1 - above - after) * height), 1), max(height - 1, 1))
        start = round(above / (above + after or 1) * (height - size))
        return range(start, start + size)

    def _unsent_rows(self, width: int) -> list[Strip]:
        lines = []
        for state, texts in (
            ("waiting", self.snapshot.waiting),
            ("returns to the box", self.snapshot.held),
        ):
            for unsent in texts:
                start = one_line_summary(unsent.parts, max(width, 0))
                edit = " (an edit)" if unsent.edits else ""
                line = Text(f"  ▌ {state}{edit}: {start}", self.palette["muted"])
                line.truncate(max(width, 1), overflow="ellipsis")
                lines.append(strip(line))
        return lines

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(3)
