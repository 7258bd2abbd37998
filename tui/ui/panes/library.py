"""The library pane."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rich.text import Text
from textual import message
from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Size

from tui.base import text
from tui.base.errors import DeckError
from tui.engine.draft import OFF
from tui.library.info import ModelInfo
from tui.library.placement import Plan
from tui.session.snapshot import Snapshot
from tui.ui.cli_hints import reword_for_app
from tui.ui.keys import Keymap, bindings
from tui.ui.panes.pane import Pane
from tui.ui.widgets.lines import left_and_right
from tui.ui.widgets.note import Note
from tui.ui.widgets.rows import Rows

ORDERS: dict[str, Callable[[ModelInfo], Any]] = {
    "name": lambda model: model.name.lower(),
    "size": lambda model: -model.size_bytes,
    "family": lambda model: (model.family, -model.parameters),
    "date": lambda model: -model.modified,
}
_ROOMY = 70
_AROUND_A_ROW, _AROUND_THE_ROWS = 12, 6  # the frame, a mark and a size; the frame and the facts
_RAM_STEP = 256 << 20  # of free memory, by which the verdicts on fit are renewed


def context_label(model: ModelInfo) -> str:
    return f"{model.context // 1024}k" if model.context >= 1024 else str(model.context)


class LibraryPane(Pane):
    BINDINGS = [*bindings("library"), Binding("x", "screen.command('hide', 'library')")]

    @dataclass
    class Chosen(message.Message):
        model: ModelInfo

    def __init__(self, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__("library", snapshot, keys)
        self.words = ""
        self.rows = Rows(self._row)
        self._order = "name"
        self._facts = Note(self._describe, "facts", fit=False)
        self._subject: object = None
        self._placed: ModelInfo | None = None  # where we last put the cursor
        self._following = True  # the target, until the user moves the cursor
        self._plans: dict[str, Plan | None] = {}

    def compose(self) -> ComposeResult:
        yield from (self.rows, self._facts)

    def show(self, snapshot: Snapshot) -> None:
        self.now = now = snapshot
        memory = now.machine.readings.memory
        room = (now.pairing.in_memory, now.machine.devices, memory and memory.free // _RAM_STEP)
        subject = (now.library, now.target, now.asked.settings.load, room)
        if subject != self._subject:
            self._subject, self._plans = subject, {}
            self._list()

    def filter(self, words: str) -> None:
        self.words = words
        self._list()

    def next_order(self) -> None:
        orders = list(ORDERS)
        self._order = orders[(orders.index(self._order) + 1) % len(orders)]
        self._list()

    def _list(self) -> None:
        shown = sorted(filter(self._matches, self.now.library.models), key=ORDERS[self._order])
        shown.sort(key=lambda model: not model.usable)
        self._following = self._following and self.rows.current == self._placed
        wanted = self.now.target if self._following else self.rows.current
        places = (i for i, model in enumerate(shown) if wanted and model.setting == wanted.setting)
        self.rows.show(shown, next(places, 0 if self._following else None), self._empty())
        self._placed = self.rows.current
        models = self.now.library.models
        widest = max((len(model.label) + len(model.quantization) for model in models), default=0)
        self.wanted = Size(
            widest + _AROUND_A_ROW, max(len(models), 2 if models else 4) + _AROUND_THE_ROWS
        )
        notes = {
            "scanning…": self.now.library.scanning,
            f'"{self.words}"': self.words,
            f"by {self._order}": self._order != "name",
        }
        self.set_titles("Library", " · ".join(note for note, holds in notes.items() if holds))

    def _matches(self, model: ModelInfo) -> bool:
        facts = f"{model.name} {model.family} {model.quantization} {model.source} {model.kind}"
        return all(word in facts.casefold() for word in self.words.casefold().split())

    def plan(self, model: ModelInfo) -> Plan | None:
        """Where the model would go if it were loaded alone."""
        if model.path not in self._plans:
            room, load = self.now.memory_budget, self.now.asked.settings.load
            try:
                self._plans[model.path] = room.plan(model, OFF, load) if room else None
            except DeckError:
                self._plans[model.path] = None
        return self._plans[model.path]

    def _empty(self) -> str:
        hint = self.keys.hint
        if self.now.library.scanning:
            return "Looking for models…"
        if self.words:
            return "Nothing matches."
        ways = {"starters": "starter models", "pull": "search the hub", "folder": "add a folder"}
        return "\n".join(["No models yet.", *(f"{hint(way)}  {ways[way]}" for way in ways)])

    def _row(self, model: ModelInfo, width: int) -> Text:
        palette, target = self.palette, self.now.target
        name = text.one_line(model.label)
        if model.is_head:
            size = Text(f"head {text.size(model.size_bytes):>4}", palette["muted"])
            return left_and_right(Text(f"  {name}", palette["muted"]), size, width)
        if not model.usable:
            kind = "can't load" if model.is_refused else model.kind
            left = Text.assemble(("✗ ", palette["error"]), (name, palette["muted"]))
            return left_and_right(left, Text(kind, palette["muted"]), width)
        plan, mark = self.plan(model), Text("  ")
        if target and target.setting == model.setting:
            mark = Text("● ", palette["accent"])
        elif plan and not plan.fits:
            mark = Text("! ", palette["warning"])
        facts = f"{model.quantization} {text.size(model.size_bytes):>4}"
        if width >= _ROOMY:
            more = f"{text.parameters(model.parameters):>5} {context_label(model):>4}"
            facts = f"{model.family[:9]:9} {more} {model.source:11} {facts:>12}"
        return left_and_right(
            Text.assemble(mark, name), Text(text.one_line(facts), palette["muted"]), width
        )

    def _describe(self, width: int) -> list[Text]:
        model, palette = self.rows.current, self.palette
        if model is None:
            return []
        if not model.usable:
            role = "muted" if model.is_head else "error"
            offer = " Enter looks for its GGUF." if model.instead else ""
            return [
                Text(
                    text.one_line(reword_for_app(f"It {model.problem}.{offer}", self.keys)),
                    palette[role],
                )
            ]
        facts = (model.family, text.parameters(model.parameters), f"{context_label(model)} context")
        lines = [Text(text.one_line(" · ".join(facts)), palette["muted"])]
        kind = f"{model.kind}, with a head" if model.has_head else model.kind
        lines.append(Text(f"{model.source} · {kind}", palette["muted"]))
        if plan := self.plan(model):
            verdict = "fits" if plan.fits else "too large"
            style = palette["success" if plan.fits else "warning"]
            lines.append(Text(f"{verdict}: needs {text.size(plan.ram_needed)} of RAM", style))
        return [Text(" · ", palette["muted"]).join(lines)] if width >= _ROOMY else lines

    def on_rows_moved(self) -> None:
        self._facts.redraw()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.post_message(self.Chosen(event.item))
