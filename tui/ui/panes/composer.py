"""The input box, with completion, history and its key bindings."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text
from textual.actions import SkipAction
from textual.binding import Binding
from textual.message import Message

from tui.base.text import one_line
from tui.message import parts, typed
from tui.message.parts import Mention, Parts
from tui.session.chat.attachments import pasted_images
from tui.ui.keys import bindings
from tui.ui.panes.completion import Completion
from tui.ui.widgets.editor import PLAIN_AT, Editor
from tui.ui.widgets.lines import left_and_right, palette_of
from tui.ui.widgets.rows import Rows

# By digit: the command, and its words in the status line.
CALL_ANSWERS = {"1": ("allow", "once"), "2": ("always", "for this chat"), "3": ("deny", "deny")}


def _as_written(shown: str) -> str:
    return shown.replace(PLAIN_AT, "@")


class Composer(Editor):
    """Its document has an @ only where the user typed or completed one.

    Any other is `PLAIN_AT`, which is drawn as an @. So the difference outlasts edits and undo.
    """

    BINDINGS = [*bindings("input"), Binding("tab", "complete")]

    @dataclass
    class Recall(Message):
        """Show an earlier entry of the history (-1), or a later one (1)."""

        step: int

    @dataclass
    class PathsPasted(Message):
        """A paste names image files. Whoever handles this adds them, or else the text."""

        text: str
        paths: list[Path]

    def __init__(self, complete: Callable[[str], list[Completion]]) -> None:
        super().__init__(placeholder="Message, @ for a file, or / for commands")
        self.suggestions = Rows(self._suggestion, id="suggestions")
        self.suggestions.can_focus = False
        self._complete = complete
        # Text recalled from the history. It gets no completions, which would capture the arrow
        # keys.
        self._recalled: str | None = None

    def _inline(self, part: parts.Text | Mention) -> str:
        return part.text if isinstance(part, Mention) else part.text.replace("@", PLAIN_AT)

    def _parts_of(self, shown: str) -> Parts:
        return tuple(
            type(part)(_as_written(part.text)) if isinstance(part, parts.Text | Mention) else part
            for part in typed.with_marked_mentions(super()._parts_of(shown))
        )

    def parts_after(self, start: str) -> Parts | None:
        """What has been typed since the text was `start`, or None if that has been changed."""
        return self._parts_of(self.text[len(start) :]) if self.text.startswith(start) else None

    @property
    def shown_text(self) -> str:
        return _as_written(self.text)

    @property
    def selected_text(self) -> str:
        return _as_written(super().selected_text)

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        line.plain = _as_written(line.plain)
        return line

    def _suggestion(self, completion: Completion, width: int) -> Text:
        palette = palette_of(self)
        shown = f"{one_line(completion.text):14}"
        row = Text.assemble((shown, palette["accent"]), (completion.help, palette["muted"]))
        key = Text("Tab" if completion == self.suggestions.current else "")
        return left_and_right(row, key, width)

    def add_pasted(self, pasted: str) -> None:
        """After an @ or in a command, a path is meant as text."""
        is_argument = self._before_cursor.endswith(("@", '@"')) or self.text.startswith("/")
        if not is_argument and (paths := pasted_images(pasted)):
            self.post_message(self.PathsPasted(pasted, paths))
        else:
            super().add_pasted(pasted)

    def show_recalled(self, message: Parts) -> None:
        self.parts = message
        self._recalled = self.text

    @property
    def _before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    def on_text_area_changed(self) -> None:
        self._suggest([] if self.text == self._recalled else self._complete(self._before_cursor))

    def on_text_area_selection_changed(self) -> None:
        if self.suggestions.items:
            self._suggest(self._complete(self._before_cursor))

    def _suggest(self, options: list[Completion]) -> None:
        if options != list(self.suggestions.items):
            self.suggestions.display = bool(options)
            self.suggestions.show(options, cursor=0)

    def action_complete(self) -> None:
        chosen = self.suggestions.current
        if chosen is None:
            raise SkipAction
        row, column = self.cursor_location
        start = (row, max(column - (len(self._before_cursor) - chosen.prefix_length), 0))
        finished = f"{chosen.text} " if chosen.add_space else chosen.text
        self.replace(finished, start, (row, column), maintain_selection_offset=False)

    def accept_suggestion(self) -> bool:
        """Apply the suggestion that the user has moved to, or that a half-typed path needs.

        Returns True if the suggestion is an @file, in which case Enter must not send the message.
        """
        chosen = self.suggestions.current
        if not (chosen and (self.suggestions.highlighted or chosen.is_needed)):
            return False
        self.action_complete()
        return chosen.text.startswith("@")

    def action_cursor_up(self, select: bool = False) -> None:
        if not select and self.suggestions.items:
            self.suggestions.action_cursor_up()
        elif not select and self.navigator.is_first_wrapped_line(self.cursor_location):
            self.post_message(self.Recall(-1))
        else:
            super().action_cursor_up(select)

    def action_cursor_down(self, select: bool = False) -> None:
        if not select and self.suggestions.items:
            self.suggestions.action_cursor_down()
        elif not select and self.navigator.is_last_wrapped_line(self.cursor_location):
            self.post_message(self.Recall(1))
        else:
            super().action_cursor_down(select)
