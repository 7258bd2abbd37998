"""A text box that takes any text safely."""

import re

from textual import events
from textual.binding import Binding
from textual.widgets import TextArea

from tui import text
from tui.errors import DeckError
from tui.ui import terminal

_LONGEST_PASTED, _LONGEST_EDITED = 4000, 100_000
_ACTIONS = {
    key: binding.action
    for binding in TextArea.BINDINGS
    if isinstance(binding, Binding)
    for key in binding.key.split(",")
}


class Editor(TextArea):
    """Text that is long, or that a terminal would obey, stands in the box as a short label."""

    def __init__(self, value: str = "", placeholder: str = "", id: str | None = None) -> None:
        super().__init__(id=id, compact=True, highlight_cursor_line=False)
        self.cursor_blink = not terminal.over_ssh()
        self.placeholder = placeholder
        self._held: dict[str, str] = {}
        self.value = value

    @property
    def _labels(self) -> str:
        return "|".join(map(re.escape, self._held)) or "(?!)"

    @property
    def value(self) -> str:
        return re.sub(self._labels, lambda found: self._held[found[0]], self.text)

    @value.setter
    def value(self, value: str) -> None:
        self._held = {}
        self.load_text(self._shown(value, _LONGEST_EDITED))
        self.move_cursor(self.document.end)

    def add(self, content: str, name: str | None = None) -> None:
        """Insert at the cursor. With a name, it always stands as a label."""
        shown = self._shown(content, _LONGEST_PASTED, name)
        self.replace(shown, *self.selection, maintain_selection_offset=False)

    def require_whole_labels(self) -> None:
        """What a label stands for would be lost without a word if the label were sent as text."""
        rest = re.sub(self._labels, "", self.text)
        for label in self._held:
            if label not in self.text and (
                label[: label.rindex(":")] in rest or label[label.rindex("#") :] in rest
            ):
                raise DeckError(f"{label} was changed. Undo that with Ctrl+Z, or delete it all.")

    def _delete_label(self, key: str) -> bool:
        row, column = self.cursor_location
        doomed = column - (key == "backspace")
        for found in re.finditer(self._labels, self.document[row]):
            if found.start() <= doomed < found.end() and self.selection.is_empty:
                self.delete((row, found.start()), (row, found.end()))
                return True
        return False

    def _watch_show_vertical_scrollbar(self) -> None:
        """The bar takes no room, and wrapping again in the middle of an undo crashes Textual."""

    def _shown(self, content: str, longest: int, name: str | None = None) -> str:
        plain = len(content) <= longest and text.printable(content) == content
        if plain and not name and len(content.splitlines()) <= content.count("\n") + 1:
            return content
        lines = content.rstrip("\n").count("\n") + 1
        what = text.one_line(name or "text")
        label = f"[{what} #{len(self._held) + 1}: {lines} line{'s' * (lines != 1)}]"
        self._held[label] = content
        return label

    def intercept(self, key: str) -> bool:
        """True if the key has been dealt with."""
        return False

    async def _on_key(self, event: events.Key) -> None:
        # Textual runs a binding after the key has bubbled up, by when later letters of the same
        # packet are already in. Over a slow link that would reorder typing and Backspace.
        deleted = event.key in ("backspace", "delete") and self._delete_label(event.key)
        if not deleted and not self.intercept(event.key):
            if event.key not in _ACTIONS:
                return
            await self.run_action(_ACTIONS[event.key])
        event.stop()
        event.prevent_default()

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self.add(event.text.replace("\r\n", "\n").replace("\r", "\n"))
