"""Small dialogs: a page of text, a diff, a multiple-choice question and a text input."""

import difflib
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input

from tui.base.text import one_line, printable
from tui.message import parts
from tui.session.snapshot import Snapshot
from tui.ui.themes import Palette
from tui.ui.widgets.editor import Editor
from tui.ui.widgets.lines import palette_of
from tui.ui.widgets.note import Note

_Answer = TypeVar("_Answer")
_DIFF_LINES, _DIFF_WIDTH = 1000, 1000


class Dialog(ModalScreen[_Answer | None]):
    """A modal dialog. Esc dismisses it with the result None."""

    BINDINGS = [Binding("escape,ctrl+c", "answer(None)", priority=True)]
    SCROLL_KEYS: Collection[str] = ()  # those that would otherwise be typed
    answer_keys: Collection[str] = ()  # the keys that answer, in a question with no text field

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

    def on_resize(self) -> None:
        for scroller in self.query(Scroller):
            scroller.fit()

    def follow(self, snapshot: Snapshot) -> None:
        """Called with each snapshot, for a dialog that shows work in progress."""

    def action_answer(self, value: _Answer | None) -> None:
        if self.app.screen is self:
            self.dismiss(value)


class Scroller(VerticalScroll):
    """A scrolling container that is as tall as its content, up to the screen's height."""

    BINDINGS = [Binding("space", "page_down")]

    def on_mount(self) -> None:
        self.fit()

    def fit(self) -> None:
        self.styles.max_height = max(self.app.size.height - 4, 1)


class PageDialog(Dialog[None]):
    BINDINGS = [Binding("enter,q", "answer(None)")]

    def __init__(self, title: str, text: Callable[[int], Iterable[Text]]) -> None:
        super().__init__(title, "Esc close", Scroller(Note(text)))


class DiffDialog(Dialog[bool]):
    """Shows a diff, and returns whether to replace the file."""

    BINDINGS = [Binding("y", "answer(True)"), Binding("n", "answer(False)")]
    SCROLL_KEYS = ("space",)
    answer_keys = ("y", "n")

    def __init__(self, name: str, old: str, new: str) -> None:
        lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")
        self._diff = list(lines)[2:]
        added, removed = (sum(line[0] == sign for line in self._diff) for sign in "+-")
        title, hints = (
            f"Replace {name}?  +{added} -{removed}",
            "y replace · ↑↓ scroll · Esc keep it",
        )
        super().__init__(title, hints, Scroller(Note(self._text)), classes="wide")

    def _text(self, width: int) -> list[Text]:
        roles = {"+": "success", "-": "error", "@": "accent", " ": "muted"}
        shown = self._diff[:_DIFF_LINES]
        lines = [
            Text(printable(line[:_DIFF_WIDTH]), self.palette[roles[line[0]]]) for line in shown
        ]
        if more := len(self._diff) - len(shown):
            lines.append(Text(f"… and {more:,} more lines"))
        return lines or [Text("Only the final newline differs.")]


class ChoiceDialog(Dialog[str]):
    """Returns the key of the chosen answer."""

    def __init__(self, title: str, question: str, answers: dict[str, str]) -> None:
        self._question, self._answers = question, answers
        self.answer_keys = answers.keys()
        super().__init__(title, "Esc cancel", Note(self._text))

    def _text(self, width: int) -> list[Text]:
        strong = self.palette["strong"]
        answers = (Text.assemble((f"{k}  ", strong), words) for k, words in self._answers.items())
        return [Text(printable(self._question)), Text(), *answers]

    def on_key(self, event: events.Key) -> None:
        if event.key in self._answers:
            event.stop()
            self.action_answer(event.key)


class InputDialog(Dialog[str]):
    BINDINGS = [
        Binding("enter", "accept", priority=True),
        Binding("ctrl+j,alt+enter,shift+enter", "newline", priority=True),
    ]

    def __init__(
        self, title: str, words: str, value: str = "", lines: bool = False, problem: str = ""
    ) -> None:
        self._field, self._lines, self._original = Editor(value), lines, value
        hints = "Enter accept · Ctrl+J new line · Esc cancel"
        if not lines:
            hints = "Enter accept · Esc cancel"
            self._field.select_all()
        paragraphs = [(words, "foreground"), (problem, "error")]
        note = Note(
            lambda _: [Text(printable(t), self.palette[role]) for t, role in paragraphs if t]
        )
        super().__init__(title, hints, note, self._field, classes="prompt")

    @property
    def typed(self) -> str:
        """The field's text, unless it is still what the dialog opened with."""
        return "" if self._field.value == self._original else self._field.value

    @property
    def typed_prose(self) -> str:
        """`typed`, in a dialog for a text of several lines, which takes effort to type again."""
        return self.typed if self._lines else ""

    def action_accept(self) -> None:
        self.action_answer(self._field.value)

    def action_newline(self) -> None:
        if self._lines:
            self._field.add(parts.Text("\n"))


class SecretDialog(Dialog[str]):
    """Unlike an `InputDialog`'s, its text is never shown, and never reaches the journal."""

    BINDINGS = [Binding("enter", "accept", priority=True)]

    def __init__(self, title: str, words: str) -> None:
        self._field = Input(password=True, compact=True)
        self._field.cursor_blink = False
        note = Note(lambda _: [Text(printable(words))])
        super().__init__(title, "Enter accept · Esc cancel", note, self._field, classes="prompt")

    def action_accept(self) -> None:
        self.action_answer(self._field.value.strip())
