"""One message, as a sequence of pieces that are laid out only when they scroll into view."""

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
from tui.message.parts import Attachment, Image, Part, Paste, ToolCall, ToolResult, UnknownPart
from tui.store.message import Message
from tui.ui import stats_style, terminal
from tui.ui.markdown.document import Document
from tui.ui.markdown.layout import Layout
from tui.ui.panes.picture import picture
from tui.ui.panes.tool_call import shown_arguments
from tui.ui.themes import Palette
from tui.ui.widgets.editor import label_of, one_line_summary
from tui.ui.widgets.lines import BLANK, strip, wrap

PLAIN, SOURCES, REJECTED = range(3)
# The names of items. A block's name is its number.
WHOLE_MESSAGE, REASONING, RESULT = "", "reasoning", "result"
_BRIEF_ERROR = 400  # characters
_REASONING_PREVIEW_ROWS = 3
_MARGIN = 2


@dataclass(frozen=True)
class ViewOptions:
    width: int
    palette: Palette
    view: int = PLAIN
    unfolded: bool = False  # whether reasoning and files start unfolded


class Version(NamedTuple):
    number: int
    of: int


class MessageState(NamedTuple):
    version: Version
    streaming: bool
    toggled: frozenset[str]  # items that the user has folded or unfolded


class Item(NamedTuple):
    """What can be selected: a message, its reasoning, or a block of code or pasted text."""

    name: str
    pieces: range
    text: Callable[[], str]
    language: str = ""
    file: str = ""  # the file that the block was attached from


class _Section(NamedTuple):
    indices: range
    rows: Callable[[int], list[Strip]]
    text: Callable[[int], str] = lambda index: ""


def source_style(source: str, palette: Palette) -> Style:
    """Each source has a text style as well as a colour, for terminals without colour."""
    source = LOOKUP if source == SCHEMA else source  # both are free drafters
    marks = {DRAFT: Style(underline=True), LOOKUP: Style(bold=True)}
    return palette[source] + marks[source] if source in marks else Style()


@functools.lru_cache(maxsize=128)
def _wrap_runs(
    runs: tuple[tuple[str, Style], ...], width: int, margin: tuple[str, Style]
) -> list[Strip]:
    line = Text.assemble(*((printable(text), style) for text, style in runs))
    return [strip(Text.assemble(margin, row)) for row in wrap(line, width - len(margin[0]))]


def _static_section(*lines: Text) -> _Section:
    rows = [strip(line) if line else BLANK for line in lines]
    return _Section(range(1), lambda index: rows)


def _typed_text(message: Message) -> str:
    """The user's words, with the names of the files that stand among them."""
    numbers = itertools.count(1)
    named = [
        (part, "" if isinstance(part, parts.Text) else f"`{_name(part, next(numbers))}`")
        for part in message.parts
    ]
    if not any(part.text.strip() for part, name in named if not name):
        return ""
    kept = [
        index
        for index, (part, _) in enumerate(named)
        if not isinstance(part, Paste | Image) and part.text.strip()
    ]
    inner = named[kept[0] : kept[-1] + 1]
    return "".join(name or part.text for part, name in inner).strip("\n").removeprefix(" ")


def _name(part: Part, number: int) -> str:
    if isinstance(part, UnknownPart):
        return f"{one_line(part.kind)} #{number}"
    return one_line(part.name) if isinstance(part, Attachment | Image) else f"text #{number}"


class MessageView:
    """Renders one message. Its parsed text is reused at any width, and as the message grows."""

    def __init__(self, message: Message, state: MessageState, options: ViewOptions) -> None:
        self._documents: dict[str, Document] = {}
        self._layouts: dict[str, Layout] = {}
        self._listed: list[Item] = []
        self._message, self._state, self._options = message, state, options
        self._build_sections()

    def update(self, message: Message, state: MessageState, options: ViewOptions) -> None:
        if message is self._message and (state, options) == (self._state, self._options):
            return
        if options != self._options:
            self._layouts = {}
        self._message, self._state, self._options = message, state, options
        self._build_sections()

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
            whole = Item(WHOLE_MESSAGE, range(len(self) - 1), lambda: parts.answer(message.parts))
            self._listed = [whole, *(item for found in self._items for item in found())]
        return self._listed

    def _is_open(self, name: str, by_default: bool = True) -> bool:
        return by_default != (name in self._state.toggled)

    def _add(self, section: _Section) -> None:
        if section.indices:
            self._ends.append((self._ends or [0])[-1] + len(section.indices))
            self._sections.append(section)

    def _build_sections(self) -> None:
        self._sections: list[_Section] = []
        self._ends: list[int] = []
        self._items: list[Callable[[], Iterator[Item]]] = []
        self._listed = []
        message, stats = self._message, self._message.details.stats
        self._add(_static_section(self._header()))
        if not self._is_open(WHOLE_MESSAGE):
            pass
        elif message.role == "user":
            self._add_user_message()
        elif message.role == "tool":
            self._add_results()
            for number, image in enumerate(parts.images(message.parts), 1):
                self._add_image(image, str(number), None)
        elif self._options.view != PLAIN and message.details.spans:
            self._add_sources()
        else:
            self._add_reasoning()
            answer, calls = parts.answer(message.parts), parts.calls(message.parts)
            self._add_markdown(answer.rstrip() if calls else answer, margin=False)
            for number, call in enumerate(calls, 1):
                self._add_call(call, f"call {number}")
        if message.role != "user" and self._is_open(WHOLE_MESSAGE):
            self._add_unknown_parts()
        if stats and not self._state.streaming and self._is_open(WHOLE_MESSAGE):
            lines = stats_style.summary(stats, self._options.palette, self._options.width)
            self._add(_static_section(*lines))
        self._add(_static_section(Text()))

    def _header(self) -> Text:
        message, version, palette = self._message, self._state.version, self._options.palette
        if message.role == "user":
            head = Text("▌ you", palette["strong"])
        elif results := [part for part in message.parts if isinstance(part, ToolResult)]:
            sign, role = ("✗", "error") if results[0].failed else ("✓", "success")
            head = Text(f"{sign} {one_line(results[0].name)}", palette[role] + Style(bold=True))
        else:
            name = one_line(message.details.model or "assistant")
            head = Text(name, palette["draft"] + Style(bold=True))
        if version.of > 1:
            mark = Text(f"  ‹ {version.number}/{version.of} ›", palette["warning"])
            head.truncate(max(self._options.width - len(mark), 1), overflow="ellipsis")
            head = Text.assemble(head, mark)
        if not self._is_open(WHOLE_MESSAGE):
            start = one_line_summary(message.parts, self._options.width)
            head = Text.assemble(head, (f"  ▸ {start}", palette["muted"]))
            head.truncate(self._options.width, overflow="ellipsis")
        return head

    def _document(self, name: str, source: str, literal: bool = True) -> Document:
        if name not in self._documents:
            self._documents[name] = Document("", literal, keeps_marks=self._message.role == "user")
        self._documents[name].update(source)
        return self._documents[name]

    def _add_markdown(self, source: str, margin: bool, first_number: int = 1) -> None:
        document, options = self._document(WHOLE_MESSAGE, source, literal=False), self._options
        if WHOLE_MESSAGE not in self._layouts:
            self._layouts[WHOLE_MESSAGE] = Layout(
                document, options.width - _MARGIN * margin, options.palette
            )
        layout, heads, offset = self._layouts[WHOLE_MESSAGE], document.code_block_starts, len(self)
        bar = strip(Text("▌ ", options.palette["accent"]))

        def rows(index: int) -> list[Strip]:
            title = ""
            if document[index].kind == "fence":
                number = bisect.bisect_left(heads, index) + first_number
                title = f"#{number} {document[index].text}"
                if not self._is_open(str(number)):
                    title = f"▸ {title} · {counted(len(document.span(index)) - 1, 'line')}"
            drawn = layout.rows(index, self._state.streaming, title)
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

        folded = (int(name) - first_number for name in self._state.toggled if name.isdigit())
        start = 0
        for head in (heads[place] for place in sorted(folded) if 0 <= place < len(heads)):
            self._add(_Section(range(start, head + 1), rows, lambda index: document[index].text))
            start = document.span(head).stop
        self._add(_Section(range(start, len(document)), rows, lambda index: document[index].text))
        self._items.append(items)

    def _literal(self, document: Document, style: Style, margin: tuple[str, Style]) -> _Section:
        def rows(index: int) -> list[Strip]:
            return _wrap_runs(((document[index].text, style),), self._options.width, margin)

        return _Section(range(len(document)), rows, lambda index: document[index].text)

    def _add_item(self, name: str, start: int, text: str, file: str = "") -> None:
        item = Item(name, range(start, len(self)), lambda: text, file=file)
        self._items.append(lambda: iter([item]))

    def _add_user_message(self) -> None:
        palette = self._options.palette
        attached = [part for part in self._message.parts if not isinstance(part, parts.Text)]
        self._add_markdown(_typed_text(self._message), margin=True, first_number=len(attached) + 1)
        image_tokens = iter(self._message.details.image_tokens)
        for number, part in enumerate(attached, 1):
            if isinstance(part, Image):
                self._add_image(part, str(number), next(image_tokens, None))
                continue
            start, is_open = len(self), self._is_open(str(number), self._options.unfolded)
            label = f"{'▾' if is_open else '▸'} {label_of(part, number)}"
            line = Text.assemble(("▌ ", palette["accent"]), (label, palette["draft"]))
            line.truncate(self._options.width, overflow="ellipsis")
            self._add(_static_section(line))
            if is_open:
                document = self._document(str(number), part.text)
                self._add(self._literal(document, palette["muted"], ("▌ ", palette["accent"])))
            file = part.name if isinstance(part, Attachment) else ""
            self._add_item(str(number), start, part.text, file)

    def _add_image(self, image: Image, name: str, tokens: int | None) -> None:
        palette, start, is_open = self._options.palette, len(self), self._is_open(name)
        facts = f" · {image.width}×{image.height}" + (f" · {tokens:,} tokens" if tokens else "")
        title = Text(f"{'▾' if is_open else '▸'} {one_line(image.name)}", palette["draft"])
        title.truncate(max(self._options.width - _MARGIN - len(facts), 4), overflow="ellipsis")
        caption = Text.assemble(title, (facts, palette["muted"]))
        for lines in ([caption], picture(image) if is_open and terminal.has_colour() else []):
            if lines:
                framed = [Text.assemble(("▌ ", palette["accent"]), line) for line in lines]
                for line in framed:
                    line.truncate(self._options.width)
                self._add(_static_section(*framed))
        self._add_item(name, start, image.name)

    def _add_reasoning(self) -> None:
        reasoning_part = parts.reasoning(self._message.parts)
        if reasoning_part is None or (reasoning_part.closed and not reasoning_part.text.strip()):
            return
        document, start = self._document(REASONING, reasoning_part.text.strip()), len(self)
        muted, is_open = (
            self._options.palette["muted"],
            self._is_open(REASONING, self._options.unfolded),
        )
        thinking = self._state.streaming and not reasoning_part.closed
        title = f"{'▾' if is_open else '▸'} {'thinking…' if thinking else 'reasoning'}"
        self._add(_static_section(Text(f"{title} ({counted(document.words, 'word')})", muted)))
        body = self._literal(document, muted + Style(italic=True), ("│ ", muted))
        if is_open:
            self._add(body)
        elif thinking and document:
            last = [
                row for index in body.indices[-_REASONING_PREVIEW_ROWS:] for row in body.rows(index)
            ]
            self._add(_Section(range(1), lambda index: last[-_REASONING_PREVIEW_ROWS:]))
        self._add_item(REASONING, start, reasoning_part.text.strip())

    def _add_call(self, call: ToolCall, name: str) -> None:
        palette, start, is_open = self._options.palette, len(self), self._is_open(name)
        is_cut = not (call.closed or self._state.streaming)
        title = Text.assemble(
            (f"{'▾' if is_open else '▸'} call ", palette["warning"]),
            (one_line(call.name), palette["strong"]),
            (" (cut off)" if is_cut else "", palette["muted"]),
        )
        self._add(_static_section(*wrap(title, self._options.width)))
        if is_open:
            document = self._document(name, shown_arguments(call))
            self._add(self._literal(document, Style(), ("│ ", palette["warning"])))
        self._add_item(name, start, call.arguments)

    def _add_results(self) -> None:
        """A result is folded to its first line, unless that is all of it or the call failed."""
        muted, width = self._options.palette["muted"], self._options.width
        for result in (part for part in self._message.parts if isinstance(part, ToolResult)):
            words, start = result.text.strip() or "(empty)", len(self)
            lines = words.count("\n") + 1
            is_brief = lines == 1 and len(words) < (_BRIEF_ERROR if result.failed else width - 2)
            is_open = self._is_open(RESULT, self._options.unfolded)
            if not is_brief:
                title = f"▾ {counted(lines, 'line')}"
                if not is_open:
                    title = (
                        f"▸ {counted(lines, 'line')} · {one_line(' '.join(words[:400].split()))}"
                    )
                line = Text(title, muted)
                line.truncate(width, overflow="ellipsis")
                self._add(_static_section(line))
            if is_brief or is_open:
                self._add(self._literal(self._document(RESULT, words), muted, ("│ ", muted)))
            self._add_item(RESULT, start, result.text)

    def _add_unknown_parts(self) -> None:
        for number, part in enumerate(parts.unknown(self._message.parts), 1):
            label = Text(label_of(part, number), self._options.palette["muted"])
            label.truncate(self._options.width, overflow="ellipsis")
            self._add(_static_section(label))

    def _add_sources(self) -> None:
        options, spans = self._options, self._message.details.spans
        document = self._document("sources", self._message.content)
        starts = [0, *itertools.accumulate(span.length for span in spans)]

        def rows(index: int) -> list[Strip]:
            line, runs = document[index], list[tuple[str, Style]]()
            end = document[index + 1].head if index + 1 < len(document) else starts[-1] + 1
            first = max(bisect.bisect_left(starts, line.head) - 1, 0)
            for place in range(first, min(bisect.bisect_left(starts, end), len(spans))):
                start, span = starts[place] - line.head, spans[place]
                if span.rejected and options.view == REJECTED and start >= 0:
                    rejected_text = span.rejected.replace("\n", "↵")
                    runs.append(
                        (f"⟦{rejected_text}⟧", options.palette["error"] + Style(strike=True))
                    )
                written = line.text[max(start, 0) : start + span.length]
                runs.append((written, source_style(span.source, options.palette)))
            return _wrap_runs(tuple(runs), options.width, ("", Style()))

        self._add(_Section(range(len(document)), rows, lambda index: document[index].text))
