"""The chat pane: the transcript, a status line and the input box."""

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult

from tui.engine.drafters.protocol import DRAFT, LOOKUP, TARGET
from tui.runner import wording
from tui.runner.events import draft_label
from tui.text import one_line
from tui.ui.panes.composer import Composer, Suggestions
from tui.ui.panes.message import MISSES, PLAIN, source_style
from tui.ui.panes.pane import Pane
from tui.ui.panes.transcript import Transcript
from tui.ui.widgets.lines import bar, spread
from tui.ui.widgets.note import Note

_LONG_PROMPT = 128


class ChatPane(Pane):
    def __init__(self) -> None:
        super().__init__(id="chat")
        self.transcript = Transcript()
        self._status = Note(self._status_line, "status", fit=False)
        self._suggestions = Suggestions()
        self.composer = Composer(self._suggestions)

    def compose(self) -> ComposeResult:
        yield from (self.transcript, self._status, self._suggestions, self.composer)

    def sync(self) -> None:
        workspace = self.deck.workspace
        names = ("Chat", workspace.profile, workspace.conversation.chat.title)
        self.set_titles(" · ".join(filter(None, names)))
        self.transcript.sync()
        self._status.sync()
        self._suggestions.sync()

    def _status_line(self, width: int) -> list[Text]:
        palette, view, right = self.deck.palette, self.transcript.view, Text()
        if self.transcript.top is not None:
            right = Text(f"↓ {self.deck.keys.hint('bottom')}", palette["warning"])
        elif view != PLAIN:
            legend = [Text(name, source_style(name, palette)) for name in (DRAFT, LOOKUP, TARGET)]
            legend += [Text("⟦miss⟧", palette["error"] + Style(strike=True))] * (view == MISSES)
            right = Text(" ").join(legend)
        return [spread(self._state(), right, width)]

    def _state(self) -> Text:
        workspace, palette = self.deck.workspace, self.deck.palette
        conversation, pairing = workspace.conversation, workspace.runner.pairing
        reading, stats = conversation.reading, conversation.stats
        if workspace.editing is not None:
            stop = self.deck.keys.hint("stop")
            return Text(
                f"Editing: what follows it is replaced. {stop} cancels.", palette["warning"]
            )
        if reading and reading.total > _LONG_PROMPT:
            done = bar(
                [(reading.done / reading.total, "━", palette["accent"])], 12, palette["border"]
            )
            return Text.assemble("Reading ", done, f" {reading.done}/{reading.total} tokens")
        if conversation.busy:
            words = " · ".join(wording.summary(stats)) if stats else "Reading…"
            return Text(words, palette["accent"])
        if workspace.problem:
            return Text(one_line(workspace.problem), palette["error"])
        if pairing.target is None or workspace.preparing:
            return Text("Loading…" if workspace.preparing else "No model", palette["muted"])
        parts = [pairing.target.model.label, f"draft: {draft_label(pairing.draft)}"]
        parts.append(pairing.why_plain or wording.exactness(pairing.exact))
        return Text(one_line(" · ".join(parts)), palette["muted"])
