"""The parts of the main screen. Each is shown snapshots, and posts messages."""

from textual.containers import Vertical
from textual.content import Content
from textual.geometry import Size

from tui.base.text import one_line
from tui.session.snapshot import Snapshot
from tui.ui.keys import Keymap
from tui.ui.themes import Palette
from tui.ui.widgets.lines import Lines, palette_of


class Pane(Vertical):
    """A framed part. Its id is the scope of its keys."""

    def __init__(self, id: str, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__(id=id)
        self.now = snapshot
        self.keys = keys
        self.wanted = Size()  # to show all that it holds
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
    """Lines that are drawn again only when what they show has changed."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.now = snapshot
        self._subject: object = None

    def subject(self, snapshot: Snapshot) -> object:
        """All of a snapshot that the drawing depends on."""
        raise NotImplementedError

    def show(self, snapshot: Snapshot) -> None:
        self.now = snapshot
        if (subject := self.subject(snapshot)) != self._subject:
            self._subject = subject
            self.redraw()
