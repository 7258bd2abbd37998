"""A text box that takes any text safely."""

import itertools
import re

from textual import events
from textual.widgets import TextArea

from tui.base import text
from tui.base.errors import DeckError
from tui.message import parts
from tui.message.parts import (
    Attachment,
    Image,
    Mention,
    Part,
    Parts,
    Paste,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UnknownPart,
)
from tui.ui import terminal

_MAX_PASTED_LENGTH, _MAX_PASTED_LINES, _MAX_EDITED_LENGTH = 1500, 8, 100_000
PLAIN_AT = "\ufdd0"  # a noncharacter, which the input box keeps for an @ that wasn't typed


def _can_show_inline(content: str, max_length: int) -> bool:
    odd_line_ends = len(content.splitlines()) > content.count("\n") + 1
    is_plain = text.printable(content) == content and PLAIN_AT not in content
    return len(content) <= max_length and is_plain and not odd_line_ends


def label_of(part: Part, number: int) -> str:
    if isinstance(part, UnknownPart):
        return f"[{text.one_line(part.kind)[:40]} #{number}: needs a newer draftdeck]"
    if isinstance(part, Image):
        return f"[{text.one_line(part.name)} #{number}: image]"
    name = text.one_line(part.name) if isinstance(part, Attachment) else "text"
    lines = part.text.rstrip("\n").count("\n") + 1
    return f"[{name} #{number}: {text.counted(lines, 'line')}]"


def one_line_summary(message: Parts, length: int) -> str:
    """A message's start on one line, as the box would show it. Reasoning is left out."""
    numbers = itertools.count(1)
    shown = (
        part.text[:length]
        if isinstance(part, Text | Mention | ToolCall | ToolResult)
        else label_of(part, next(numbers))
        for part in message
        if not isinstance(part, Reasoning)
    )
    return text.one_line(" ".join("".join(shown).split())[:length])


class Editor(TextArea):
    """Shows a short label in place of a file, a long text or a text with control codes."""

    def __init__(self, value: str = "", placeholder: str = "", id: str | None = None) -> None:
        super().__init__(id=id, compact=True, highlight_cursor_line=False)
        self.cursor_blink = not terminal.over_ssh()
        self.placeholder = placeholder
        self._labelled: dict[str, Part] = {}
        self.value = value

    @property
    def labels(self) -> tuple[tuple[str, Parts], ...]:
        """Each label, and what it stands for."""
        return tuple((label, (part,)) for label, part in self._labelled.items())

    @property
    def _label_pattern(self) -> str:
        return "|".join(map(re.escape, self._labelled)) or "(?!)"

    @property
    def parts(self) -> Parts:
        return self._parts_of(self.text)

    @parts.setter
    def parts(self, new: Parts) -> None:
        self._labelled = {}
        self.load_text("".join(map(self._shown, new)))
        self.move_cursor(self.document.end)
        if self.is_attached:  # scroll once the box has been resized
            self.call_after_refresh(self.scroll_cursor_visible)

    @property
    def value(self) -> str:
        return parts.content(self.parts)

    @value.setter
    def value(self, value: str) -> None:
        self.parts = (Text(value),)

    def add(self, part: Part) -> None:
        """Insert at the cursor."""
        self.replace(self._shown(part), *self.selection, maintain_selection_offset=False)

    def rewrite(self, message: Parts) -> None:
        """Replace all the text, as one undo step. Parts that have a label keep it."""
        labels = {part: label for label, part in self._labelled.items()}
        new = "".join(labels.get(part) or self._shown(part) for part in message)
        self.history.checkpoint()
        self.replace(new, (0, 0), self.document.end, maintain_selection_offset=False)
        self.history.checkpoint()

    def _parts_of(self, shown: str) -> Parts:
        return parts.expand_labels(shown, self.labels)

    def _inline(self, part: Text | Mention) -> str:
        return part.text

    def _shown(self, part: Part) -> str:
        if isinstance(part, Text | Mention) and _can_show_inline(part.text, _MAX_EDITED_LENGTH):
            return self._inline(part)
        label = label_of(part, len(self._labelled) + 1)
        self._labelled[label] = part
        return label

    def require_whole_labels(self) -> None:
        """Reject a damaged label, which would be sent as text and silently lose its content."""
        rest = re.sub(self._label_pattern, "", self.text)
        for label in self._labelled:
            if label not in self.text and (
                label[: label.rindex(":")] in rest or label[label.rindex("#") :] in rest
            ):
                raise DeckError(f"{label} was changed. Undo that with Ctrl+Z, or delete it all.")

    def _delete_label(self, offset: int) -> bool:
        """Delete the label at this distance from the cursor, if there is one."""
        row, column = self.cursor_location
        for found in re.finditer(self._label_pattern, self.document[row]):
            if found.start() <= column + offset < found.end() and self.selection.is_empty:
                self.delete((row, found.start()), (row, found.end()))
                return True
        return False

    def action_delete_left(self) -> None:
        if not self._delete_label(-1):
            super().action_delete_left()

    def action_delete_right(self) -> None:
        if not self._delete_label(0):
            super().action_delete_right()

    def _watch_show_vertical_scrollbar(self) -> None:
        """Skip the re-wrap: the scrollbar has no width, and Textual crashes on it during undo."""

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        self.add_pasted(text.wellformed(event.text).replace("\r\n", "\n").replace("\r", "\n"))

    def action_paste(self) -> None:
        """The app's own clipboard, which may hold a reply."""
        self.add_pasted(self.app.clipboard)

    def add_pasted(self, pasted: str) -> None:
        short = pasted.rstrip("\n").count("\n") < _MAX_PASTED_LINES
        self.add(
            Text(pasted)
            if short and _can_show_inline(pasted, _MAX_PASTED_LENGTH)
            else Paste(pasted)
        )
