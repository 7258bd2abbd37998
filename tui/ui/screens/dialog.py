"""Small dialogs: a page to read, a question and a line to type."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar, cast

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget

from tui.text import one_line, printable
from tui.ui.widgets.editor import Editor
from tui.ui.widgets.note import Note

if TYPE_CHECKING:
    from tui.ui.app import DeckApp

_Answer = TypeVar("_Answer")
_TYPING_PAUSE = 0.5


class Dialog(ModalScreen[_Answer | None]):
    """Esc closes it with None."""

    def __init__(self, title: str, hints: str, *parts: Widget, classes: str = "") -> None:
        super().__init__(classes=classes)
        self.ready = asyncio.Event()  # keys typed ahead wait for this
        self._frame = Vertical(*parts)
        self._closing_with = False
        self.set_titles(title, hints)

    @property
    def deck(self) -> "DeckApp":
        return cast("DeckApp", self.app)

    def set_titles(self, title: str, hints: str) -> None:
        self._frame.border_title = Content(one_line(title))
        self._frame.border_subtitle = Content(hints)

    def compose(self) -> ComposeResult:
        yield self._frame

    def on_mount(self) -> None:
        self.set_focus(next(iter(self.focus_chain), None))
        self.ready.set()

    def answer(self, value: _Answer | None) -> None:
        if not self._closing_with and self.is_active:
            self._closing_with = True
            self.dismiss(value)

    def press(self, key: str) -> bool:
        """True if the key has been dealt with."""
        return False

    def on_key(self, event: events.Key) -> None:
        if event.key in ("escape", "ctrl+c"):
            self.answer(None)
        elif not self.press(event.key):
            return
        event.stop()


class Field(Editor):
    """A dialog's text box. The dialog sees each key first."""

    def intercept(self, key: str) -> bool:
        dialog = cast("Dialog[object]", self.screen)
        return dialog.press(key) or key == "enter"


class Page(Dialog[None]):
    def __init__(
        self, title: str, text: Callable[[int], Iterable[Text]], tall: bool = False
    ) -> None:
        self._note = Note(text, "page" if tall else None, fit=not tall)
        hints = "↑↓ scroll · Esc close" if tall else "Esc close"
        super().__init__(title, hints, self._note, classes="tall" * tall)

    def press(self, key: str) -> bool:
        page = self._note.size.height - 1
        steps = {"up": -1, "down": 1, "pageup": -page, "pagedown": page, "space": page}
        if key in ("enter", "q", "f1"):
            self.answer(None)
        self._note.offset_lines += (steps | {"home": -9999, "end": 9999}).get(key, 0)
        self._note.sync()
        return True


class Question(Dialog[str]):
    """Gives the key of the chosen answer."""

    def __init__(
        self, title: str, question: str, answers: dict[str, str], sudden: bool = False
    ) -> None:
        """A `sudden` question may open in the middle of a sentence, so it waits for a pause."""
        self._question, self._answers = question, answers
        self._pause, self._last_key = _TYPING_PAUSE * sudden, time.monotonic()
        super().__init__(title, "Esc cancel", Note(self._text))

    def _text(self, width: int) -> list[Text]:
        strong = self.deck.palette["strong"]
        answers = (Text.assemble((f"{k}  ", strong), words) for k, words in self._answers.items())
        return [Text(printable(self._question)), Text(), *answers]

    def press(self, key: str) -> bool:
        last, self._last_key = self._last_key, time.monotonic()
        if key in self._answers and self._last_key - last >= self._pause:
            self.answer(key)
        return True


class Prompt(Dialog[str]):
    def __init__(self, title: str, words: str, value: str = "", lines: bool = False) -> None:
        self._field, self._lines = Field(value), lines
        if not lines:
            self._field.select_all()
        hints = "Enter accept · " + "Ctrl+J new line · " * lines + "Esc cancel"
        note = Note(lambda width: [Text(printable(words))])
        super().__init__(title, hints, note, self._field, classes="prompt")

    def press(self, key: str) -> bool:
        if key == "enter":
            self.answer(self._field.value)
        elif key in ("ctrl+j", "shift+enter") and self._lines:
            self._field.add("\n")
        else:
            return False
        return True
