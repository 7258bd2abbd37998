"""The main screen: where the panes go at each size."""

from collections.abc import Iterable

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Grid, Vertical
from textual.screen import Screen
from textual.widget import Widget

from tui.session.snapshot import Snapshot
from tui.ui.commands import RunCommand
from tui.ui.keys import Keymap, bindings
from tui.ui.panes.bars import Activity, Hints, Notices
from tui.ui.panes.chat import ChatPane
from tui.ui.panes.completion import Completer
from tui.ui.panes.drafts import DraftsPane
from tui.ui.panes.gauges import GaugesPane, GaugeStrip
from tui.ui.panes.library import LibraryPane

_WIDE, _TALL = 120, 30
_SIDE_WIDTHS = (30, 44)  # the least and the most
_GAUGES_WIDTH, _GAUGES_HEIGHT = 28, 22
PANES = ("library", "drafts", "gauges")


class MainScreen(Screen[None]):
    """Side panes are as large as what they hold, and share one column if they fit in it.

    A narrow screen shows one column at a time, and a strip in place of the gauges.
    """

    AUTO_FOCUS = ""
    BINDINGS = [*bindings("app"), Binding("ctrl+c", "command('interrupt')", priority=True)]

    def __init__(
        self, snapshot: Snapshot, keys: Keymap, completer: Completer, hidden: Iterable[str]
    ) -> None:
        super().__init__()
        self.keys = keys
        self.library, self.drafts = LibraryPane(snapshot, keys), DraftsPane(snapshot, keys)
        self.chat, self.gauges = ChatPane(snapshot, keys, completer), GaugesPane(snapshot, keys)
        self.notices = Notices()
        self.focused_pane = "chat"
        self.hidden = set(hidden)  # on a wide screen
        self._gauges_asked_for = False  # on a narrow one
        self._models = Vertical(self.library, self.drafts, id="models")
        self._grid = Grid(self._models, self.chat, self.gauges)
        self._activity, self._strip = Activity(snapshot), GaugeStrip(snapshot)
        self._hints = Hints(snapshot, keys)
        self._arranged: object = None

    def compose(self) -> ComposeResult:
        yield from (self._grid, self.notices, self._activity, self._strip, self._hints)

    def show(self, snapshot: Snapshot) -> None:
        panes = (self.chat, self.library, self.drafts, self.gauges)
        for part in (*panes, self._activity, self._strip, self._hints):
            part.show(snapshot)
        self._arrange()

    def action_command(self, name: str, argument: str = "") -> None:
        self.post_message(RunCommand(name, argument))

    def on_mount(self) -> None:
        self.go_to("chat")

    def on_screen_suspend(self) -> None:
        self.notices.wait(True)

    def on_screen_resume(self) -> None:
        self.notices.wait(False)

    def on_resize(self) -> None:
        self._arrange()

    def go_to(self, pane: str) -> None:
        """A hidden pane shows for as long as it has the focus."""
        self.focused_pane = pane
        self._arrange()
        widgets: dict[str, Widget] = {"library": self.library.rows, "drafts": self.drafts.rows}
        widgets["transcript"] = self.chat.transcript
        self.set_focus(widgets.get(pane, self.chat.composer))
        self._note_focus()

    def on_descendant_focus(self) -> None:
        panes = (self.library, self.drafts, self.chat)
        focused = (pane.id for pane in panes if self.focused and pane in self.focused.ancestors)
        self.focused_pane = next(focused, None) or self.focused_pane
        if self.focused is self.chat.transcript:
            self.focused_pane = "transcript"
        self._arrange()
        self._note_focus()

    def _note_focus(self) -> None:
        if self.focused_pane != "transcript":
            self.chat.transcript.leave()
        self._hints.show_for(self.focused_pane)
        self.on_rows_moved()

    def on_rows_moved(self) -> None:
        self.drafts.preview(self.library.rows.current if self.focused_pane == "library" else None)

    def toggle(self, *panes: str) -> None:
        """Hide these panes, or show them if they are all hidden."""
        if panes == ("gauges",) and self.app.size.width < _WIDE:
            self._gauges_asked_for = not self._gauges_asked_for
        elif self.hidden.issuperset(panes):
            self.hidden -= set(panes)
        else:
            self.hidden |= set(panes)
        self.go_to("chat" if self.focused_pane in self.hidden else self.focused_pane)

    def _arrange(self) -> None:
        (width, height), focus = self.app.size, self.focused_pane
        wide, chatting = width >= _WIDE, focus not in PANES
        shown = (set(PANES) - self.hidden | {focus}) if wide else set()
        if not wide:
            shown |= {"gauges"} if self._gauges_asked_for else set()
            shown |= set() if chatting else {"library", "drafts"}
        lists = [pane for pane in (self.library, self.drafts) if pane.id in shown]
        wanted = [pane.wanted for pane in lists]
        if (facts := (width, height, chatting, shown, wanted)) == self._arranged:
            return
        self._arranged = facts
        self.set_class(not wide, "narrow")
        self.set_class(height >= _TALL, "roomy")
        for pane in (self.library, self.drafts, self.gauges):
            pane.display = pane.id in shown
        for pane, size in zip(lists, wanted, strict=True):
            pane.styles.height = f"{min(size.height, height)}fr"
        self._models.display, self.chat.display = bool(lists), wide or chatting
        self._strip.display = not self.gauges.display
        least, most = _SIDE_WIDTHS
        side = min(max([least, *(size.width for size in wanted)]), most, max(width // 4, least))
        tall = sum(size.height for size in wanted)
        stacked = bool(wide and lists and self.gauges.display and height - tall > _GAUGES_HEIGHT)
        columns = [f"{side}", "1fr"] if wide and lists else ["1fr"]
        if self.gauges.display and not stacked:
            columns.append(f"{_GAUGES_WIDTH}")
        styles = self._grid.styles
        styles.grid_size_columns, styles.grid_columns = len(columns), " ".join(columns)
        styles.grid_rows = f"{tall} 1fr" if stacked else "1fr"
        self.chat.styles.row_span = 2 if stacked else 1
        self._grid.refresh(layout=True)
