"""The library pane."""

from collections.abc import Callable
from typing import Any

from rich.text import Text
from textual.app import ComposeResult

from tui import text
from tui.errors import DeckError
from tui.library.info import ModelInfo
from tui.library.placement import Plan
from tui.settings import OFF
from tui.ui.panes.pane import Pane
from tui.ui.widgets.lines import spread
from tui.ui.widgets.note import Note
from tui.ui.widgets.rows import Rows

ORDERS: dict[str, Callable[[ModelInfo], Any]] = {
    "name": lambda model: model.name.lower(),
    "size": lambda model: -model.size_bytes,
    "family": lambda model: (model.family, -model.parameters),
    "date": lambda model: -model.modified,
}
_ROOMY = 70


def context_label(model: ModelInfo) -> str:
    return f"{model.context // 1024}k" if model.context >= 1024 else str(model.context)


class LibraryPane(Pane):
    def __init__(self) -> None:
        super().__init__(id="library")
        self.words = ""
        self.order = "name"
        self.rows = Rows(self._row, self._empty)
        self._facts = Note(self._describe, "facts", fit=False)
        self._listed: object = None
        self._followed: str | None = None
        self._planned: object = None
        self._plans: dict[str, Plan | None] = {}

    def compose(self) -> ComposeResult:
        yield from (self.rows, self._facts)

    def sync(self) -> None:
        workspace = self.deck.workspace
        models, memory = workspace.models, workspace.readings.memory
        if (listed := (id(models), len(models), self.words, self.order)) != self._listed:
            self._listed = listed
            shown = sorted(filter(self._matches, models), key=ORDERS[self.order])
            self.rows.show(sorted(shown, key=lambda m: not m.usable), lambda m: m.path)
            self._followed = None
        path = workspace.target.path if workspace.target else ""
        if not self.rows.moved and path != self._followed:  # until the user takes over
            self._followed = path
            self.rows.cursor = next((i for i, m in enumerate(self.rows.items) if m.path == path), 0)
        runner = workspace.runner
        free = memory and memory.free >> 28
        planned = (workspace.settings.load, runner.pairing, runner.hardware.devices, free)
        if planned != self._planned:
            self._planned, self._plans = planned, {}
        notes = ["scanning…"] * workspace.scanning + [f'"{self.words}"'] * bool(self.words)
        notes += [f"by {self.order}"] * (self.order != "name")
        self.set_titles("Library", " · ".join(notes))
        self.rows.sync()
        self._facts.sync()

    def _matches(self, model: ModelInfo) -> bool:
        facts = f"{model.name} {model.family} {model.quantization} {model.source} {model.kind}"
        return all(word in facts.casefold() for word in self.words.casefold().split())

    def plan(self, model: ModelInfo) -> Plan | None:
        """Where the model would go if it were loaded alone."""
        if model.path not in self._plans:
            workspace = self.deck.workspace
            try:
                self._plans[model.path] = workspace.runner.plan(model, OFF, workspace.settings.load)
            except DeckError:
                self._plans[model.path] = None
        return self._plans[model.path]

    def _empty(self) -> str:
        hint = self.deck.keys.hint
        if self.deck.workspace.scanning:
            return "Looking for models…"
        if self.words:
            return "Nothing matches."
        return f"No models yet.\n{hint('starters')}  starter pairs\n{hint('pull')}  search the hub"

    def _row(self, model: ModelInfo, width: int) -> Text:
        palette, target = self.deck.palette, self.deck.workspace.target
        name = text.one_line(model.label)
        if not model.usable:
            kind = "unknown" if model.kind in ("chat", "base") else model.kind
            left = Text.assemble(("✗ ", palette["error"]), (name, palette["muted"]))
            return spread(left, Text(kind, palette["muted"]), width)
        plan, mark = self.plan(model), Text("  ")
        if target and target.path == model.path:
            mark = Text("● ", palette["accent"])
        elif plan and not plan.fits:
            mark = Text("! ", palette["warning"])
        facts = f"{model.quantization} {text.size(model.size_bytes):>4}"
        if width >= _ROOMY:
            more = f"{text.parameters(model.parameters):>5} {context_label(model):>4}"
            facts = f"{model.family[:9]:9} {more} {model.source:11} {facts:>12}"
        return spread(
            Text.assemble(mark, name), Text(text.one_line(facts), palette["muted"]), width
        )

    def _describe(self, width: int) -> list[Text]:
        model, palette = self.rows.current, self.deck.palette
        if model is None:
            return []
        if not model.usable:
            return [Text(text.one_line(f"It {model.problem}."), palette["error"])]
        facts = (model.family, text.parameters(model.parameters), f"{context_label(model)} context")
        lines = [Text(text.one_line(" · ".join(facts)), palette["muted"])]
        lines.append(Text(f"{model.source} · {model.kind}", palette["muted"]))
        if plan := self.plan(model):
            verdict = "fits" if plan.fits else "too large"
            style = palette["success" if plan.fits else "warning"]
            lines.append(Text(f"{verdict}: needs {text.size(plan.ram_needed)} of RAM", style))
        return [Text(" · ", palette["muted"]).join(lines)] if width >= _ROOMY else lines

    def on_rows_moved(self) -> None:
        self.deck.sync()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.deck.start(self.deck.loading.choose(event.item))
