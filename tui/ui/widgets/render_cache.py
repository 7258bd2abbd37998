"""A base class that spares Textual from rendering a widget that hasn't changed."""

from typing import Any, Self

from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget


class RenderCache(Widget):
    """Keeps a widget's rendered lines until it is refreshed or restyled.

    To repaint one line, Textual asks every widget behind or beside it for all of its lines.
    """

    _last_render: tuple[Region, list[Strip]] | None = None

    def refresh(self, *regions: Region, **options: Any) -> Self:
        self._last_render = None
        return super().refresh(*regions, **options)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._last_render = None

    def render_lines(self, crop: Region) -> list[Strip]:
        if self._last_render is None or self._last_render[0] != crop:
            self._last_render = crop, self.render_uncached(crop)
        return self._last_render[1]

    def render_uncached(self, crop: Region) -> list[Strip]:
        return super().render_lines(crop)
