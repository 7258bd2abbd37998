"""An option list whose rows are drawn at the current width, and only when they are visible."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.css.styles import RulesMap
from textual.message import Message
from textual.strip import Strip
from textual.style import Style
from textual.visual import RenderOptions, Visual
from textual.widgets import OptionList

from tui.ui.widgets.lines import left_and_right, palette_of, strip

_Item = TypeVar("_Item")


class _Row(Visual):
    def __init__(self, draw: Callable[[int], Text]) -> None:
        self._draw = draw

    def render_strips(
        self, width: int, height: int | None, style: Style, options: RenderOptions
    ) -> list[Strip]:
        line = Text.assemble(" ", left_and_right(self._draw(width - 2), Text(), width - 2), " ")
        # Bold marks the highlighted row. It is drawn in reverse video, which works without
        # colours but can't be set in an option's CSS.
        if style.bold:
            line = Text(line.plain, "reverse")
        return [strip(line).apply_style(style.rich_style)]

    def get_optimal_width(self, rules: RulesMap, container_width: int) -> int:
        return container_width

    def get_height(self, rules: RulesMap, width: int) -> int:
        return 1


class Rows(OptionList, Generic[_Item]):
    BINDINGS = [Binding("j", "cursor_down"), Binding("k", "cursor_up")]

    @dataclass
    class Chosen(Message):
        item: Any

    class Moved(Message):
        pass

    def __init__(self, row: Callable[[_Item, int], Text], id: str | None = None) -> None:
        super().__init__(id=id, compact=True)
        self.items: Sequence[_Item] = ()
        self._row = row
        self._empty: list[str] = []

    @property
    def current(self) -> _Item | None:
        return None if self.highlighted is None else self.items[self.highlighted]

    def show(self, items: Sequence[_Item], cursor: int | None = None, empty: str = "") -> None:
        """Set the items. The highlight stays unless `cursor` is given.

        `empty` is the text to show when there are no items.
        """
        cursor, scrolled = (self.highlighted or 0) if cursor is None else cursor, self.scroll_y
        self.items, self._empty = items, [] if items else empty.split("\n")
        self.set_options(_Row(lambda width, item=item: self._row(item, width)) for item in items)  # type: ignore[misc]
        self.scroll_y = scrolled
        self.highlighted = cursor
        self.refresh()
        self.post_message(self.Moved())

    def on_resize(self) -> None:
        self.call_after_refresh(self.scroll_to_highlight)

    def render_line(self, y: int) -> Strip:
        if y < len(self._empty):
            line = strip(Text(f" {self._empty[y]}", palette_of(self)["muted"]))
            return line.apply_style(self.rich_style).adjust_cell_length(
                self.size.width, self.rich_style
            )
        return super().render_line(y)

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        event.stop()
        self.post_message(self.Moved())

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        if self.current is not None:
            self.post_message(self.Chosen(self.current))

    def on_click(self, event: events.Click) -> None:
        """A single click only highlights a row, since choosing a row may load a model."""
        if event.chain == 1:
            event.prevent_default()
            self.highlighted = event.style.meta.get("option", self.highlighted)
