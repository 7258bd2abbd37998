"""Small dialogs: a page to read, a question and a line to type."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget

from tui import parts
from tui.text import one_line, printable
from tui.ui.themes import Palette
from tui.ui.widgets.editor import Editor
from tui.ui.widgets.lines import palette_of
from tui.ui.widgets.note import Note

_Answer = TypeVar("_Answer")
_TYPING_PAUSE = 0.5


class Dialog(ModalScreen[_Answer | None]):
    """Esc closes it with None."""

    BINDINGS = [Binding("escape,ctrl+c", "answer(None)", priority=True)]

    def __init__(self, title: str, hints: str, *parts: Widget, classes: str = "") -> None:
        super().__init__(classes=classes)
        self._frame = Vertical(*parts)
        self.set_titles(title, hints)

    @property
    def palette(self) -> Palette:
        return palette_of(self)

    def set_titles(self, title: str, hints: str) -> None:
        self._frame.border_title = Content(one_line(title))
        self._frame.border_subtitle = Content(hints)

    def compose(self) -> ComposeResult:
        yield self._frame

    def on_mount(self) -> None:
        self.set_focus(next(iter(self.focus_chain), None))

    def action_answer(self, value: _Answer | None) -> None:
        if self.app.screen is self:
            self.dismiss(value)


class _Scroller(VerticalScroll):
    BINDINGS = [Binding("space", "page_down")]


class Page(Dialog[None]):
    BINDINGS = [Binding("enter,q,f1", "answer(None)")]

    def __init__(
        self, title: str, text: Callable[[int], Iterable[Text]], tall: bool = False
    ) -> None:
        if tall:
            super().__init__(title, "↑↓ scroll · Esc close", _Scroller(Note(text)), classes="tall")
        else:
            super().__init__(title, "Esc close", Note(text))


class Question(Dialog[str]):
    """Gives the key of the chosen answer."""

    def __init__(
        self, title: str, question: str, answers: dict[str, str], sudden: bool = False
    ) -> None:
        """A `sudden` question may open in the middle of a sentence, so it waits for a pause."""
        self._question, self._answers = question, answers
        self._pause = _TYPING_PAUSE if sudden else 0.0
        self._last_key = time.monotonic()
        super().__init__(title, "Esc cancel", Note(self._text))

    def _text(self, width: int) -> list[Text]:
        strong = self.palette["strong"]
        answers = (Text.assemble((f"{k}  ", strong), words) for k, words in self._answers.items())
        return [Text(printable(self._question)), Text(), *answers]

    def on_key(self, event: events.Key) -> None:
        last, self._last_key = self._last_key, time.monotonic()
        if event.key in self._answers and self._last_key - last >= self._pause:
            event.stop()
            self.action_answer(event.key)


class Prompt(Dialog[str]):
    BINDINGS = [
        Binding("enter", "accept", priority=True),
        Binding("ctrl+j,shift+enter", "newline", priority=True),
    ]

    def __init__(self, title: str, words: str, value: str = "", lines: bool = False) -> None:
        self._field, self._lines = Editor(value), lines
        hints = "Enter accept · Ctrl+J new line · Esc cancel"
        if not lines:
            hints = "Enter accept · Esc cancel"
            self._field.select_all()
        note = Note(lambda width: [Text(printable(words))])
        super().__init__(title, hints, note, self._field, classes="prompt")

    def action_accept(self) -> None:
        self.action_answer(self._field.value)

    def action_newline(self) -> None:
        if self._lines:
            self._field.add(parts.Text("\n"))
