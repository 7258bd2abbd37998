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
from tui.library.info import UNFINISHED, ModelInfo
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
_WIDE_ROW = 70
_EXTRA_WIDTH = 12  # the border, a row's mark and the file size
_EXTRA_HEIGHT = 6  # the border, and the details below the list
_RAM_STEP = 256 << 20  # placement plans are recomputed when free RAM changes by this much


def context_label(model: ModelInfo) -> str:
    return f"{model.context // 1024}k" if model.context >= 1024 else str(model.context)


class LibraryPane(Pane):
    BINDINGS = [*bindings("library"), Binding("x", "screen.command('hide', 'library')")]

    @dataclass
    class Chosen(message.Message):
        model: ModelInfo

    def __init__(self, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__("library", snapshot, keys)
        self.filter_text = ""
        self.rows = Rows(self._row)
        self._order = "name"
        self._details = Note(self._describe, "facts", fit=False)
        self._redraw_key: object = None
        self._auto_selected: ModelInfo | None = None  # where the pane last put the cursor
        self._follows_target = True  # true until the user moves the cursor
        self._plans: dict[str, Plan | None] = {}

    def compose(self) -> ComposeResult:
        yield from (self.rows, self._details)

    def show(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        memory = snapshot.machine.readings.memory
        memory_state = (
            snapshot.pairing.in_memory,
            snapshot.machine.devices,
            memory and memory.free // _RAM_STEP,
        )
        redraw_key = (
            snapshot.library,
            snapshot.target,
            snapshot.requested.settings.load,
            memory_state,
        )
        if redraw_key != self._redraw_key:
            self._redraw_key, self._plans = redraw_key, {}
            self._update_rows()

    def filter(self, words: str) -> None:
        self.filter_text = words
        self._update_rows()

    def next_order(self) -> None:
        orders = list(ORDERS)
        self._order = orders[(orders.index(self._order) + 1) % len(orders)]
        self._update_rows()

    def _update_rows(self) -> None:
        shown = sorted(filter(self._matches, self.snapshot.library.models), key=ORDERS[self._order])
        shown.sort(key=lambda model: not model.usable)
        self._follows_target = self._follows_target and self.rows.current == self._auto_selected
        wanted = self.snapshot.target if self._follows_target else self.rows.current
        indices = (i for i, model in enumerate(shown) if wanted and model.setting == wanted.setting)
        self.rows.show(
            shown, next(indices, 0 if self._follows_target else None), self._empty_text()
        )
        self._auto_selected = self.rows.current
        models = self.snapshot.library.models
        widest = max((len(model.label) + len(model.quantization) for model in models), default=0)
        self.preferred_size = Size(
            widest + _EXTRA_WIDTH, max(len(models), 2 if models else 4) + _EXTRA_HEIGHT
        )
        notes = {
            "scanning…": self.snapshot.library.scanning,
            f'"{self.filter_text}"': self.filter_text,
            f"by {self._order}": self._order != "name",
        }
        self.set_titles("Library", " · ".join(note for note, applies in notes.items() if applies))

    def _matches(self, model: ModelInfo) -> bool:
        facts = f"{model.name} {model.family} {model.quantization} {model.source} {model.kind}"
        return all(word in facts.casefold() for word in self.filter_text.casefold().split())

    def plan(self, model: ModelInfo) -> Plan | None:
        """The model's placement on devices if it were loaded without a draft."""
        if model.path not in self._plans:
            budget, load = self.snapshot.memory_budget, self.snapshot.requested.settings.load
            try:
                self._plans[model.path] = budget.plan(model, OFF, load) if budget else None
            except DeckError:
                self._plans[model.path] = None
        return self._plans[model.path]

    def _empty_text(self) -> str:
        hint = self.keys.hint
        if self.snapshot.library.scanning:
            return "Looking for models…"
        if self.filter_text:
            return "Nothing matches."
        commands = {
            "starters": "starter models",
            "pull": "pull from Hugging Face",
            "folder": "add a folder",
        }
        return "\n".join(
            ["No models yet.", *(f"{hint(name)}  {commands[name]}" for name in commands)]
        )

    def _row(self, model: ModelInfo, width: int) -> Text:
        palette, target = self.palette, self.snapshot.target
        name = text.one_line(model.label)
        if model.is_head:
            size = Text(f"{model.head_label} {text.size(model.size_bytes):>4}", palette["muted"])
            return left_and_right(Text(f"  {name}", palette["muted"]), size, width)
        if model.encoder:
            size = Text(f"projector {text.size(model.size_bytes):>4}", palette["muted"])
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
        if width >= _WIDE_ROW:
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
            role = "muted" if model.is_head or model.encoder else "error"
            offer = " Enter looks for its GGUF." if model.instead else ""
            if model.kind == UNFINISHED:
                role, offer = (
                    "warning",
                    f" Enter resumes it, {self.keys.hint('delete')} deletes it.",
                )
            return [
                Text(
                    text.one_line(reword_for_app(f"It {model.problem}.{offer}", self.keys)),
                    palette[role],
                )
            ]
        facts = (model.family, text.parameters(model.parameters), f"{context_label(model)} context")
        lines = [Text(text.one_line(" · ".join(facts)), palette["muted"])]
        kind = f"{model.kind}, MTP head" if model.has_head else model.kind
        kind += ", sees images" if model.projector else ""
        lines.append(Text(f"{model.source} · {kind}", palette["muted"]))
        if plan := self.plan(model):
            verdict = "fits" if plan.fits else "too large"
            style = palette["success" if plan.fits else "warning"]
            lines.append(Text(f"{verdict}: needs {text.size(plan.ram_needed)} of RAM", style))
        return [Text(" · ", palette["muted"]).join(lines)] if width >= _WIDE_ROW else lines

    def on_rows_moved(self) -> None:
        self._details.redraw()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.post_message(self.Chosen(event.item))
