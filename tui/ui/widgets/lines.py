"""A widget made of lines, which sends the terminal only the ones that changed."""

import itertools
from collections.abc import Iterable, Sequence
from typing import cast

from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.color import Color
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from tui.ui.themes import DeckTheme, Palette

CONSOLE = Console(width=500, color_system="truecolor", markup=False, emoji=False)
BLANK = Strip([])


def palette_of(widget: Widget) -> Palette:
    return cast(DeckTheme, widget.app.current_theme).palette


def strip(line: Text) -> Strip:
    segments = Segment.apply_style(line.render(CONSOLE), CONSOLE.get_style(line.style or "none"))
    return Strip(segments)


def wrap(text: Text, width: int) -> list[Text]:
    lines = list(text.wrap(CONSOLE, max(width, 2), overflow="fold", tab_size=4))
    for line in lines:
        line.rstrip()
    return lines


def left_and_right(left: Text, right: Text, width: int) -> Text:
    """`right` at the right edge, and as much of `left` as there is room for."""
    left = left.copy()
    right = Text.assemble(" ", right) if right else right
    left.truncate(max(width - right.cell_len, 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, right)


def bar(parts: Iterable[tuple[float, str, Style]], width: int, rest: Style) -> Text:
    """Shares of a whole, side by side, each in its own glyph so that it reads without colour."""
    line, reached = Text(), 0.0
    for share, glyph, style in parts:
        reached += max(share, 0)
        line.append(glyph * (min(round(reached * width), width) - len(line)), style)
    return line.append("─" * (width - len(line)), rest)


class Lines(Widget):
    """Subclasses say what to draw in `draw`. Call `redraw` when that may have changed."""

    ALLOW_SELECT = False
    fit_height = False  # take as many rows as `draw` gives

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._base: Style | None = None  # this and the size are slow to work out
        self._columns = self._rows = 0
        self._measured: Size | None = None
        self._shown: list[Strip] = []
        self._drawn: Sequence[Text | Strip] = ()
        self._background = Color(0, 0, 0)
        self._finished: dict[int, Strip] = {}  # by the id of a line that is shown
        self.auto_links = False

    @property
    def palette(self) -> Palette:
        return palette_of(self)

    def draw(self, width: int, height: int) -> Sequence[Text | Strip]:
        raise NotImplementedError

    def redraw(self) -> None:
        width, height = self._columns, self._rows
        if width <= 0:
            return
        lines = self.draw(width, height)
        if self.fit_height and len(lines) != height:
            self.styles.height = len(lines) + self.styles.gutter.height
        before, drawn = self._shown, self._drawn
        self._drawn, self._shown = lines, []
        for y, line in enumerate(lines):
            kept = y < len(drawn) and _same(line, drawn[y])
            self._shown.append(
                before[y] if kept else line if isinstance(line, Strip) else strip(line)
            )
        # A line that has only scrolled keeps what Textual has worked out for it.
        stay = set(map(id, before)).intersection(map(id, self._shown))
        self._finished = {key: line for key, line in self._finished.items() if key in stay}
        changed = [
            Region(0, y, min(max(old.cell_length, new.cell_length, 1), width), 1)
            for y, (old, new) in enumerate(
                itertools.zip_longest(before, self._shown, fillvalue=BLANK)
            )
            if old is not new
        ]
        if changed:
            self.refresh(*changed)

    def on_resize(self) -> None:
        self._measured, (self._columns, self._rows) = self.outer_size, self.size
        self._finished = {}
        self.redraw()

    def on_show(self) -> None:
        self.on_resize()

    def on_hide(self) -> None:
        self._measured, self._columns = None, 0
        self.refresh()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._base, self._finished = None, {}

    def render_line(self, y: int) -> Strip:
        # Textual sends no Show or Resize if anyone has asked for a size before its layout ran.
        if self._measured != self.outer_size:
            self.on_resize()
        if self._base is None:
            self._base, self._background = self.rich_style, self.background_colors[1]
        line = self._shown[y] if y < len(self._shown) else BLANK
        if id(line) not in self._finished:
            filled = line.apply_style(self._base).adjust_cell_length(self._columns, self._base)
            self._finished[id(line)] = Strip(_compact(filled), self._columns)
        return self._finished[id(line)]

    def render_lines(self, crop: Region) -> list[Strip]:
        """With no border or padding to add, Textual needn't make every line anew."""
        if any(self.styles.gutter):
            return super().render_lines(crop)
        lines = [self.render_line(y) for y in crop.line_range]
        for line_filter in self.get_line_filters():
            lines = [line.apply_filter(line_filter, self._background) for line in lines]
        return [line.crop(*crop.column_span) for line in lines]


def _ground(style: Style | None) -> object:
    """All that shows of a style on a space."""
    return style if not style or style.underline or style.strike or style.reverse else style.bgcolor


def _compact(line: Strip) -> list[Segment]:
    """Spaces join their neighbours, since each change of style costs the terminal 25 bytes."""
    merged: list[Segment] = []
    for text, style, _ in line:
        if merged:
            last, last_style, _ = merged[-1]
            alike = _ground(style) == _ground(last_style)
            if style == last_style or (alike and not (text.strip(" ") and last.strip(" "))):
                merged[-1] = Segment(last + text, last_style if last.strip(" ") else style)
                continue
        merged.append(Segment(text, style))
    return merged


def _same(new: Text | Strip, old: Text | Strip) -> bool:
    if isinstance(new, Text) and isinstance(old, Text):
        return new == old and new.style == old.style
    return new is old or (isinstance(new, Strip) and new == old)
