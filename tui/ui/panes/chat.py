"""The chat pane: the transcript, a status line and the input box."""

import time

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult

from tui.engine.drafters.protocol import DRAFT, LOOKUP, TARGET
from tui.session.snapshot import Snapshot
from tui.stats import exactness
from tui.text import one_line
from tui.ui.keys import Keymap
from tui.ui.panes.completion import Completer
from tui.ui.panes.composer import Composer
from tui.ui.panes.message import MISSES, PLAIN, source_style
from tui.ui.panes.pane import Pane
from tui.ui.panes.transcript import Transcript
from tui.ui.widgets.lines import bar, spread
from tui.ui.widgets.note import Note

_LONG_PROMPT = 128
_FIGURES_SECONDS = 0.5  # faster, they couldn't be read, and would only fill the link


class ChatPane(Pane):
    def __init__(self, snapshot: Snapshot, keys: Keymap, completer: Completer) -> None:
        super().__init__("chat", snapshot, keys)
        self.transcript = Transcript(snapshot, keys)
        self.composer = Composer(lambda typed: completer.complete(typed, self.now))
        self._status = Note(self._status_line, "status", fit=False)
        self._figures_drawn = 0.0

    def compose(self) -> ComposeResult:
        yield from (self.transcript, self._status, self.composer.suggestions, self.composer)

    def show(self, snapshot: Snapshot) -> None:
        last, self.now = self.now, snapshot
        names = ("Chat", snapshot.asked.profile, snapshot.chat.title)
        self.set_titles(" · ".join(filter(None, names)), self._unsaved())
        self.transcript.show(snapshot)
        streaming = all(now.writing and now.writing.stats for now in (last, snapshot))
        due = time.monotonic() > self._figures_drawn + _FIGURES_SECONDS
        if due or not streaming or last.box.edits != snapshot.box.edits:
            self._figures_drawn = time.monotonic()
            self._status.redraw()

    def on_transcript_moved(self) -> None:
        self._status.redraw()

    def _unsaved(self) -> str:
        names = ", ".join(key.rpartition(".")[2] for key in self.now.asked.unsaved)
        return f"unsaved: {names} · {self.keys.hint('save')} saves" if names else ""

    def _status_line(self, width: int) -> list[Text]:
        palette, view, right = self.palette, self.transcript.view, Text()
        if self.transcript.top is not None:
            right = Text(f"↓ {self.keys.hint('bottom')}", palette["warning"])
        elif view != PLAIN:
            legend = [Text(name, source_style(name, palette)) for name in (DRAFT, LOOKUP, TARGET)]
            if view == MISSES:
                legend.append(Text("⟦miss⟧", palette["error"] + Style(strike=True)))
            right = Text(" ").join(legend)
        return [spread(self._state(), right, width)]

    def _state(self) -> Text:
        now, palette = self.now, self.palette
        if now.box.edits:
            words = f"Editing: this becomes a new version. {self.keys.hint('stop')} cancels."
            return Text(words, palette["warning"])
        if now.writing:
            reading, stats = now.writing.reading, now.writing.stats
            if reading and reading.total > _LONG_PROMPT:
                share = [(reading.done / reading.total, "━", palette["accent"])]
                count = f" {reading.done}/{reading.total} tokens"
                return Text.assemble("Reading ", bar(share, 12, palette["border"]), count)
            parts = stats.summary() if stats else ["Reading…"]
            if now.writing.resting:
                parts.insert(1, "draft resting")
            return Text(" · ".join(parts), palette["accent"])
        if now.problem:
            return Text(one_line(now.problem), palette["error"])
        pairing = now.pairing
        if pairing.target is None or now.preparing:
            return Text("Loading…" if now.preparing else "No model", palette["muted"])
        parts = [pairing.target.model.label, f"draft: {pairing.draft.label}"]
        parts.append(pairing.why_plain or exactness(pairing.exact))
        return Text(one_line(" · ".join(parts)), palette["muted"])
