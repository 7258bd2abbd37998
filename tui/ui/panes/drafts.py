"""The pairing pane: every draft with its verdict, and where the pair is placed."""

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from tui import text
from tui.bench import results
from tui.hub.starters import suggest_draft
from tui.library.pairing import Verdict
from tui.runner.events import Draft, draft_key, draft_label
from tui.settings import LOOKUP, OFF
from tui.ui.panes.pane import Pane
from tui.ui.widgets.lines import spread
from tui.ui.widgets.note import Note
from tui.ui.widgets.rows import Rows

_REASONS = {
    OFF: "Plain decoding, one token a pass.",
    LOOKUP: "Guesses that earlier text repeats. It needs no second model.",
}


def _draft(item: Verdict | str) -> Draft:
    return item if isinstance(item, str) else item.model


class DraftsPane(Pane):
    def __init__(self) -> None:
        super().__init__(id="drafts")
        self.rows = Rows(self._row, lambda: "Choose a model first.")
        self._reason = Note(self._explain, "reason")
        self._followed = ""

    def compose(self) -> ComposeResult:
        yield from (self.rows, self._reason)

    def sync(self) -> None:
        workspace = self.deck.workspace
        items: list[Verdict | str] = [OFF, LOOKUP, *workspace.verdicts] if workspace.target else []
        if items != self.rows.items:
            self._followed = ""
            self.rows.show(items)
        if (wanted := draft_key(workspace.runner.pairing.wanted)) != self._followed:
            self._followed = wanted
            places = (i for i, item in enumerate(items) if draft_key(_draft(item)) == wanted)
            self.rows.cursor = next(places, 0)
        self.set_titles(f"Drafts for {workspace.target.label}" if workspace.target else "Drafts")
        self.rows.sync()
        self._reason.sync()

    def _row(self, item: Verdict | str, width: int) -> Text:
        workspace, palette, draft = self.deck.workspace, self.deck.palette, _draft(item)
        pairing, key = workspace.runner.pairing, draft_key(draft)
        name = Text(text.one_line(draft_label(draft)))
        if isinstance(item, Verdict) and not item.compatible:
            left = Text.assemble(("  ✗ ", palette["error"]), name, style=palette["muted"])
            return spread(left, Text(item.brief, palette["muted"]), width)
        speedup = 1.0 if draft == OFF else results.overall(workspace.measured.get(key, {}))
        right = Text(item.brief if isinstance(item, Verdict) else "", palette["muted"])
        if speedup:
            role = "success" if speedup > 1.02 else "warning" if speedup < 0.98 else "muted"
            right = Text(f"{speedup:.2f}×", palette[role])
        mark = "○" if any(loaded.model.key == key for loaded in pairing.drafts) else " "
        if pairing.target and key == draft_key(pairing.draft):
            mark, name.style = "●", palette["strong"]
        elif workspace.is_wanted(draft) and not pairing.why_plain and pairing.target:
            mark, right = "◌", Text("loading", palette["warning"])
        if not isinstance(draft, str):
            name.append(f" {draft.quantization}", palette["muted"])
        place = workspace.choices.index(draft)
        digit = (f"{place} " if place < 10 else "  ", palette["muted"])
        return spread(Text.assemble(digit, (f"{mark} ", palette["accent"]), name), right, width)

    def _explain(self, width: int) -> list[Text]:
        workspace, palette, item = self.deck.workspace, self.deck.palette, self.rows.current
        lines = []
        if item is not None and workspace.target:
            lines.append(
                Text(text.one_line(item.reason if isinstance(item, Verdict) else _REASONS[item]))
            )
            if measured := workspace.measured.get(draft_key(_draft(item))):
                figures = (
                    f"{name}\N{NO-BREAK SPACE}{gain:.2f}×" for name, gain in measured.items()
                )
                lines.append(Text(text.one_line("  ".join(figures)), palette["success"]))
            if len(workspace.choices) == 2 and (source := suggest_draft(workspace.target)):
                name = source.sources[0].split("/")[1].split(":")[0].removesuffix("-GGUF")
                offer = f"{self.deck.keys.hint('suggest')} fetches {name}, {source.gigabytes} GB."
                lines.append(Text(f"No draft here fits. {offer}", palette["accent"]))
        if (why := workspace.runner.pairing.why_plain) and not workspace.preparing:
            lines.append(Text(f"Speculation is off: {why}.", palette["warning"]))
        return lines + [Text(text.one_line(line), palette["muted"]) for line in self._placement()]

    def _placement(self) -> list[str]:
        """The plan for the model that is about to be loaded, or else the real placement."""
        workspace, library = self.deck.workspace, self.deck.main.library
        pairing = workspace.runner.pairing
        model = library.rows.current if library.rows.has_focus else None
        if model is None and pairing.target is None:
            model = workspace.target
        if model and model.usable and not (pairing.target and pairing.target.model == model):
            plan = self.deck.loading.plan(model)
            lines = [f"Plan for {model.label}: {plan.target}"] if plan else []
            return lines + ([f"Its draft: {plan.draft}"] if plan and plan.draft else [])
        lines = [f"Target: {pairing.target.where}"] if pairing.target else []
        return lines + [f"Draft: {d.where}" for d in pairing.drafts if d.model == pairing.draft]

    def on_key(self, event: events.Key) -> None:
        if event.key in "0123456789":
            event.stop()
            self.deck.perform("draft", event.key)

    def on_rows_moved(self) -> None:
        self._reason.sync()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.deck.start(self.deck.drafting.choose(_draft(event.item)))
