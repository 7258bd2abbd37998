"""The pairing pane: every draft with its verdict, and where the pair is placed."""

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


_FRAME, _AROUND_A_NAME = 4, 5  # with its padding; a digit, a mark and spaces
_AROUND_THE_ROWS = 8  # the frame and the reason
_UNUSABLE_SHOWN = 2
_BUILT_IN = (
    _Entry(OFF, "Plain decoding, one token a pass."),
    _Entry(LOOKUP, "Guesses that earlier text repeats. It needs no second model."),
)


def _width(entry: _Entry) -> int:
    draft = entry.draft
    name = f"{draft.label} {draft.model.quantization}" if draft.model else draft.label
    return _FRAME + _AROUND_A_NAME + len(name) + max(len(entry.brief), len("loading"))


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
        self._reason = Note(self._explain, "reason")
        self._previewed: ModelInfo | None = None
        self._subject: object = None
        self._followed: object = None

    def compose(self) -> ComposeResult:
        yield from (self.rows, self._reason)

    def show(self, snapshot: Snapshot) -> None:
        self.now = now = snapshot
        pending = now.switching and now.asked.draft != now.pairing.draft
        state = (now.target, now.library, now.pairing, now.asked, now.preparing, pending)
        subject = (*state, now.failures)
        if subject == self._subject:
            return
        self._subject = subject
        judged = (
            _Entry(DraftModel(v.model), v.reason, v.brief, v.compatible)
            for v in now.library.verdicts
        )
        head = [_Entry(HEAD, OWN_HEAD)] if now.library.has_head else []
        entries = [*_BUILT_IN, *head, *judged] if now.target else []
        cursor = None
        if (followed := (entries, now.asked.draft.key)) != self._followed:
            self._followed = followed
            cursor = next((i for i, e in enumerate(entries) if e.draft.key == followed[1]), 0)
        self.rows.show(entries, cursor, "Choose a model first.")
        usable = [entry for entry in entries if entry.compatible]
        widest = max(map(_width, usable), default=0)
        rows = min(len(entries), len(usable) + _UNUSABLE_SHOWN)
        self.wanted = Size(widest, max(rows, 2) + _AROUND_THE_ROWS)
        self.set_titles(f"Drafts for {now.target.label}" if now.target else "Drafts")

    def preview(self, model: ModelInfo | None) -> None:
        """Show where this model would go, in place of where the loaded one is."""
        self._previewed = model
        self._reason.redraw()

    def _row(self, entry: _Entry, width: int) -> Text:
        now, palette, draft = self.now, self.palette, entry.draft
        name, right = Text(text.one_line(draft.label)), Text(entry.brief, palette["muted"])
        if not entry.compatible:
            left = Text.assemble(("  ✗ ", palette["error"]), name, style=palette["muted"])
            return left_and_right(left, right, width)
        speedup = 1.0 if draft == OFF else results.overall(now.library.speedups.get(draft.key, {}))
        if speedup:
            right = Text(f"{speedup:.2f}×", palette[speedup_role(speedup)])
        mark = "○" if now.pairing.holds(draft) else " "
        if now.pairing.target and draft.key == now.pairing.draft.key:
            mark, name.style = "●", palette["strong"]
        elif draft.key == now.asked.draft.key and (now.switching or now.preparing):
            mark, right = "◌", Text("loading", palette["warning"])
        elif draft.key in now.failures:
            right = Text("failed", palette["error"])
        elif draft.key == now.asked.draft.key and now.pairing.target:
            right = Text("not in use", palette["warning"])
        if draft.model:
            name.append(f" {draft.model.quantization}", palette["muted"])
        if right.plain == entry.brief and _width(entry) - _FRAME > width:
            right.plain = entry.brief.partition(" ")[0]
        place = self.rows.items.index(entry)
        digit = (f"{place} " if place < 10 else "  ", palette["muted"])
        return left_and_right(
            Text.assemble(digit, (f"{mark} ", palette["accent"]), name), right, width
        )

    def _explain(self, width: int) -> list[Text]:
        now, palette, entry = self.now, self.palette, self.rows.current
        lines = []
        if entry and now.target:
            reason = now.failures.get(entry.draft.key, entry.reason)
            lines.append(Text(text.one_line(reword_for_app(reason, self.keys))))
            if measured := now.library.speedups.get(entry.draft.key):
                figures = (
                    Text.assemble(
                        text.one_line(name),
                        (f"\N{NO-BREAK SPACE}{gain:.2f}×", palette[speedup_role(gain)]),
                    )
                    for name, gain in measured.items()
                )
                lines.append(Text("  ").join(figures))
            if len(now.library.choices) == len(_BUILT_IN) and (source := suggest_draft(now.target)):
                name = source.sources[0].split("/")[1].split(":")[0].removesuffix("-GGUF")
                offer = f"{self.keys.hint('suggest')} fetches {name}, {source.gigabytes} GB."
                lines.append(Text(f"No draft here fits. {offer}", palette["accent"]))
        if (why := now.pairing.why_plain) and not now.preparing:
            lines.append(Text(f"Speculation is off: {why}.", palette["warning"]))
        return lines + [Text(text.one_line(line), palette["muted"]) for line in self._placement()]

    def _placement(self) -> list[str]:
        """The plan for the model that is about to be loaded, or else the real placement."""
        pairing = self.now.pairing
        model = self._previewed or self.now.target
        if model and model.usable and not (pairing.target and pairing.target.model == model):
            return self._plan(model)
        lines = [f"Target: {pairing.target.where}"] if pairing.target else []
        return lines + [f"Draft: {d.where}" for d in pairing.drafts if d.key == pairing.draft.key]

    def _plan(self, model: ModelInfo) -> list[str]:
        now, lines = self.now, []
        draft = now.library.last_drafts.get(model.path, LOOKUP)
        with contextlib.suppress(DeckError):
            if room := now.memory_budget:
                plan = room.plan(model, draft, now.asked.settings.load)
                lines.append(f"Plan for {model.label}: {plan.target}")
                if plan.draft:
                    lines.append(f"Its draft: {plan.draft}")
        return lines

    def on_rows_moved(self) -> None:
        self._reason.redraw()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.post_message(self.Chosen(event.item.draft))
