"""The lines under the panes: work in progress, and the keys."""

from rich.text import Text

from tui.session.snapshot import Snapshot
from tui.text import one_line
from tui.ui.keys import Keymap
from tui.ui.panes.pane import View
from tui.ui.widgets.lines import bar, spread

# A command's name, and then its words where they differ.
_HINTS = {
    "library": ("pull hub", "filter", "sort", "info", "rescan", "delete", "drafts", "chat"),
    "drafts": ("race find best", "save", "library", "chat", "next"),
    "chat": (
        *("library", "drafts", "next next draft", "save", "quit", "race find best"),
        *("speculation guesses", "gauges", "chats", "profile profiles", "set settings", "palette"),
    ),
}
_ENTER = {"library": [("Enter", "load")], "drafts": [("Enter/0-9", "use")], "chat": []}


class Activity(View):
    fit_height = True

    def subject(self, snapshot: Snapshot) -> object:
        return snapshot.tasks, snapshot.machine.build_problem

    def show(self, snapshot: Snapshot) -> None:
        if self.subject(snapshot) != self._subject:
            self.display = bool(snapshot.tasks or snapshot.machine.build_problem)
        super().show(snapshot)

    def draw(self, width: int, height: int) -> list[Text]:
        palette, lines = self.palette, []
        for task in self.now.tasks[:3]:
            right = Text(f"{task.detail} ", palette["muted"])
            if task.fraction is not None:
                right += bar([(task.fraction, "━", palette["accent"])], 16, palette["border"])
                right.append(f" {task.fraction:4.0%}", palette["foreground"])
            lines.append(spread(Text(one_line(task.what)), right, width))
        if self.now.machine.build_problem:
            notice = "This build can't use your GPU. `draftdeck doctor` gives the fix."
            lines.append(Text(notice, palette["warning"]))
        return lines


class Hints(View):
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
        hints = [self._hint("help"), *_ENTER[self._pane]]
        hints += map(self._hint, (*self._passing(self.now), *_HINTS[self._pane]))
        palette, line = self.palette, Text()
        for key, words in hints:
            if line.cell_len + len(key) + len(words) < width:
                line.append(key, palette["strong"]).append(f" {words}  ", palette["muted"])
        return [line]
