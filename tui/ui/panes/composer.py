"""The input box: history, completion and the chat's own keys."""

from typing import TYPE_CHECKING, cast

from rich.text import Text

from tui.text import one_line
from tui.ui.panes.completion import complete
from tui.ui.widgets.editor import Editor
from tui.ui.widgets.lines import Lines, spread

if TYPE_CHECKING:
    from tui.ui.app import DeckApp

_SUGGESTIONS_SHOWN = 6


class Suggestions(Lines):
    fit_height = True
    options: list[tuple[str, str]] = []
    cursor = 0

    def draw(self, width: int, height: int) -> list[Text]:
        first, palette, lines = max(self.cursor - _SUGGESTIONS_SHOWN + 1, 0), self.palette, []
        for index, (option, note) in list(enumerate(self.options))[first:][:_SUGGESTIONS_SHOWN]:
            line = Text.assemble(
                (f"{one_line(option):14}", palette["accent"]), (note, palette["muted"])
            )
            line = spread(line, Text(), width)
            lines.append(Text(line.plain, palette["cursor"]) if index == self.cursor else line)
        return lines


class Composer(Editor):
    def __init__(self, suggestions: Suggestions) -> None:
        super().__init__(placeholder="Message, or / for commands")
        self.sent: list[str] = []
        self._suggestions = suggestions
        self._back = 0  # how far into `sent` the box shows
        self._unsent = ""

    @property
    def deck(self) -> "DeckApp":
        return cast("DeckApp", self.app)

    def take(self) -> None:
        """Empty the box into the history."""
        if self.sent[-1:] != [self.value]:
            self.sent = [*self.sent[-199:], self.value]
        self.value, self._back = "", 0

    def give_back(self, text: str) -> None:
        self.value = f"{text}\n{self.value}" if self.text else text

    def _suggest(self) -> list[tuple[str, str]]:
        box = self._suggestions
        options = [] if self._back else complete(self.text, self.deck.arguments)
        if options != box.options:
            box.options, box.cursor, box.display = options, 0, bool(options)
            box.sync()
        return options

    def on_text_area_changed(self) -> None:
        self._suggest()

    def intercept(self, key: str) -> bool:
        command, box = self.deck.keys.command(key, "input"), self._suggestions
        if (command or key in ("tab", "up", "down")) and (options := self._suggest()):
            if key in ("up", "down"):
                box.cursor = (box.cursor + (1 if key == "down" else -1)) % len(options)
                box.sync()
                return True
            option, note = options[box.cursor]
            if key == "tab":
                self.value = option + " " * bool(note or option.startswith("/set "))
                return True
            if command == "send" and box.cursor:
                self.value = option
        if command:
            self.deck.perform(command)
            return True
        return key == "enter" or self._recall(key)

    def _recall(self, key: str) -> bool:
        """Up on the first line and Down on the last go through what was sent."""
        navigator, at = self.navigator, self.cursor_location
        if key == "up" and navigator.is_first_wrapped_line(at) and self._back < len(self.sent):
            self._unsent = self._unsent if self._back else self.value
            self._back += 1
        elif key == "down" and navigator.is_last_wrapped_line(at) and self._back:
            self._back -= 1
        else:
            return False
        self.value = self.sent[-self._back] if self._back else self._unsent
        return True
