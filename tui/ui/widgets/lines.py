"""A widget that draws lines of text and repaints only the lines that changed."""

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
from tui.ui.widgets.render_cache import RenderCache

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
    """One line with `right` at the right edge, and `left` truncated to the remaining width."""
    left = left.copy()
    right = Text.assemble(" ", right) if right else right
    left.truncate(max(width - right.cell_len, 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, right)


def bar(parts: Iterable[tuple[float, str, Style]], width: int, rest: Style) -> Text:
    """A stacked bar. Each part has its own glyph, so that the bar is readable without colour."""
    line, filled_share = Text(), 0.0
    for share, glyph, style in parts:
        filled_share += max(share, 0)
        line.append(glyph * (min(round(filled_share * width), width) - len(line)), style)
    return line.append("─" * (width - len(line)), rest)


class Lines(RenderCache):
    """Subclasses implement `draw`. Call `redraw` whenever its result may have changed."""

    ALLOW_SELECT = False
    fit_height = False  # if true, the widget's height follows the number of lines from `draw`

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        # The style and the size are cached, since Textual is slow to compute them.
        self._base_style: Style | None = None
        self._columns = self._rows = 0
        self._measured_size: Size | None = None
        self._strips: list[Strip] = []
        self._source_lines: Sequence[Text | Strip] = ()
        self._background = Color(0, 0, 0)
        self._rendered_lines: dict[int, Strip] = {}  # keyed by the id of a visible line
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
        before, drawn = self._strips, self._source_lines
        self._source_lines, self._strips = lines, []
        for y, line in enumerate(lines):
            unchanged = y < len(drawn) and _same(line, drawn[y])
            self._strips.append(
                before[y] if unchanged else line if isinstance(line, Strip) else strip(line)
            )
        # A line that has only scrolled keeps its rendered strip, and Textual's caches on that
        # strip.
        reused = set(map(id, before)).intersection(map(id, self._strips))
        self._rendered_lines = {
            key: line for key, line in self._rendered_lines.items() if key in reused
        }
        changed = [
            Region(0, y, min(max(old.cell_length, new.cell_length, 1), width), 1)
            for y, (old, new) in enumerate(
                itertools.zip_longest(before, self._strips, fillvalue=BLANK)
            )
            if old is not new
        ]
        if changed:
            self.refresh(*changed)

    def on_resize(self) -> None:
        self._measured_size, (self._columns, self._rows) = self.outer_size, self.size
        self._rendered_lines = {}
        self.redraw()

    def on_show(self) -> None:
        self.on_resize()

    def on_hide(self) -> None:
        self._measured_size, self._columns = None, 0
        self.refresh()

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._base_style, self._rendered_lines = None, {}

    def render_line(self, y: int) -> Strip:
        # Textual sends no Show or Resize event if the size was read before the layout ran.
        if self._measured_size != self.outer_size:
            self.on_resize()
        if self._base_style is None:
            self._base_style, self._background = self.rich_style, self.background_colors[1]
        line = self._strips[y] if y < len(self._strips) else BLANK
        if id(line) not in self._rendered_lines:
            filled = line.apply_style(self._base_style).adjust_cell_length(
                self._columns, self._base_style
            )
            self._rendered_lines[id(line)] = Strip(_merge_segments(filled), self._columns)
        return self._rendered_lines[id(line)]

    def render_uncached(self, crop: Region) -> list[Strip]:
        """Skip Textual's rebuilding of every line when there is no border or padding to add."""
        if any(self.styles.gutter):
            return super().render_uncached(crop)
        lines = [self.render_line(y) for y in crop.line_range]
        for line_filter in self.get_line_filters():
            lines = [line.apply_filter(line_filter, self._background) for line in lines]
        return [line.crop(*crop.column_span) for line in lines]


def _look_of_space(style: Style | None) -> object:
    """The part of a style that is visible on a space: usually just the background colour."""
    return style if not style or style.underline or style.strike or style.reverse else style.bgcolor


def _merge_segments(line: Strip) -> list[Segment]:
    """Merge spaces into neighbouring segments: each style change sends about 25 bytes."""
    merged: list[Segment] = []
    for text, style, _ in line:
        if merged:
            last, last_style, _ = merged[-1]
            alike = _look_of_space(style) == _look_of_space(last_style)
            if style == last_style or (alike and not (text.strip(" ") and last.strip(" "))):
                merged[-1] = Segment(last + text, last_style if last.strip(" ") else style)
                continue
        merged.append(Segment(text, style))
    return merged


def _same(new: Text | Strip, old: Text | Strip) -> bool:
    if isinstance(new, Text) and isinstance(old, Text):
        return new == old and new.style == old.style
    return new is old or (isinstance(new, Strip) and new == old)
