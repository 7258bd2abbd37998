"""The chat's messages. Only those in view are ever drawn, so length costs nothing.

That is also why it scrolls by itself: Textual's scrolling needs the height of everything.
"""

from collections.abc import Sequence

from rich.text import Text
from textual import message
from textual.strip import Strip

from tui import parts
from tui.session.snapshot import Snapshot
from tui.text import one_line, printable
from tui.ui.keys import Keymap
from tui.ui.panes.message import MISSES, PLAIN, Drawing, Look, Version
from tui.ui.panes.pane import View
from tui.ui.widgets.lines import strip, wrap
from tui.ui.widgets.markdown import BLANK

_DRAWINGS_KEPT = 100

Place = tuple[int, int]  # a message's index, and a line in it


class Transcript(View):
    class Moved(message.Message):
        """The user has scrolled, or changed the view."""

    def __init__(self, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__(snapshot)
        self.view = PLAIN
        self.top: Place | None = None  # None follows the end
        self._keys = keys
        self._unfolded = False
        self._drawings: dict[str, Drawing] = {}

    def subject(self, snapshot: Snapshot) -> object:
        welcome = (snapshot.target, snapshot.preparing, snapshot.problem)
        return snapshot.chat.tree, bool(snapshot.writing), snapshot.waiting, snapshot.held, welcome

    def show(self, snapshot: Snapshot) -> None:
        if snapshot.chat.key != self.now.chat.key:
            self.top, self._drawings = None, {}
        super().show(snapshot)

    def _moved(self) -> None:
        self.redraw()
        self.post_message(self.Moved())

    def go_to(self, top: Place | None) -> None:
        self.top = top
        self._moved()

    def scroll_lines(self, by: int) -> None:
        self.go_to(self._step(self.top or self._last_page(self._rows), by))

    def next_view(self) -> None:
        self.view = PLAIN if self.view == MISSES else self.view + 1
        self._moved()

    def toggle_folds(self) -> None:
        self._unfolded = not self._unfolded
        self._moved()

    def _lines(self, index: int) -> list[Strip]:
        look = Look(self._columns, self.palette, self.view, self._unfolded)
        chat = self.now.chat
        shown = chat.messages[index]
        drawing = self._drawings.pop(shown.key, None)
        if drawing is None or drawing.look != look:
            drawing = Drawing(look)
        self._drawings[shown.key] = drawing
        if len(self._drawings) > _DRAWINGS_KEPT:
            del self._drawings[next(iter(self._drawings))]
        versions = chat.tree.versions(shown)
        growing = self.now.writing is not None and index == len(chat.messages) - 1
        return drawing.lines(shown, Version(versions.index(shown.key) + 1, len(versions)), growing)

    def _step(self, place: Place, by: int) -> Place:
        index, line = place[0], place[1] + by
        while line < 0 and index > 0:
            index -= 1
            line += len(self._lines(index))
        while index < len(self.now.chat.messages) and line >= (count := len(self._lines(index))):
            index, line = index + 1, line - count
        return index, max(line, 0)

    def _last_page(self, height: int) -> Place:
        return self._step((len(self.now.chat.messages), 0), -height)

    def draw(self, width: int, height: int) -> Sequence[Text | Strip]:
        count, unsent = len(self.now.chat.messages), self._unsent(width)[:height]
        if not count and not unsent:
            return self._welcome(width, height)
        last_page = self._last_page(height - len(unsent))
        if self.top is not None and self.top >= last_page:
            self.top = None
        index, skipped = self.top or last_page
        lines: list[Strip] = []
        while index < count and len(lines) < height:
            lines += self._lines(index)[skipped : skipped + height]
            index, skipped = index + 1, 0
        return (lines + unsent)[:height]

    def _unsent(self, width: int) -> list[Strip]:
        lines = []
        for state, texts in (("waiting", self.now.waiting), ("next in the box", self.now.held)):
            for unsent in texts:
                start = one_line(parts.content(unsent.parts)[:width])
                edit = " (an edit)" if unsent.edits else ""
                line = Text(f"▌ {state}{edit}: {start}", self.palette["muted"])
                line.truncate(width, overflow="ellipsis")
                lines.append(strip(line))
        return lines

    def _welcome(self, width: int, height: int) -> list[Text | Strip]:
        now, palette, hint = self.now, self.palette, self._keys.hint
        words, tips = "Choose a model in the library to begin.", {"library": "library"}
        if now.target or now.preparing:
            words = "A small model guesses and the large one checks.\nSame reply, sooner."
            tips = {"next": "next draft", "race": "find my best draft"}
            tips["speculation"] = "see the guesses"
        paragraphs = [Text("draftdeck", palette["strong"]), Text(), Text(words, palette["muted"])]
        if now.problem:
            paragraphs[-1] = Text(printable(now.problem), palette["error"])
        lines = [line for text in (*paragraphs, Text()) for line in wrap(text, min(width, 64))]
        for name, tip in (tips | {"help": "keys and commands"}).items():
            lines.append(Text.assemble((f"{hint(name):>8}  ", palette["accent"]), f"{tip:22}"))
        centred = [Text.assemble(" " * ((width - line.cell_len) // 2), line) for line in lines]
        return [*[BLANK] * ((height - len(lines)) // 2), *centred]

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(3)
