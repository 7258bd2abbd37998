"""The lines under the panes: work in progress, and the keys."""

from rich.text import Text

from tui.text import one_line
from tui.ui.widgets.lines import Lines, bar, spread

_HINTS = {
    "library": ("pull hub", "filter", "sort", "info", "rescan", "delete", "drafts", "chat"),
    "drafts": ("race find best", "save", "library", "chat", "next"),
    "chat": ("library", "drafts", "next next draft", "save", "quit", "race find best"),
}
_MORE = ("speculation guesses", "gauges", "chats", "profile profiles", "set settings", "palette")


class Activity(Lines):
    fit_height = True

    def draw(self, width: int, height: int) -> list[Text]:
        workspace, palette, lines = self.deck.workspace, self.palette, []
        for task in list(workspace.tasks.values())[:3]:
            right = Text(f"{task.detail} ", palette["muted"])
            if task.fraction is not None:
                right += bar([(task.fraction, "━", palette["accent"])], 16, palette["border"])
                right.append(f" {task.fraction:4.0%}", palette["foreground"])
            lines.append(spread(Text(one_line(task.what)), right, width))
        if workspace.build_problem:
            notice = "This build can't use your GPU. `draftdeck doctor` gives the fix."
            lines.append(Text(notice, palette["warning"]))
        return lines

    def sync(self) -> None:
        workspace = self.deck.workspace
        self.display = bool(workspace.tasks or workspace.build_problem)
        super().sync()


class Hints(Lines):
    def draw(self, width: int, height: int) -> list[Text]:
        palette, pane, line = self.palette, self.deck.main.focused_pane, Text()
        own = {"library": [("Enter", "load")], "drafts": [("Enter/0-9", "use")]}.get(pane, [])
        busy = self.deck.workspace.conversation.busy or self.deck.workspace.tasks
        hints = []
        for hint in ("help", *["stop"] * bool(busy), *_HINTS[pane], *_MORE * (pane == "chat")):
            name, _, words = hint.partition(" ")
            hints.append((self.deck.keys.hint(name).replace("Ctrl+", "^"), words or name))
        for key, words in (hints[0], *own, *hints[1:]):
            if line.cell_len + len(key) + len(words) < width:
                line.append(key, palette["strong"]).append(f" {words}  ", palette["muted"])
        return [line]
