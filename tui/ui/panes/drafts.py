"""The drafts pane: each draft with its verdict, and the devices that the models are placed on."""

import contextlib
from dataclasses import dataclass

from rich.text import Text
from textual import message
from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Size

from tui.base import text
from tui.base.errors import DeckError
from tui.bench import results
from tui.engine.draft import HEAD, LOOKUP, OFF, Draft, DraftModel
from tui.hub.starters import suggest_draft
from tui.library.info import ModelInfo
from tui.library.pairing import OWN_HEAD
from tui.session.snapshot import Snapshot
from tui.ui.cli_hints import reword_for_app
from tui.ui.keys import Keymap, bindings
from tui.ui.panes.pane import Pane
from tui.ui.stats_style import speedup_role
from tui.ui.widgets.lines import left_and_right
from tui.ui.widgets.note import Note
from tui.ui.widgets.rows import Rows


@dataclass(frozen=True)
class _Entry:
    draft: Draft
    reason: str
    brief: str = ""
    compatible: bool = True
    other_tokenizer: bool = False


_FRAME_WIDTH = 4  # the border and its padding
_NAME_MARGIN = 5  # a row's digit, mark and spaces
_EXTRA_HEIGHT = 10  # the border, the heading, and the explanation below the list
_UNUSABLE_SHOWN = 2
_OTHER_TOKENIZER = "≈"  # before a draft's name
_BUILT_IN = (
    _Entry(OFF, "No draft: plain decoding, one token at a time."),
    _Entry(LOOKUP, "Guesses by copying earlier text. It needs no second model."),
)


def _width(entry: _Entry) -> int:
    draft = entry.draft
    name = f"{draft.label} {draft.model.quantization}" if draft.model else draft.label
    name += _OTHER_TOKENIZER * entry.other_tokenizer
    return _FRAME_WIDTH + _NAME_MARGIN + len(name) + max(len(entry.brief), len("loading"))


class DraftsPane(Pane):
    BINDINGS = [
        *bindings("drafts"),
        Binding("x", "screen.command('hide', 'drafts')"),
        *(Binding(digit, f"screen.command('draft', '{digit}')") for digit in "0123456789"),
    ]

    @dataclass
    class Chosen(message.Message):
        draft: Draft

    def __init__(self, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__("drafts", snapshot, keys)
        self.rows = Rows(self._row)
        self._heading = Note(self._what_was_measured, "heading", fit=False)
        self._reason = Note(self._explain, "reason")
        self._previewed: ModelInfo | None = None
        self._redraw_key: object = None
        self._cursor_key: object = None

    def compose(self) -> ComposeResult:
        yield from (self._heading, self.rows, self._reason)

    def show(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        pending = snapshot.switching and snapshot.requested.draft != snapshot.pairing.draft
        state = (snapshot.target, snapshot.library, snapshot.pairing, snapshot.requested)
        redraw_key = (*state, snapshot.preparing, pending, snapshot.failures)
        if redraw_key == self._redraw_key:
            return
        self._redraw_key = redraw_key
        draft_models = (
            _Entry(DraftModel(v.model), v.reason, v.brief, v.compatible, v.other_tokenizer)
            for v in snapshot.library.verdicts
        )
        head = [_Entry(HEAD, OWN_HEAD)] if snapshot.library.has_head else []
        entries = [*_BUILT_IN, *head, *draft_models] if snapshot.target else []
        cursor = None
        if (cursor_key := (entries, snapshot.requested.draft.key)) != self._cursor_key:
            self._cursor_key = cursor_key
            cursor = next((i for i, e in enumerate(entries) if e.draft.key == cursor_key[1]), 0)
        self.rows.show(entries, cursor, "Choose a model first.")
        usable = [entry for entry in entries if entry.compatible]
        widest = max(map(_width, usable), default=0)
        rows = min(len(entries), len(usable) + _UNUSABLE_SHOWN)
        self.preferred_size = Size(widest, max(rows, 2) + _EXTRA_HEIGHT)
        self._heading.redraw()
        larger = snapshot.library.larger
        self.set_titles(
            f"Drafts for {snapshot.target.label}" if snapshot.target else "Drafts",
            f"{text.counted(larger, 'larger model')} hidden" if larger else "",
        )

    def _workloads(self) -> set[str]:
        """Those on which any listed draft has been raced."""
        speedups = self.snapshot.library.speedups
        return {name for entry in self.rows.items for name in speedups.get(entry.draft.key, ())}

    def _what_was_measured(self, width: int) -> list[Text]:
        match [*self._workloads()]:
            case []:
                words = f"{self.keys.hint('race')} races them" if self.rows.items else ""
            case [workload]:
                words = f"speed-up, raced on {text.one_line(workload)}"
            case _:
                words = "mean speed-up in races"
        line = Text(words, self.palette["muted"])
        line.truncate(width, overflow="ellipsis")
        line.align("right", width)
        return [line]

    def preview(self, model: ModelInfo | None) -> None:
        """Show the planned placement of this model instead of the loaded model's placement."""
        self._previewed = model
        self._reason.redraw()

    def _row(self, entry: _Entry, width: int) -> Text:
        snapshot, palette, draft = self.snapshot, self.palette, entry.draft
        name, right = Text(text.one_line(draft.label)), Text(entry.brief, palette["muted"])
        if not entry.compatible:
            left = Text.assemble(("  ✗ ", palette["error"]), name, style=palette["muted"])
            return left_and_right(left, right, width)
        measured = snapshot.library.speedups.get(draft.key, {})
        speedup = 1.0 if draft == OFF and self._workloads() else results.overall(measured)
        if speedup:
            right = Text(f"{speedup:.2f}×", palette[speedup_role(speedup)])
        mark = "○" if snapshot.pairing.holds(draft) else " "
        if snapshot.pairing.target and draft.key == snapshot.pairing.draft.key:
            mark, name.style = "●", palette["strong"]
        elif draft.key == snapshot.requested.draft.key and (
            snapshot.switching or snapshot.preparing
        ):
            mark, right = "◌", Text("loading", palette["warning"])
        elif draft.key in snapshot.failures:
            right = Text("failed", palette["error"])
        elif draft.key == snapshot.requested.draft.key and snapshot.pairing.target:
            right = Text("not in use", palette["warning"])
        if draft.model:
            name.append(f" {draft.model.quantization}", palette["muted"])
        if entry.other_tokenizer:
            name = Text.assemble((_OTHER_TOKENIZER, palette["warning"]), name)
        if right.plain == entry.brief and _width(entry) - _FRAME_WIDTH > width:
            right.plain = entry.brief.partition(" ")[0]
        index = self.rows.items.index(entry)
        digit = (f"{index} " if index < 10 else "  ", palette["muted"])
        return left_and_right(
            Text.assemble(digit, (f"{mark} ", palette["accent"]), name), right, width
        )

    def _explain(self, width: int) -> list[Text]:
        snapshot, palette, entry = self.snapshot, self.palette, self.rows.current
        lines = []
        if entry and snapshot.target:
            mark = f"{_OTHER_TOKENIZER} " * entry.other_tokenizer
            reason = snapshot.failures.get(entry.draft.key, mark + entry.reason)
            lines.append(Text(text.one_line(reword_for_app(reason, self.keys))))
            if measured := snapshot.library.speedups.get(entry.draft.key):
                lines.append(Text(text.one_line(results.described(measured))))
            if snapshot.library.lacks_draft and (source := suggest_draft(snapshot.target)):
                name = source.sources[0].split("/")[1].split(":")[0].removesuffix("-GGUF")
                key = self.keys.hint("suggest")
                offer = f"{key} downloads and races {name}, {text.size(source.size)}."
                if not any(model.name.startswith(name) for model in snapshot.library.models):
                    lines.append(Text(f"No good draft is on disk. {offer}", palette["accent"]))
        if (why := snapshot.pairing.why_plain) and not snapshot.preparing:
            lines.append(Text(f"Speculation is off: {why}.", palette["warning"]))
        return lines + [Text(text.one_line(line), palette["muted"]) for line in self._placement()]

    def _placement(self) -> list[str]:
        """The plan for the model that is about to be loaded, or else the real placement."""
        pairing = self.snapshot.pairing
        model = self._previewed or self.snapshot.target
        if model and model.usable and not (pairing.target and pairing.target.model == model):
            return self._plan(model)
        lines = [f"Target: {pairing.target.where}"] if pairing.target else []
        return lines + [f"Draft: {d.where}" for d in pairing.drafts if d.key == pairing.draft.key]

    def _plan(self, model: ModelInfo) -> list[str]:
        snapshot, lines = self.snapshot, []
        draft = snapshot.library.last_drafts.get(model.path, LOOKUP)
        with contextlib.suppress(DeckError):
            if budget := snapshot.memory_budget:
                plan = budget.plan(model, draft, snapshot.requested.settings.load)
                lines.append(f"Plan for {model.label}: {plan.target}")
                if plan.draft:
                    lines.append(f"Plan for its draft: {plan.draft}")
        return lines

    def on_rows_moved(self) -> None:
        self._reason.redraw()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.post_message(self.Chosen(event.item.draft))
