"""The lines under the panes: notices, work in progress, and the keys."""

from dataclasses import dataclass

from rich.text import Text
from textual.notifications import SeverityLevel

from tui.base.text import counted, one_line
from tui.session.snapshot import Snapshot
from tui.ui.keys import Keymap
from tui.ui.panes.pane import SnapshotView
from tui.ui.widgets.lines import Lines, bar, left_and_right, wrap

# A command's name, and then its words where they differ.
_HINTS = {
    "library": ("pull hub", "folder", "filter", "sort", "info", "rescan", "delete", "chat"),
    "drafts": ("race find best", "save", "library", "chat", "next"),
    "chat": (
        *("library", "drafts", "next next draft", "select", "chats", "quit", "race find best"),
        *("speculation guesses", "find", "editor", "save", "set settings", "palette"),
    ),
    "transcript": (),
}
_OWN_KEYS = {
    "library": [("Enter", "load"), ("x", "hide")],
    "drafts": [("Enter/0-9", "use"), ("x", "hide")],
    "chat": [],
    "transcript": [
        *(("Esc", "back"), ("↑↓", "step"), ("c", "copy"), ("w", "write"), ("e", "edit")),
        *(("r", "redo"), ("Space", "fold"), ("←→", "version"), ("/", "find"), ("n/N", "next")),
    ],
}
_SECONDS = {"information": 4, "warning": 12, "error": 12}
_ROLES = {"information": "accent", "warning": "warning", "error": "error"}
_NOTICES_SHOWN, _NOTICE_ROWS = 3, 6


class Activity(SnapshotView):
    fit_height = True

    def subject(self, snapshot: Snapshot) -> object:
        serving = snapshot.serving and (snapshot.serving.address, snapshot.serving.requests)
        return snapshot.tasks, snapshot.machine.build_problem, serving

    def show(self, snapshot: Snapshot) -> None:
        if self.subject(snapshot) != self._subject:
            self.display = bool(
                snapshot.tasks or snapshot.machine.build_problem or snapshot.serving
            )
        super().show(snapshot)

    def draw(self, width: int, height: int) -> list[Text]:
        palette, lines = self.palette, []
        for task in self.now.tasks[:3]:
            right = Text(f"{task.detail} ", palette["muted"])
            if task.fraction is not None:
                right += bar([(task.fraction, "━", palette["accent"])], 16, palette["border"])
                right.append(f" {task.fraction:4.0%}", palette["foreground"])
            lines.append(left_and_right(Text(one_line(task.what)), right, width))
        if serving := self.now.serving:
            busy = Text(
                counted(serving.requests, "request") if serving.requests else "", palette["accent"]
            )
            lines.append(
                left_and_right(Text(f"Serving at {serving.address}", palette["muted"]), busy, width)
            )
        if self.now.machine.build_problem:
            notice = "This build can't use your GPU. `draftdeck doctor` gives the fix."
            lines.append(Text(notice, palette["warning"]))
        return lines


class Hints(SnapshotView):
    def __init__(self, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__(snapshot)
        self._keys = keys
        self._pane = "chat"

    def subject(self, snapshot: Snapshot) -> object:
        return self._passing(snapshot)

    def _passing(self, now: Snapshot) -> list[str]:
        """Hints that hold for the moment."""
        if now.writing or now.tasks:
            return ["stop"]
        tree = now.chat.tree
        if self._pane == "chat" and len(tree.path) < len(tree.messages):
            return ["older version"] if tree.neighbour(-1) else ["newer version"]
        return []

    def show_for(self, pane: str) -> None:
        self._pane = pane
        self.redraw()

    def _hint(self, hint: str) -> tuple[str, str]:
        name, _, words = hint.partition(" ")
        return self._keys.hint(name).replace("Ctrl+", "^"), words or name

    def draw(self, width: int, height: int) -> list[Text]:
        hints = list(_OWN_KEYS[self._pane])
        if self._pane != "transcript":
            hints.insert(0, self._hint("help"))
            hints += map(self._hint, (*self._passing(self.now), *_HINTS[self._pane]))
        palette, line = self.palette, Text()
        for key, words in hints:
            if line.cell_len + len(key) + len(words) < width:
                line.append(key, palette["strong"]).append(f" {words}  ", palette["muted"])
        return [line]


@dataclass(eq=False)
class _Notice:
    words: str
    severity: SeverityLevel
    seconds: float  # left


class Notices(Lines):
    """They have rows of their own, so they cover nothing. While a dialog is open, they wait."""

    fit_height = True

    def __init__(self) -> None:
        super().__init__()
        self._notices: list[_Notice] = []
        self._ticking = self._waiting = False

    def wait(self, waiting: bool) -> None:
        self._waiting = waiting
        self._show(self._notices)

    def add(self, words: str, severity: SeverityLevel) -> None:
        """It takes the place of mere information."""
        staying = [n for n in self._notices if n.severity != "information" and n.words != words]
        self._show([*staying, _Notice(words, severity, _SECONDS[severity])][-_NOTICES_SHOWN:])

    def clear(self) -> None:
        self._show([])

    def _show(self, notices: list[_Notice]) -> None:
        self._notices, self.display = notices, bool(notices) and not self._waiting
        self.redraw()
        if self.display and not self._ticking and self.is_attached:
            self._ticking = True
            self.call_later(self.set_timer, 1, self._tick)  # a timer needs the app's context

    def on_mount(self) -> None:
        self._show(self._notices)

    def _tick(self) -> None:
        self._ticking = False
        for notice in self._notices:
            notice.seconds -= 1
        self._show([notice for notice in self._notices if notice.seconds > 0])

    def draw(self, width: int, height: int) -> list[Text]:
        lines: list[Text] = []
        for notice in self._notices:
            style = self.palette[_ROLES[notice.severity]]
            rows = wrap(Text(notice.words), width - 2)
            if len(rows) > _NOTICE_ROWS:  # its end holds the remedy
                rows[_NOTICE_ROWS - 3 : -2] = [Text("…")]
            lines += (Text.assemble(("▌ ", style), (row.plain, style)) for row in rows)
        return lines
