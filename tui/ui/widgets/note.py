"""A widget of wrapped text, which a callback supplies on each redraw."""

from collections.abc import Callable, Iterable

from rich.text import Text

from tui.ui.widgets.lines import Lines, wrap


class Note(Lines):
    def __init__(
        self, text: Callable[[int], Iterable[Text]], id: str | None = None, fit: bool = True
    ) -> None:
        """`text` takes the width and returns the paragraphs."""
        super().__init__(id)
        self.fit_height = fit
        self._text = text

    def draw(self, width: int, height: int) -> list[Text]:
        lines = [line for paragraph in self._text(width) for line in wrap(paragraph, width)]
        return lines if self.fit_height else lines[:height]
