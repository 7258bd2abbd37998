"""One message as lines."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from tui import parts
from tui.engine.drafters.protocol import DRAFT, LOOKUP
from tui.store.message import Message
from tui.text import one_line, printable
from tui.ui.themes import Palette
from tui.ui.widgets.editor import label_of
from tui.ui.widgets.lines import strip, wrap
from tui.ui.widgets.markdown import BLANK, Markdown

PLAIN, SOURCES, MISSES = range(3)
_USER_LINES, _USER_CHARACTERS = 40, 6000


@dataclass(frozen=True)
class Look:
    width: int
    palette: Palette
    view: int = PLAIN
    unfolded: bool = False


class Version(NamedTuple):
    number: int
    of: int


def source_style(source: str, palette: Palette) -> Style:
    """Each source has a weight as well as a colour, so that the view reads without colour."""
    marks = {DRAFT: Style(underline=True), LOOKUP: Style(bold=True)}
    return palette[source] + marks[source] if source in marks else Style()


@functools.lru_cache(maxsize=2048)
def _row(
    pieces: tuple[tuple[str, Style], ...], width: int, margin: tuple[str, Style]
) -> list[Strip]:
    lines = wrap(Text.assemble(*pieces), width - len(margin[0]))
    return [strip(Text.assemble(margin, line)) for line in lines]


def _flow(pieces: list[tuple[str, Style]], width: int, margin: tuple[str, Style]) -> list[Strip]:
    rows: list[list[tuple[str, Style]]] = [[]]
    for text, style in pieces:
        first, *others = printable(text).split("\n")
        rows[-1].append((first, style))
        rows += ([(other, style)] for other in others)
    while len(rows) > 1 and not any(text for text, _ in rows[-1]):
        rows.pop()
    return [line for row in rows for line in _row(tuple(row), width, margin)]


class Drawing:
    """A message's lines, kept until it changes."""

    def __init__(self, look: Look) -> None:
        self.look = look
        self._markdown = Markdown(look.width, look.palette)
        self._state: object = None
        self._lines: list[Strip] = []

    def lines(self, message: Message, version: Version, growing: bool) -> list[Strip]:
        if (state := (message, version, growing)) != self._state:
            self._state = state
            body = (
                self._asked(message) if message.role == "user" else self._answered(message, growing)
            )
            self._lines = [self._head(message, version), *body, BLANK]
        return self._lines

    def _head(self, message: Message, version: Version) -> Strip:
        palette = self.look.palette
        if message.role == "user":
            head = Text("▌ you", palette["strong"])
        else:
            name = one_line(message.details.model or "assistant")
            head = Text(name, palette["draft"] + Style(bold=True))
        if version.of > 1:
            mark = Text(f"  ‹ {version.number}/{version.of} ›", palette["warning"])
            head.truncate(max(self.look.width - len(mark), 1), overflow="ellipsis")
            head = Text.assemble(head, mark)
        return strip(head)

    def _asked(self, message: Message) -> list[Strip]:
        palette, unfolded = self.look.palette, self.look.unfolded
        pieces, labels = [], 0
        for part in message.parts:
            if isinstance(part, parts.Text) or unfolded:
                pieces += self._clipped(parts.content([part]))
            else:
                labels += 1
                pieces.append((label_of(part, labels), palette["draft"]))
        return _flow(pieces, self.look.width, ("▌ ", palette["accent"]))

    def _clipped(self, content: str) -> list[tuple[str, Style]]:
        shown = "\n".join(content[:_USER_CHARACTERS].split("\n")[:_USER_LINES])
        if len(shown) == len(content):
            return [(shown, Style())]
        more = f"\n… {len(content) - len(shown):,} more characters\n"
        return [(shown, Style()), (more, self.look.palette["muted"])]

    def _answered(self, message: Message, growing: bool) -> list[Strip]:
        details, lines = message.details, []
        if self.look.view != PLAIN and details.spans:
            lines += self._by_source(message)
        else:
            thought = parts.reasoning(message.parts)
            if thought and (thought.text.strip() or not thought.closed):
                lines += self._reasoning(thought.text.strip(), growing and not thought.closed)
            lines += self._markdown.render(printable(parts.answer(message.parts)), growing)
        if details.stats and not growing:
            summary = (" · ".join(details.stats.summary()), self.look.palette["muted"])
            lines += _flow([summary], self.look.width, ("", Style()))
        return lines

    def _reasoning(self, thought: str, thinking: bool) -> list[Strip]:
        muted, unfolded = self.look.palette["muted"], self.look.unfolded
        title = f"{'▾' if unfolded else '▸'} {'thinking…' if thinking else 'reasoning'}"
        lines = [strip(Text(f"{title} ({len(thought.split())} words)", muted))]
        if unfolded or thinking:
            shown = thought if unfolded else "\n".join(thought.split("\n")[-3:])
            body = _flow([(shown, muted + Style(italic=True))], self.look.width, ("│ ", muted))
            lines += body if unfolded else body[-3:]
        return lines

    def _by_source(self, message: Message) -> list[Strip]:
        palette, content, at = self.look.palette, message.content, 0
        pieces: list[tuple[str, Style]] = []
        for length, source, rejected in message.details.spans:
            if rejected and self.look.view == MISSES:
                missed = rejected.replace("\n", "↵")
                pieces.append((f"⟦{missed}⟧", palette["error"] + Style(strike=True)))
            pieces.append((content[at : at + length], source_style(source, palette)))
            at += length
        return _flow(pieces, self.look.width, ("", Style()))
