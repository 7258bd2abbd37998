"""One message as lines."""

import functools
from dataclasses import dataclass

from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from tui.engine.drafters.protocol import DRAFT, LOOKUP
from tui.prompt import reasoning
from tui.runner import wording
from tui.runner.conversation import stats_of
from tui.store.chat import Message
from tui.text import one_line, printable
from tui.ui.themes import Palette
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


def source_style(source: str, palette: Palette) -> Style:
    """Each source has a weight as well as a colour, so that the view reads without colour."""
    marks = {DRAFT: Style(underline=True), LOOKUP: Style(bold=True)}
    return palette[source] + marks[source] if source in marks else Style()


@functools.lru_cache(maxsize=2048)
def _row(
    parts: tuple[tuple[str, Style], ...], width: int, margin: tuple[str, Style]
) -> list[Strip]:
    lines = wrap(Text.assemble(*parts), width - len(margin[0]))
    return [strip(Text.assemble(margin, line)) for line in lines]


def _flow(parts: list[tuple[str, Style]], width: int, margin: tuple[str, Style]) -> list[Strip]:
    rows: list[list[tuple[str, Style]]] = [[]]
    for text, style in parts:
        first, *others = printable(text).split("\n")
        rows[-1].append((first, style))
        rows += ([(other, style)] for other in others)
    return [line for row in rows for line in _row(tuple(row), width, margin)]


class Drawing:
    """A message's lines, kept until it changes."""

    def __init__(self, message: Message, look: Look) -> None:
        self.look = look
        self._message = message
        self._markdown = Markdown(look.width, look.palette)
        self._state: object = None
        self._lines: list[Strip] = []

    def lines(self, growing: bool) -> list[Strip]:
        message = self._message
        state = (len(message.content), growing, growing or message.details.get("stats"))
        if state != self._state:
            self._state = state
            self._lines = self._asked() if message.role == "user" else self._answered(growing)
        return self._lines

    def _asked(self) -> list[Strip]:
        palette, content = self.look.palette, self._message.content.strip("\n")
        shown = "\n".join(content[:_USER_CHARACTERS].split("\n")[:_USER_LINES])
        parts = [(shown, Style())]
        if len(shown) < len(content):
            parts.append((f"\n… {len(content) - len(shown):,} more characters", palette["muted"]))
        head = strip(Text("▌ you", palette["strong"]))
        return [head, *_flow(parts, self.look.width, ("▌ ", palette["accent"])), BLANK]

    def _answered(self, growing: bool) -> list[Strip]:
        message, palette = self._message, self.look.palette
        name = one_line(str(message.details.get("model", "assistant")))
        lines = [strip(Text(name, palette["draft"] + Style(bold=True)))]
        if self.look.view != PLAIN and message.details.get("spans"):
            lines += self._by_source()
        else:
            thought, answer, closed = reasoning.split(printable(message.content))
            if thought or not closed:
                lines += self._reasoning(thought or "", growing and not closed)
            lines += self._markdown.render(answer, growing)
        if not growing and (stats := stats_of(message)):
            summary = " · ".join(wording.summary(stats))
            lines += _flow([(summary, palette["muted"])], self.look.width, ("", Style()))
        return [*lines, BLANK]

    def _reasoning(self, thought: str, thinking: bool) -> list[Strip]:
        muted, unfolded = self.look.palette["muted"], self.look.unfolded
        title = f"{'▾' if unfolded else '▸'} {'thinking…' if thinking else 'reasoning'}"
        lines = [strip(Text(f"{title} ({len(thought.split())} words)", muted))]
        if unfolded or thinking:
            shown = thought if unfolded else "\n".join(thought.split("\n")[-3:])
            body = _flow([(shown, muted + Style(italic=True))], self.look.width, ("│ ", muted))
            lines += body if unfolded else body[-3:]
        return lines

    def _by_source(self) -> list[Strip]:
        palette, content, at = self.look.palette, self._message.content, 0
        parts: list[tuple[str, Style]] = []
        for length, source, rejected in list(self._message.details["spans"]):
            if rejected and self.look.view == MISSES:
                missed = rejected.replace("\n", "↵")
                parts.append((f"⟦{missed}⟧", palette["error"] + Style(strike=True)))
            parts.append((content[at : at + length], source_style(source, palette)))
            at += length
        return _flow(parts, self.look.width, ("", Style()))
