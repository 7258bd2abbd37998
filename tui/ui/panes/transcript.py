"""The chat's messages. Only those in view are ever drawn, so length costs nothing."""

from collections.abc import Sequence

from rich.text import Text
from textual.strip import Strip

from tui.store.chat import Chat, Message
from tui.text import one_line, printable
from tui.ui.panes.message import PLAIN, Drawing, Look
from tui.ui.widgets.lines import Lines, strip, wrap
from tui.ui.widgets.markdown import BLANK

_DRAWINGS_KEPT = 100


class Transcript(Lines):
    def __init__(self) -> None:
        super().__init__()
        self.view = PLAIN
        self.unfolded = False
        self.top: tuple[int, int] | None = None  # a message and a line; None follows the end
        self._chat: Chat | None = None
        self._drawings: dict[Message, Drawing] = {}

    def _lines(self, messages: list[Message], index: int) -> list[Strip]:
        look = Look(self.size.width, self.palette, self.view, self.unfolded)
        message = messages[index]
        drawing = self._drawings.pop(message, None)
        if drawing is None or drawing.look != look:
            drawing = Drawing(message, look)
        self._drawings[message] = drawing
        if len(self._drawings) > _DRAWINGS_KEPT:
            del self._drawings[next(iter(self._drawings))]
        return drawing.lines(self.deck.workspace.conversation.busy and index == len(messages) - 1)

    def _step(self, messages: list[Message], place: tuple[int, int], by: int) -> tuple[int, int]:
        index, line = place[0], place[1] + by
        while line < 0 and index > 0:
            index -= 1
            line += len(self._lines(messages, index))
        while index < len(messages) and line >= (count := len(self._lines(messages, index))):
            index, line = index + 1, line - count
        return index, max(line, 0)

    def _last_page(self, messages: list[Message], height: int) -> tuple[int, int]:
        return self._step(messages, (len(messages), 0), -height)

    def scroll_lines(self, by: int) -> None:
        messages = self.deck.workspace.conversation.chat.messages
        self.top = self._step(messages, self.top or self._last_page(messages, self.size.height), by)
        self.sync()

    def draw(self, width: int, height: int) -> Sequence[Text | Strip]:
        workspace = self.deck.workspace
        chat = workspace.conversation.chat
        if chat is not self._chat:
            self._chat, self.top, self._drawings = chat, None, {}
        messages, waiting = chat.messages, self._waiting(width)[:height]
        if not messages and not waiting:
            return self._welcome(width, height)
        last_page = self._last_page(messages, height - len(waiting))
        if self.top is not None and self.top >= last_page:
            self.top = None
        index, skipped = self.top or last_page
        lines: list[Strip] = []
        while index < len(messages) and len(lines) < height:
            lines += self._lines(messages, index)[skipped : skipped + height]
            index, skipped = index + 1, 0
        return (lines + waiting)[:height]

    def _waiting(self, width: int) -> list[Strip]:
        lines = []
        for text, _ in self.deck.workspace.waiting:
            line = Text(f"▌ waiting: {one_line(text[:width])}", self.palette["muted"])
            line.truncate(width, overflow="ellipsis")
            lines.append(strip(line))
        return lines

    def _welcome(self, width: int, height: int) -> list[Text | Strip]:
        workspace, palette, hint = self.deck.workspace, self.palette, self.deck.keys.hint
        words, tips = "Choose a model in the library to begin.", {"library": "library"}
        if workspace.target or workspace.preparing:
            words = "A small model guesses and the large one checks.\nSame reply, sooner."
            tips = {"next": "next draft", "race": "find my best draft"}
            tips["speculation"] = "see the guesses"
        paragraphs = [Text("draftdeck", palette["strong"]), Text(), Text(words, palette["muted"])]
        if workspace.problem:
            paragraphs[-1] = Text(printable(workspace.problem), palette["error"])
        lines = [line for text in (*paragraphs, Text()) for line in wrap(text, min(width, 64))]
        for name, tip in (tips | {"help": "keys and commands"}).items():
            lines.append(Text.assemble((f"{hint(name):>8}  ", palette["accent"]), f"{tip:22}"))
        centred = [Text.assemble(" " * ((width - line.cell_len) // 2), line) for line in lines]
        return [*[BLANK] * ((height - len(lines)) // 2), *centred]

    def on_mouse_scroll_up(self) -> None:
        self.scroll_lines(-3)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_lines(3)
