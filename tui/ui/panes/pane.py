"""A framed part of the main screen."""

from typing import TYPE_CHECKING, cast

from textual import events
from textual.containers import Vertical
from textual.content import Content

from tui.text import one_line

if TYPE_CHECKING:
    from tui.ui.app import DeckApp


class Pane(Vertical):
    """Its id is the scope of its keys."""

    _titles = ("", "")

    @property
    def deck(self) -> "DeckApp":
        return cast("DeckApp", self.app)

    def set_titles(self, top: str, bottom: str = "") -> None:
        if (top, bottom) != self._titles:
            self._titles = (top, bottom)
            self.border_title = Content(one_line(top))
            self.border_subtitle = Content(one_line(bottom))

    def sync(self) -> None:
        raise NotImplementedError

    def on_key(self, event: events.Key) -> None:
        if command := self.deck.keys.command(event.key, self.id or ""):
            event.stop()
            self.deck.perform(command)
