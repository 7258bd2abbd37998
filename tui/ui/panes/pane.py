"""Base classes for the parts of the main screen, which receive snapshots and post messages."""

from textual.containers import Vertical
from textual.content import Content
from textual.geometry import Size

from tui.base.text import one_line
from tui.session.snapshot import Snapshot
from tui.ui.keys import Keymap
from tui.ui.themes import Palette
from tui.ui.widgets.lines import Lines, palette_of
from tui.ui.widgets.render_cache import RenderCache


class Pane(Vertical, RenderCache):
    """A pane with a border. Its id is also the scope of its key bindings."""

    def __init__(self, id: str, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__(id=id)
        self.snapshot = snapshot
        self.keys = keys
        self.preferred_size = Size()  # large enough to show all its content
        self._titles = ("", "")

    @property
    def palette(self) -> Palette:
        return palette_of(self)

    def set_titles(self, top: str, bottom: str = "") -> None:
        if (top, bottom) != self._titles:
            self._titles = (top, bottom)
            self.border_title = Content(one_line(top))
            self.border_subtitle = Content(one_line(bottom))


class SnapshotView(Lines):
    """A widget that shows part of the snapshot, and redraws only when that part changes."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.snapshot = snapshot
        self._redraw_key: object = None

    def redraw_key(self, snapshot: Snapshot) -> object:
        """The values from the snapshot that `draw` depends on."""
        raise NotImplementedError

    def show(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        if (key := self.redraw_key(snapshot)) != self._redraw_key:
            self._redraw_key = key
            self.redraw()
