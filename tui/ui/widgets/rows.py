"""A list with a cursor, whose rows are drawn to the width at hand and only when in view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text
from textual import events
from textual.message import Message

from tui.ui.widgets.lines import Lines, spread


class Rows(Lines, can_focus=True):
    @dataclass
    class Chosen(Message):
        item: Any

    class Moved(Message):
        pass

    def __init__(
        self,
        row: Callable[[Any, int], Text],
        empty: Callable[[], str] = lambda: "",
        always_marked: bool = False,
    ) -> None:
        super().__init__()
        self.items: Sequence[Any] = ()
        self.cursor = 0
        self.moved = False
        self._row, self._empty, self._always_marked = row, empty, always_marked
        self._top = 0

    @property
    def current(self) -> Any:
        return self.items[self.cursor] if self.items else None

    def show(self, items: Sequence[Any], key: Callable[[Any], object] = lambda item: item) -> None:
        """The cursor stays on its item, if that is still there."""
        was = self.items and key(self.current)
        found = next((index for index, item in enumerate(items) if key(item) == was), self.cursor)
        self.items, self.cursor = items, max(min(found, len(items) - 1), 0)
        self.sync()

    def move_to(self, index: int) -> None:
        self.cursor, self.moved = max(min(index, len(self.items) - 1), 0), True
        self.sync()
        self.post_message(self.Moved())

    def draw(self, width: int, height: int) -> list[Text]:
        if not self.items:
            return [Text(f" {line}", self.palette["muted"]) for line in self._empty().split("\n")]
        self._top = max(min(self._top, self.cursor, len(self.items) - height), 0)
        self._top = max(self._top, self.cursor - height + 1)
        lines = []
        for index, item in enumerate(self.items[self._top : self._top + height], self._top):
            more = "↑" if index == self._top > 0 else " "
            more = "↓" if index == self._top + height - 1 < len(self.items) - 1 else more
            line = Text.assemble(" ", spread(self._row(item, width - 2), Text(), width - 2))
            line.append(more, self.palette["muted"])
            if index == self.cursor and (self.has_focus or self._always_marked):
                line = Text(line.plain, self.palette["cursor"])
            lines.append(line)
        return lines

    def navigate(self, key: str) -> bool:
        page = max(self.size.height - 1, 1)
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page}
        steps |= {"home": -len(self.items), "end": len(self.items)}
        if key in steps:
            self.move_to(self.cursor + steps[key])
        elif key == "enter" and self.items:
            self.post_message(self.Chosen(self.current))
        return key in steps or key == "enter"

    def on_key(self, event: events.Key) -> None:
        if self.navigate({"j": "down", "k": "up"}.get(event.key, event.key)):
            event.stop()

    def on_click(self, event: events.Click) -> None:
        if self._top + event.y < len(self.items):
            self.move_to(self._top + event.y)
            if event.chain > 1:
                self.navigate("enter")

    def on_mouse_scroll_down(self) -> None:
        self.navigate("down")

    def on_mouse_scroll_up(self) -> None:
        self.navigate("up")

    def watch_has_focus(self, _has_focus: bool) -> None:
        self.sync()
        self.post_message(self.Moved())
