"""The main screen: where the panes go at each size."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.widget import Widget

from tui.session.snapshot import Snapshot
from tui.ui.commands import Run
from tui.ui.keys import Keymap, bindings
from tui.ui.panes.bars import Activity, Hints
from tui.ui.panes.chat import ChatPane
from tui.ui.panes.completion import Completer
from tui.ui.panes.drafts import DraftsPane
from tui.ui.panes.gauges import GaugesPane, GaugeStrip
from tui.ui.panes.library import LibraryPane

_WIDE = 120


class MainScreen(Screen[None]):
    """A narrow screen shows one column at a time, and a strip in place of the gauges."""

    AUTO_FOCUS = ""
    BINDINGS = [*bindings("app"), Binding("ctrl+c", "command('interrupt')", priority=True)]

    def __init__(self, snapshot: Snapshot, keys: Keymap, completer: Completer) -> None:
        super().__init__()
        self.keys = keys
        self.library, self.drafts = LibraryPane(snapshot, keys), DraftsPane(snapshot, keys)
        self.chat, self.gauges = ChatPane(snapshot, keys, completer), GaugesPane(snapshot, keys)
        self._models = Vertical(self.library, self.drafts, id="models")
        self._activity, self._strip = Activity(snapshot), GaugeStrip(snapshot)
        self._hints = Hints(snapshot, keys)
        self.focused_pane = "chat"
        self._gauges_toggled = False

    def compose(self) -> ComposeResult:
        yield Horizontal(self._models, self.chat, self.gauges)
        yield from (self._activity, self._strip, self._hints)

    def show(self, snapshot: Snapshot) -> None:
        panes = (self.chat, self.library, self.drafts, self.gauges)
        for part in (*panes, self._activity, self._strip, self._hints):
            part.show(snapshot)

    def action_command(self, name: str, argument: str = "") -> None:
        self.post_message(Run(name, argument))

    def on_mount(self) -> None:
        self.go_to("chat")

    def on_resize(self) -> None:
        self._arrange()

    def go_to(self, pane: str) -> None:
        self.focused_pane = pane
        self._arrange()
        widgets: dict[str, Widget] = {"library": self.library.rows, "drafts": self.drafts.rows}
        self.set_focus(widgets.get(pane, self.chat.composer))

    def on_descendant_focus(self) -> None:
        panes = (self.library, self.drafts, self.chat)
        focused = (pane.id for pane in panes if self.focused and pane in self.focused.ancestors)
        self.focused_pane = next(focused, None) or self.focused_pane
        self._hints.show_for(self.focused_pane)
        self.on_rows_moved()

    def on_rows_moved(self) -> None:
        self.drafts.preview(self.library.rows.current if self.focused_pane == "library" else None)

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
