"""The bars below the panes: notices, task progress and key hints."""

from dataclasses import dataclass

from rich.text import Text
from textual.notifications import SeverityLevel

from tui.base.text import counted, one_line
from tui.session.snapshot import Snapshot
from tui.ui.keys import Keymap
from tui.ui.panes.pane import SnapshotView
from tui.ui.widgets.lines import Lines, bar, left_and_right, wrap

# Each hint starts with its command's name, so that the command goes by one name everywhere.
_HINTS = {
    "library": ("pull a model", "folder", "chat", "filter", "sort", "info", "rescan", "delete"),
    "drafts": ("race", "chat", "library", "save", "next draft"),
    "chat": (
        *("library", "drafts", "race", "guesses", "chats", "quit", "next draft", "select"),
        *("find", "editor", "save", "set", "palette"),
    ),
    "transcript": (),
}
_WATCHING_HINTS = ("quit watching", "next draft", "drafts", "gauges", "library", "set", "palette")
_FIXED_HINTS = {
    "library": [("Enter", "load"), ("x", "hide")],
    "drafts": [("Enter/0-9", "use"), ("x", "hide")],
    "chat": [],
    "transcript": [
        *(("Esc", "back"), ("↑↓", "step"), ("c", "copy"), ("w", "write"), ("e", "edit")),
        *(("r", "regenerate"), ("m", "compare"), ("Space", "fold"), ("←→", "version")),
        *(("/", "find"), ("n/N", "next"), ("a", "amend"), ("d", "remove")),
    ],
}
_NOTICE_SECONDS = {"information": 4, "warning": 12, "error": 12}
_ROLES = {"information": "accent", "warning": "warning", "error": "error"}
_NOTICES_SHOWN, _NOTICE_ROWS = 3, 6


class Activity(SnapshotView):
    fit_height = True

    def redraw_key(self, snapshot: Snapshot) -> object:
        serving = snapshot.serving and (snapshot.serving.address, snapshot.serving.requests)
        return snapshot.tasks, snapshot.machine.build_problem, serving

    def show(self, snapshot: Snapshot) -> None:
        if self.redraw_key(snapshot) != self._redraw_key:
            self.display = bool(
                snapshot.tasks or snapshot.machine.build_problem or snapshot.serving
            )
        super().show(snapshot)

    def draw(self, width: int, height: int) -> list[Text]:
        palette, lines = self.palette, []
        for task in self.snapshot.tasks[:3]:
            right = Text(f"{task.detail} ", palette["muted"])
            if task.fraction is not None:
                right += bar([(task.fraction, "━", palette["accent"])], 16, palette["border"])
                right.append(f" {task.fraction:4.0%}", palette["foreground"])
            lines.append(left_and_right(Text(one_line(task.what)), right, width))
        if serving := self.snapshot.serving:
            busy = Text(
                counted(serving.requests, "request") if serving.requests else "", palette["accent"]
            )
            doing = "Watching the server" if self.snapshot.is_command else "Serving"
            where = Text(f"{doing} at {serving.address}", palette["muted"])
            lines.append(left_and_right(where, busy, width))
        if self.snapshot.machine.build_problem:
            notice = "This build can't use your GPU. `draftdeck doctor` gives the fix."
            lines.append(Text(notice, palette["warning"]))
        return lines


class Hints(SnapshotView):
    def __init__(self, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__(snapshot)
        self._keys = keys
        self._pane = "chat"

    def redraw_key(self, snapshot: Snapshot) -> object:
        return self._temporary_hints(snapshot)

    def _temporary_hints(self, snapshot: Snapshot) -> list[str]:
        """Hints that depend on the current state, such as "stop" during a reply."""
        if snapshot.writing or snapshot.tasks:
            return ["stop"]
        tree = snapshot.chat.tree
        if self._pane == "chat" and len(tree.path) < len(tree.messages):
            return ["older version"] if tree.neighbour(-1) else ["newer version"]
        return []

    def set_pane(self, pane: str) -> None:
        self._pane = pane
        self.redraw()

    def _hint(self, hint: str) -> tuple[str, str]:
        return self._keys.hint(hint.partition(" ")[0]).replace("Ctrl+", "^"), hint

    def draw(self, width: int, height: int) -> list[Text]:
        hints = list(_FIXED_HINTS[self._pane])
        if self._pane != "transcript":
            hints.insert(0, self._hint("help"))
            usual: tuple[str, ...] = _HINTS[self._pane]
            if self.snapshot.is_command and self._pane == "chat":
                usual = _WATCHING_HINTS
            hints += map(self._hint, (*self._temporary_hints(self.snapshot), *usual))
        palette, line = self.palette, Text()
        for key, words in hints:
            if line.cell_len + len(key) + len(words) < width:
                line.append(key, palette["strong"]).append(f" {words}  ", palette["muted"])
        return [line]


@dataclass(eq=False)
class _Notice:
    words: str
    severity: SeverityLevel
    seconds_left: float


class Notices(Lines):
    """Notices get rows of their own, so they cover nothing. They pause while a dialog is open."""

    fit_height = True

    def __init__(self) -> None:
        super().__init__()
        self._notices: list[_Notice] = []
        self._ticking = self._paused = False

    def set_paused(self, paused: bool) -> None:
        self._paused = paused
        self._show(self._notices)

    def add(self, words: str, severity: SeverityLevel) -> None:
        """Show a notice. It replaces informational notices, but not warnings or errors."""
        kept = [n for n in self._notices if n.severity != "information" and n.words != words]
        self._show([*kept, _Notice(words, severity, _NOTICE_SECONDS[severity])][-_NOTICES_SHOWN:])

    def clear(self) -> None:
        self._show([])

    def _show(self, notices: list[_Notice]) -> None:
        self._notices, self.display = notices, bool(notices) and not self._paused
        self.redraw()
        if self.display and not self._ticking and self.is_attached:
            self._ticking = True
            self.call_later(self.set_timer, 1, self._tick)  # a timer needs the app's context

    def on_mount(self) -> None:
        self._show(self._notices)

    def _tick(self) -> None:
        self._ticking = False
        for notice in self._notices:
            notice.seconds_left -= 1
        self._show([notice for notice in self._notices if notice.seconds_left > 0])

    def draw(self, width: int, height: int) -> list[Text]:
        lines: list[Text] = []
        for notice in self._notices:
            style = self.palette[_ROLES[notice.severity]]
            rows = wrap(Text(notice.words), width - 2)
            if len(rows) > _NOTICE_ROWS:  # cut the middle, since the end says what to do
                rows[_NOTICE_ROWS - 3 : -2] = [Text("…")]
            lines += (Text.assemble(("▌ ", style), (row.plain, style)) for row in rows)
        return lines
