"""One message, as a run of pieces that are laid out only when they come into view."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from tui.base.text import counted, one_line, printable
from tui.decoding.drafters.protocol import DRAFT, LOOKUP, SCHEMA
from tui.message import parts
from tui.message.parts import Attachment, Part, Paste, UnknownPart
from tui.store.message import Message
from tui.ui import stats_style as figures
from tui.ui.markdown.document import Document
from tui.ui.markdown.layout import Layout
from tui.ui.themes import Palette
from tui.ui.widgets.editor import in_brief, label_of
from tui.ui.widgets.lines import BLANK, strip, wrap

PLAIN, SOURCES, MISSES = range(3)
WHOLE, REASONING = "", "reasoning"  # the names of items. A block's name is its number.
_THOUGHT_ROWS = 3
_MARGIN = 2


@dataclass(frozen=True)
class Look:
    width: int
    palette: Palette
    view: int = PLAIN
    unfolded: bool = False  # reasoning and files are, unless they are flipped


class Version(NamedTuple):
    number: int
    of: int


class MessageState(NamedTuple):
    version: Version
    growing: bool
    flipped: frozenset[str]  # items that the user has folded or unfolded


class Item(NamedTuple):
    """What can be selected: a message, its reasoning, or a block of code or pasted text."""

    name: str
    pieces: range
    text: Callable[[], str]
    language: str = ""
    file: str = ""  # that it was attached from


class _Section(NamedTuple):
    indices: range
    rows: Callable[[int], list[Strip]]
    text: Callable[[int], str] = lambda index: ""


def source_style(source: str, palette: Palette) -> Style:
    """Each source has a weight as well as a colour, so that the view reads without colour."""
    source = LOOKUP if source == SCHEMA else source  # both are free, and neither is a model
    marks = {DRAFT: Style(underline=True), LOOKUP: Style(bold=True)}
    return palette[source] + marks[source] if source in marks else Style()


@functools.lru_cache(maxsize=128)
def _flow(
    runs: tuple[tuple[str, Style], ...], width: int, margin: tuple[str, Style]
) -> list[Strip]:
    line = Text.assemble(*((printable(text), style) for text, style in runs))
    return [strip(Text.assemble(margin, row)) for row in wrap(line, width - len(margin[0]))]


def _fixed(*lines: Text) -> _Section:
    rows = [strip(line) if line else BLANK for line in lines]
    return _Section(range(1), lambda index: rows)


def _typed(message: Message) -> str:
    """The user's words, with the names of the files that stand among them."""
    numbers = itertools.count(1)
    named = [
        (part, "" if isinstance(part, parts.Text) else f"`{_name(part, next(numbers))}`")
        for part in message.parts
    ]
    if not any(part.text.strip() for part, name in named if not name):
        return ""
    kept = [
        i for i, (part, _) in enumerate(named) if not isinstance(part, Paste) and part.text.strip()
    ]
    inner = named[kept[0] : kept[-1] + 1]
    return "".join(name or part.text for part, name in inner).strip("\n").removeprefix(" ")


def _name(part: Part, number: int) -> str:
    if isinstance(part, UnknownPart):
        return f"{one_line(part.kind)} #{number}"
    return one_line(part.name) if isinstance(part, Attachment) else f"text #{number}"


class Drawing:
    """What it has read of its message serves at any width, and while the message grows."""

    def __init__(self, message: Message, state: MessageState, look: Look) -> None:
        self._documents: dict[str, Document] = {}
        self._layouts: dict[str, Layout] = {}
        self._listed: list[Item] = []
        self._message, self._state, self._look = message, state, look
        self._arrange()

    def update(self, message: Message, state: MessageState, look: Look) -> None:
        if message is self._message and (state, look) == (self._state, self._look):
            return
        if look != self._look:
            self._layouts = {}
        self._message, self._state, self._look = message, state, look
        self._arrange()

    def __len__(self) -> int:
        return self._ends[-1]

    def _find(self, piece: int) -> tuple[_Section, int]:
        place = bisect.bisect_right(self._ends, piece)
        section = self._sections[place]
        return section, section.indices[piece - self._ends[place]]

    def rows(self, piece: int) -> list[Strip]:
        section, index = self._find(piece)
        return section.rows(index)

    def text(self, piece: int) -> str:
        section, index = self._find(piece)
        return section.text(index)

    def items(self) -> list[Item]:
        message = self._message
        if not self._listed:
            whole = Item(WHOLE, range(len(self) - 1), lambda: parts.answer(message.parts))
            self._listed = [whole, *(item for found in self._items for item in found())]
        return self._listed

    def _is_open(self, name: str, usually: bool = True) -> bool:
        return usually != (name in self._state.flipped)

    def _add(self, section: _Section) -> None:
        if section.indices:
            self._ends.append((self._ends or [0])[-1] + len(section.indices))
            self._sections.append(section)

    def _arrange(self) -> None:
        self._sections: list[_Section] = []
        self._ends: list[int] = []
        self._items: list[Callable[[], Iterator[Item]]] = []
        self._listed = []
        message, stats = self._message, self._message.details.stats
        self._add(_fixed(self._head()))
        if not self._is_open(WHOLE):
            pass
        elif message.role == "user":
            self._add_question()
        elif self._look.view != PLAIN and message.details.spans:
            self._add_sources()
        else:
            self._add_reasoning()
            self._add_markdown(parts.answer(message.parts), margin=False)
            self._add_unknown_parts()
        if stats and not self._state.growing and self._is_open(WHOLE):
            self._add(_fixed(*wrap(figures.summary(stats, self._look.palette), self._look.width)))
        self._add(_fixed(Text()))

    def _head(self) -> Text:
        message, version, palette = self._message, self._state.version, self._look.palette
        if message.role == "user":
            head = Text("▌ you", palette["strong"])
        else:
            name = one_line(message.details.model or "assistant")
            head = Text(name, palette["draft"] + Style(bold=True))
        if version.of > 1:
            mark = Text(f"  ‹ {version.number}/{version.of} ›", palette["warning"])
            head.truncate(max(self._look.width - len(mark), 1), overflow="ellipsis")
            head = Text.assemble(head, mark)
        if not self._is_open(WHOLE):
            start = in_brief(message.parts, self._look.width)
            head = Text.assemble(head, (f"  ▸ {start}", palette["muted"]))
            head.truncate(self._look.width, overflow="ellipsis")
        return head

    def _document(self, name: str, source: str, literal: bool = True) -> Document:
        if name not in self._documents:
            self._documents[name] = Document("", literal, keeps_marks=self._message.role == "user")
        self._documents[name].update(source)
        return self._documents[name]

    def _add_markdown(self, source: str, margin: bool, first_number: int = 1) -> None:
        document, look = self._document(WHOLE, source, literal=False), self._look
        if WHOLE not in self._layouts:
            self._layouts[WHOLE] = Layout(document, look.width - _MARGIN * margin, look.palette)
        layout, heads, offset = self._layouts[WHOLE], document.code_heads, len(self)
        bar = strip(Text("▌ ", look.palette["accent"]))

        def rows(index: int) -> list[Strip]:
            title = ""
            if document[index].kind == "fence":
                number = bisect.bisect_left(heads, index) + first_number
                title = f"#{number} {document[index].text}"
                if not self._is_open(str(number)):
                    title = f"▸ {title} · {counted(len(document.span(index)) - 1, 'line')}"
            drawn = layout.rows(index, self._state.growing, title)
            return [Strip.join([bar, row]) for row in drawn] if margin else drawn

        def items() -> Iterator[Item]:
            hidden = 0
            for number, head in enumerate(heads, first_number):
                size = len(document.span(head))
                shown, start = size if self._is_open(str(number)) else 1, offset + head - hidden
                hidden += size - shown
                code = functools.partial(lambda head: document.code(head).code, head)
                language = document[head].text.partition(" ")[0]
                yield Item(str(number), range(start, start + shown), code, language)

        folded = (int(name) - first_number for name in self._state.flipped if name.isdigit())
        start = 0
        for head in (heads[place] for place in sorted(folded) if 0 <= place < len(heads)):
            self._add(_Section(range(start, head + 1), rows, lambda index: document[index].text))
            start = document.span(head).stop
        self._add(_Section(range(start, len(document)), rows, lambda index: document[index].text))
        self._items.append(items)

    def _literal(self, document: Document, style: Style, margin: tuple[str, Style]) -> _Section:
        def rows(index: int) -> list[Strip]:
            return _flow(((document[index].text, style),), self._look.width, margin)

        return _Section(range(len(document)), rows, lambda index: document[index].text)

    def _add_item(self, name: str, start: int, text: str, file: str = "") -> None:
        item = Item(name, range(start, len(self)), lambda: text, file=file)
        self._items.append(lambda: iter([item]))

    def _add_question(self) -> None:
        palette = self._look.palette
        attached = [part for part in self._message.parts if not isinstance(part, parts.Text)]
        self._add_markdown(_typed(self._message), margin=True, first_number=len(attached) + 1)
        for number, part in enumerate(attached, 1):
            start, is_open = len(self), self._is_open(str(number), self._look.unfolded)
            label = f"{'▾' if is_open else '▸'} {label_of(part, number)}"
            line = Text.assemble(("▌ ", palette["accent"]), (label, palette["draft"]))
            line.truncate(self._look.width, overflow="ellipsis")
            self._add(_fixed(line))
            if is_open:
                document = self._document(str(number), part.text)
                self._add(self._literal(document, palette["muted"], ("▌ ", palette["accent"])))
            file = part.name if isinstance(part, Attachment) else ""
            self._add_item(str(number), start, part.text, file)

    def _add_reasoning(self) -> None:
        thought = parts.reasoning(self._message.parts)
        if thought is None or (thought.closed and not thought.text.strip()):
            return
        document, start = self._document(REASONING, thought.text.strip()), len(self)
        muted, is_open = self._look.palette["muted"], self._is_open(REASONING, self._look.unfolded)
        thinking = self._state.growing and not thought.closed
        title = f"{'▾' if is_open else '▸'} {'thinking…' if thinking else 'reasoning'}"
        self._add(_fixed(Text(f"{title} ({counted(document.words, 'word')})", muted)))
        body = self._literal(document, muted + Style(italic=True), ("│ ", muted))
        if is_open:
            self._add(body)
        elif thinking and document:
            last = [row for index in body.indices[-_THOUGHT_ROWS:] for row in body.rows(index)]
            self._add(_Section(range(1), lambda index: last[-_THOUGHT_ROWS:]))
        self._add_item(REASONING, start, thought.text.strip())

    def _add_unknown_parts(self) -> None:
        for number, part in enumerate(parts.unknown(self._message.parts), 1):
            label = Text(label_of(part, number), self._look.palette["muted"])
            label.truncate(self._look.width, overflow="ellipsis")
            self._add(_fixed(label))

    def _add_sources(self) -> None:
        look, spans = self._look, self._message.details.spans
        document = self._document("sources", self._message.content)
        starts = [0, *itertools.accumulate(span.length for span in spans)]

        def rows(index: int) -> list[Strip]:
            line, runs = document[index], list[tuple[str, Style]]()
            end = document[index + 1].head if index + 1 < len(document) else starts[-1] + 1
            first = max(bisect.bisect_left(starts, line.head) - 1, 0)
            for place in range(first, min(bisect.bisect_left(starts, end), len(spans))):
                start, span = starts[place] - line.head, spans[place]
                if span.rejected and look.view == MISSES and start >= 0:
                    missed = span.rejected.replace("\n", "↵")
                    runs.append((f"⟦{missed}⟧", look.palette["error"] + Style(strike=True)))
                written = line.text[max(start, 0) : start + span.length]
                runs.append((written, source_style(span.source, look.palette)))
            return _flow(tuple(runs), look.width, ("", Style()))

        self._add(_Section(range(len(document)), rows, lambda index: document[index].text))
