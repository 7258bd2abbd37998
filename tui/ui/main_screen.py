"""The main screen, which lays out the panes for the terminal's size."""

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
from tui.ui.widgets.render_cache import RenderCache

_WIDE, _TALL = 120, 30
_SIDE_WIDTHS = (30, 44)  # minimum and maximum
_GAUGES_WIDTH, _GAUGES_HEIGHT = 28, 22
PANES = ("library", "drafts", "gauges")


class _Grid(Grid, RenderCache):
    pass


class _Column(Vertical, RenderCache):
    pass


class MainScreen(Screen[None], RenderCache):
    """Side panes are sized to their content, and share one column if they all fit in it.

    A narrow screen shows one column at a time, and a one-line strip in place of the gauges.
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
        self.hidden = set(hidden)  # the panes that a wide screen hides
        self._gauges_shown_when_narrow = snapshot.is_command  # they list a server's requests
        self.hidden -= {"gauges"} if snapshot.is_command else set()
        self._models = _Column(self.library, self.drafts, id="models")
        self._grid = _Grid(self._models, self.chat, self.gauges)
        self._activity, self._strip = Activity(snapshot), GaugeStrip(snapshot)
        self._hints = Hints(snapshot, keys)
        self._layout_key: object = None

    def compose(self) -> ComposeResult:
        yield from (self._grid, self.notices, self._activity, self._strip, self._hints)

    def show(self, snapshot: Snapshot) -> None:
        panes = (self.chat, self.library, self.drafts, self.gauges)
        for part in (*panes, self._activity, self._strip, self._hints):
            part.show(snapshot)
        self._lay_out_panes()

    def action_command(self, name: str, argument: str = "") -> None:
        self.post_message(RunCommand(name, argument))

    def on_mount(self) -> None:
        self.go_to("chat")

    def on_screen_suspend(self) -> None:
        self.notices.set_paused(True)

    def on_screen_resume(self) -> None:
        self.notices.set_paused(False)

    def on_resize(self) -> None:
        self._lay_out_panes()

    def go_to(self, pane: str) -> None:
        """Focus a pane. A hidden pane is shown for as long as it has the focus."""
        self.focused_pane = pane
        self._lay_out_panes()
        widgets: dict[str, Widget] = {"library": self.library.rows, "drafts": self.drafts.rows}
        widgets["transcript"] = self.chat.transcript
        self.set_focus(widgets.get(pane, self.chat.composer))
        self._update_for_focus()

    def on_descendant_focus(self) -> None:
        panes = (self.library, self.drafts, self.chat)
        focused = (pane.id for pane in panes if self.focused and pane in self.focused.ancestors)
        self.focused_pane = next(focused, None) or self.focused_pane
        if self.focused is self.chat.transcript:
            self.focused_pane = "transcript"
        self._lay_out_panes()
        self._update_for_focus()

    def _update_for_focus(self) -> None:
        if self.focused_pane != "transcript":
            self.chat.transcript.deselect()
        self._hints.set_pane(self.focused_pane)
        self.on_rows_moved()

    def on_rows_moved(self) -> None:
        self.drafts.preview(self.library.rows.current if self.focused_pane == "library" else None)

    def toggle(self, *panes: str) -> None:
        """Hide these panes, or show them if they are all hidden."""
        if panes == ("gauges",) and self.app.size.width < _WIDE:
            self._gauges_shown_when_narrow = not self._gauges_shown_when_narrow
        elif self.hidden.issuperset(panes):
            self.hidden -= set(panes)
        else:
            self.hidden |= set(panes)
        self.go_to("chat" if self.focused_pane in self.hidden else self.focused_pane)

    def _lay_out_panes(self) -> None:
        (width, height), focus = self.app.size, self.focused_pane
        wide, chat_focused = width >= _WIDE, focus not in PANES
        shown = (set(PANES) - self.hidden | {focus}) if wide else set()
        if not wide:
            shown |= {"gauges"} if self._gauges_shown_when_narrow else set()
            shown |= set() if chat_focused else {"library", "drafts"}
        lists = [pane for pane in (self.library, self.drafts) if pane.id in shown]
        sizes = [pane.preferred_size for pane in lists]
        if (layout_key := (width, height, chat_focused, shown, sizes)) == self._layout_key:
            return
        self._layout_key = layout_key
        self.set_class(not wide, "narrow")
        self.set_class(height >= _TALL, "roomy")
        for pane in (self.library, self.drafts, self.gauges):
            pane.display = pane.id in shown
        for pane, size in zip(lists, sizes, strict=True):
            pane.styles.height = f"{min(size.height, height)}fr"
        self._models.display, self.chat.display = bool(lists), wide or chat_focused
        self._strip.display = not self.gauges.display
        min_width, max_width = _SIDE_WIDTHS
        widest = max([min_width, *(size.width for size in sizes)])
        side_width = min(widest, max_width, max(width // 4, min_width))
        lists_height = sum(size.height for size in sizes)
        gauges_fit_below = height - lists_height > _GAUGES_HEIGHT
        stacked = bool(wide and lists and self.gauges.display and gauges_fit_below)
        columns = [f"{side_width}", "1fr"] if wide and lists else ["1fr"]
        if self.gauges.display and not stacked:
            columns.append(f"{_GAUGES_WIDTH}")
        styles = self._grid.styles
        styles.grid_size_columns, styles.grid_columns = len(columns), " ".join(columns)
        styles.grid_rows = f"{lists_height} 1fr" if stacked else "1fr"
        self.chat.styles.row_span = 2 if stacked else 1
        self._grid.refresh(layout=True)
