"""The input box, with completion, history and its key bindings."""

from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text
from textual.actions import SkipAction
from textual.binding import Binding
from textual.message import Message

from tui.base.text import one_line
from tui.message.parts import Parts
from tui.ui.keys import bindings
from tui.ui.panes.completion import Completion
from tui.ui.widgets.editor import Editor
from tui.ui.widgets.lines import palette_of
from tui.ui.widgets.rows import Rows


class Composer(Editor):
    BINDINGS = [*bindings("input"), Binding("tab", "complete")]

    @dataclass
    class Recall(Message):
        """Show an earlier entry of the history (-1), or a later one (1)."""

        step: int

    def __init__(self, complete: Callable[[str], list[Completion]]) -> None:
        super().__init__(placeholder="Message, @ for a file, or / for commands")
        self.suggestions = Rows(self._suggestion, id="suggestions")
        self.suggestions.can_focus = False
        self._complete = complete
        # Text recalled from the history. It gets no completions, which would capture the arrow
        # keys.
        self._recalled: str | None = None

    def _suggestion(self, completion: Completion, width: int) -> Text:
        palette = palette_of(self)
        shown = f"{one_line(completion.text):14}"
        return Text.assemble((shown, palette["accent"]), (completion.help, palette["muted"]))

    def show_recalled(self, parts: Parts) -> None:
        self.parts = parts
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
        """Apply the suggestion that the user has moved to, if any.

        Returns True if the suggestion is an @file, in which case Enter must not send the message.
        """
        chosen = self.suggestions.current
        if not (chosen and self.suggestions.highlighted):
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
