"""A dialog for choosing an item from a list, by typing or with the arrow keys."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text
from textual.binding import Binding

from tui.base.errors import explain
from tui.base.text import one_line, printable
from tui.ui.screens.dialog import Dialog
from tui.ui.widgets.editor import Editor
from tui.ui.widgets.lines import left_and_right, wrap
from tui.ui.widgets.note import Note
from tui.ui.widgets.rows import Rows


@dataclass(frozen=True)
class Choice:
    value: Any
    label: str
    note: str = ""  # at the row's right edge
    detail: str = ""  # shown below the list while this choice is highlighted
    role: str = "muted"  # the note's colour
    snippet: str = ""  # after the label
    aside: str = ""  # a column after the note


_MOVES = {"up": "cursor_up", "down": "cursor_down", "pageup": "page_up", "pagedown": "page_down"}
_SEARCH_SECONDS = 5
_ASIDE_WIDTH = 9
_MAX_WIDTH, _MAX_ROWS, _MAX_DETAIL_ROWS = 96, 34, 8
_EXTRA_HEIGHT, _DETAIL_MARGIN = 7, 6
_PICK_KEYS = ("enter", "ctrl+d", "ctrl+e", "ctrl+f", "ctrl+r")

SearchFunction = Callable[[str], Awaitable[Sequence[Choice]]]


class Picker(Dialog[tuple[str, Any]]):
    """Returns the key that was pressed (Enter or one of `keys`) and the highlighted value."""

    BINDINGS = [
        *(Binding(key, f"move('{action}')", priority=True) for key, action in _MOVES.items()),
        *(Binding(key, f"pick('{key}')", priority=True) for key in _PICK_KEYS),
    ]

    def __init__(
        self,
        title: str,
        choices: Sequence[Choice] | SearchFunction,
        verb: str = "choose",
        keys: dict[str, str] | None = None,
        start: object = None,
        words: str = "",
        empty: str = "Nothing matches.",
        preview: Callable[[Any], None] = lambda value: None,
        detail_rows: int = 0,
    ) -> None:
        self._choices, self._keys, self._start = choices, keys or {}, start
        self._empty, self._preview = empty, preview
        self._field = Editor(words, "Type to search")
        self._rows = Rows(self._row)
        self._rows.can_focus = False
        self._detail = Note(self._describe, "detail", fit=False)
        self._last_query: str | None = None
        self._results_ready = asyncio.Event()
        hints = {"Enter": verb, **{k.title(): v for k, v in self._keys.items()}, "Esc": "close"}
        shown = " · ".join(f"{key} {words}" for key, words in hints.items())
        super().__init__(title, shown, self._field, self._rows, self._detail, classes="wide")
        self._detail_rows = detail_rows
        self._peak_rows = 1 if callable(choices) else len(choices)

    def on_resize(self) -> None:
        self._fit()

    def _fit(self) -> None:
        """Size the dialog. It grows with its list but never shrinks, so typing doesn't move it."""
        available, wanted = self.app.size.height - _EXTRA_HEIGHT, self._detail_rows
        if not wanted:
            width = min(self.app.size.width, _MAX_WIDTH) - _DETAIL_MARGIN
            choices = () if callable(self._choices) else self._choices[:100]
            heights = (
                len(wrap(Text(printable(c.detail[:1000])), width)) for c in choices if c.detail
            )
            wanted = min(
                max(heights, default=2 if callable(self._choices) else 0), _MAX_DETAIL_ROWS
            )
        detail = min(wanted, available // 2)
        self._detail.display, self._detail.styles.height = detail > 0, max(detail, 0) + 1
        self._rows.styles.height = max(min(self._peak_rows, available - detail, _MAX_ROWS), 1)

    def _row(self, choice: Choice, width: int) -> Text:
        note = Text(one_line(choice.note), self.palette[choice.role])
        aside = f"  {choice.aside:{_ASIDE_WIDTH}}" if choice.aside else ""
        note.truncate(width // 2 - len(aside) // 2, overflow="ellipsis")
        note.append(aside, self.palette["muted"])
        label = Text(one_line(choice.label))
        if choice.snippet:
            label.truncate(width // 3, overflow="ellipsis", pad=True)
            label.append(f"  {one_line(choice.snippet)}", self.palette["muted"])
        return left_and_right(self._highlight_query(label), note, width)

    def _highlight_query(self, line: Text) -> Text:
        if words := (self._last_query or "").split():
            line.highlight_words(words, self.palette["warning"], case_sensitive=False)
        return line

    def _describe(self, width: int) -> list[Text]:
        choice = self._rows.current
        return (
            [self._highlight_query(Text(printable(choice.detail[:1500]), self.palette["muted"]))]
            if choice
            else []
        )

    def on_mount(self) -> None:
        self._fit()
        self._search()

    def on_text_area_changed(self, event: Editor.Changed) -> None:
        event.stop()
        self._search()

    def _search(self) -> None:
        words = self._field.value
        if words == self._last_query:
            return
        self._last_query = words
        if callable(self._choices):
            if not self._rows.items:
                self._rows.show([], empty="Searching…")
            self._results_ready.clear()
            self.run_worker(self._run_search(self._choices, words), exclusive=True)
            return
        wanted = words.casefold().split()
        found = [
            c
            for c in self._choices
            if all(w in f"{c.label} {c.note} {c.aside}".casefold() for w in wanted)
        ]
        self._show(sorted(found, key=lambda c: words.casefold() not in ("", c.value)))

    async def _run_search(self, search: SearchFunction, words: str) -> None:
        try:
            found = await search(words)
        except Exception as error:
            found = [Choice(None, "The search failed.", detail=explain(error))]
        self._show(found)

    def _show(self, choices: Sequence[Choice]) -> None:
        starts = self._start is not None and not self._last_query
        indices = (i for i, c in enumerate(choices) if starts and c.value == self._start)
        self._rows.show(choices, next(indices, 0), self._empty)
        self._peak_rows = max(self._peak_rows, len(choices))
        self._fit()
        self._results_ready.set()

    def on_rows_moved(self) -> None:
        if self._rows.current:
            self._preview(self._rows.current.value)
        self._detail.redraw()

    async def on_rows_chosen(self) -> None:
        await self.action_pick("enter")

    async def action_move(self, action: str) -> None:
        await self._rows.run_action(action)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "pick" or parameters[0] in ("enter", *self._keys)

    async def action_pick(self, key: str) -> None:
        """If the key arrives before the search results, wait a few seconds for them."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._results_ready.wait(), _SEARCH_SECONDS)
        if (
            self._results_ready.is_set()
            and self._rows.current
            and self._rows.current.value is not None
        ):
            self.action_answer((key, self._rows.current.value))
