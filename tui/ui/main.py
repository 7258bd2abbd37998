"""The main screen: where the panes go at each size."""

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import Screen

from tui.ui.panes.bars import Activity, Hints
from tui.ui.panes.chat import ChatPane
from tui.ui.panes.drafts import DraftsPane
from tui.ui.panes.gauges import GaugesPane, GaugeStrip
from tui.ui.panes.library import LibraryPane

_WIDE = 120


class MainScreen(Screen[None]):
    """A narrow screen shows one column at a time, and a strip in place of the gauges."""

    AUTO_FOCUS = ""

    def __init__(self) -> None:
        super().__init__()
        self.library, self.drafts = LibraryPane(), DraftsPane()
        self.chat, self.gauges = ChatPane(), GaugesPane()
        self._models = Vertical(self.library, self.drafts, id="models")
        self._activity, self._strip, self._hints = Activity(), GaugeStrip(), Hints()
        self.focused_pane = "chat"
        self._gauges_toggled = False

    def compose(self) -> ComposeResult:
        yield Horizontal(self._models, self.chat, self.gauges)
        yield from (self._activity, self._strip, self._hints)

    def on_mount(self) -> None:
        self.go_to("chat")

    def on_resize(self) -> None:
        self._arrange()

    def go_to(self, pane: str) -> None:
        self.focused_pane = pane
        self._arrange()
        widgets = {"library": self.library.rows, "drafts": self.drafts.rows}
        self.set_focus(widgets.get(pane, self.chat.composer))
        self.sync()

    def on_descendant_focus(self) -> None:
        panes = (self.library, self.drafts, self.chat)
        focused = (pane.id for pane in panes if self.focused and pane in self.focused.ancestors)
        self.focused_pane = next(focused, None) or self.focused_pane
        self.sync()

    def toggle_gauges(self) -> None:
        self._gauges_toggled = not self._gauges_toggled
        self._arrange()

    def _arrange(self) -> None:
        wide, chatting = self.app.size.width >= _WIDE, self.focused_pane == "chat"
        self.set_class(not wide, "narrow")
        self._models.display = wide or not chatting
        self.chat.display = wide or chatting
        self.gauges.display = wide != self._gauges_toggled
        self._strip.display = not self.gauges.display

    def sync_chat(self) -> None:
        """What changes from one token to the next."""
        self.chat.sync()
        self._activity.sync()

    def sync_gauges(self) -> None:
        self.gauges.sync()
        self._strip.sync()

    def sync(self) -> None:
        self.sync_chat()
        self.sync_gauges()
        for part in (self.library, self.drafts, self._hints):
            part.sync()
