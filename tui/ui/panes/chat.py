"""The chat pane: the transcript, a status line and the input box."""

import bisect
import time
from collections.abc import Callable

from rich.style import Style
from rich.text import Text
from textual.app import ComposeResult

from tui.base.text import counted, one_line
from tui.decoding.drafters.protocol import DRAFT, LOOKUP
from tui.message.stats import exactness
from tui.session.chat import folders
from tui.session.snapshot import Snapshot
from tui.ui import stats_style
from tui.ui.cli_hints import reword_for_app
from tui.ui.keys import Keymap
from tui.ui.panes.completion import Completer
from tui.ui.panes.composer import CALL_ANSWERS, Composer
from tui.ui.panes.message import PLAIN, REJECTED, source_style
from tui.ui.panes.pane import Pane
from tui.ui.panes.transcript import Transcript
from tui.ui.widgets.lines import bar, left_and_right
from tui.ui.widgets.note import Note

_PREFILL_BAR_MIN_TOKENS = 128
_NEARLY_FULL = 0.85
_PREPARING = "Getting the model ready. A message waits for it."
_QUOTED = 14  # characters of a system prompt that has no name
_STATS_INTERVAL = 0.5  # seconds. Faster updates are unreadable and waste SSH bandwidth.


def _fitting(listing: Callable[[int], str], length: int) -> str:
    """The listing with the most names that fits, or with one."""
    return listing(max(bisect.bisect(range(1, 60), length, key=lambda n: len(listing(n))), 1))


class ChatPane(Pane):
    def __init__(self, snapshot: Snapshot, keys: Keymap, completer: Completer) -> None:
        super().__init__("chat", snapshot, keys)
        self.transcript = Transcript(snapshot, keys)
        self.composer = Composer(lambda typed: completer.complete(typed, self.snapshot))
        self._status = Note(self._status_line, "status", fit=False)
        self._status_drawn_at = 0.0
        self._files = Note(self._files_lines, "files")
        self._files.display = False

    def compose(self) -> ComposeResult:
        yield from (self.transcript, self._files)
        yield from (self._status, self.composer.suggestions, self.composer)

    def show(self, snapshot: Snapshot) -> None:
        last, self.snapshot = self.snapshot, snapshot
        names = ("Chat", snapshot.requested.profile, snapshot.chat.title)
        self.set_titles(" · ".join(filter(None, names)), self._unsaved_label())
        self.transcript.show(snapshot)
        is_edit_dropped = last.box.edits and not (snapshot.box.edits or snapshot.box.parts)
        if is_edit_dropped and self.composer.parts == last.box.parts:  # its message was deleted
            self.composer.parts = ()
        streaming = all(s.writing and s.writing.stats for s in (last, snapshot))
        due = time.monotonic() > self._status_drawn_at + _STATS_INTERVAL
        box_changed = (last.box.edits, last.box_size) != (snapshot.box.edits, snapshot.box_size)
        if box_changed:
            size = snapshot.box_size
            self._files.display = bool(
                size and (size.problem or size.from_folders or size.left_out)
            )
            self._files.redraw()
        if due or not streaming or box_changed:
            self._status_drawn_at = time.monotonic()
            self._status.redraw()

    def on_transcript_moved(self) -> None:
        self._status.redraw()

    def _unsaved_label(self) -> str:
        requested = self.snapshot.requested
        in_library = ("system",) if self.snapshot.system_name and not requested.profile else ()
        names = ", ".join(k.rpartition(".")[2] for k in requested.unsaved if k not in in_library)
        return f"unsaved: {names} · {self.keys.hint('save')} saves" if names else ""

    def _files_lines(self, width: int) -> list[Text]:
        """What the typed message would take and leave out, or why it can't be sent."""
        size, palette, lines = self.snapshot.box_size, self.palette, []
        if size and size.problem:
            lines.append(Text(one_line(size.problem), palette["warning"]))
        if size and size.from_folders:
            names = _fitting(lambda most: folders.some(size.from_folders, most), 2 * width - 30)
            lines.append(Text.assemble(("Takes ", palette["accent"]), (names, palette["muted"])))
        if size and size.left_out:
            names = _fitting(lambda most: folders.listed(size.left_out, most), 3 * width - 40)
            lines.append(
                Text.assemble(("Leaves out ", palette["warning"]), (names, palette["muted"]))
            )
        return lines

    def _status_line(self, width: int) -> list[Text]:
        palette, view, right = self.palette, self.transcript.view, Text()
        call = self.snapshot.writing and self.snapshot.writing.call
        if call and not call.running:
            question = Text(f"Allow {one_line(call.tool)}?", palette["warning"] + Style(bold=True))
            return [left_and_right(question, self._call_answers(), width)]
        if search := self.transcript.search:
            found = f"{one_line(search.query)[:20]}: {search.current + 1} of {len(search.hits)}"
            right = Text(found, palette["warning"])
        elif size := self._input_size_text():
            right = size
        elif self.transcript.top is not None:
            right = Text(f"↓ {self.keys.hint('bottom')}", palette["warning"])
        elif view != PLAIN:
            legend = [Text("guessed by", palette["muted"])]
            legend += (Text(name, source_style(name, palette)) for name in (DRAFT, LOOKUP))
            if view == REJECTED:
                legend.append(Text("⟦rejected⟧", palette["error"] + Style(strike=True)))
            right = Text(" ").join(legend)
        return [
            left_and_right(self._status_text(width - len(right) - 2 * bool(right)), right, width)
        ]

    def _call_answers(self) -> Text:
        """In a box that holds text a digit is typed, so then the commands' keys are shown."""
        answers = (
            Text.assemble(
                (self.keys.hint(command) if self.composer.text else digit, self.palette["strong"]),
                f" {words}",
            )
            for digit, (command, words) in CALL_ANSWERS.items()
        )
        return Text("  ").join(answers)

    def on_text_area_changed(self) -> None:
        if self.snapshot.writing and self.snapshot.writing.call:
            self._status.redraw()

    def _input_size_text(self) -> Text:
        """The size of the typed message in tokens, and how full it would make the context."""
        size, loaded = self.snapshot.box_size, self.snapshot.pairing.target
        if not (size and loaded) or size.problem:
            return Text()
        if size.unmatched and not self.composer.suggestions.items:
            return Text(f"no file @{one_line(size.unmatched[0])[-30:]}", self.palette["warning"])
        if size.images and not self.snapshot.pairing.can_see:
            return Text("this model can't see images", self.palette["warning"])
        used = 0 if self.snapshot.box.edits else self.snapshot.context_used
        attached = ((size.files, "file"), (size.images, "image"))
        files = "".join(f"{counted(count, noun)} · " for count, noun in attached if count)
        if size.tokens >= loaded.n_ctx:
            words, role = f"too long: {size.tokens:,} tokens of {loaded.n_ctx:,}", "error"
        else:
            total = used + size.tokens
            words = f"{counted(size.tokens, 'token')} · context {total:,}/{loaded.n_ctx:,}"
            role = "warning" if total >= _NEARLY_FULL * loaded.n_ctx else "muted"
        return Text(files + words, self.palette[role])

    def _status_text(self, width: int) -> Text:
        snapshot, palette = self.snapshot, self.palette
        if snapshot.box.edits:
            words = f"Editing: this becomes a new version. {self.keys.hint('stop')} cancels."
            return Text(words, palette["warning"])
        if snapshot.writing:
            if call := snapshot.writing.call:
                return Text(f"Running {one_line(call.tool)}…", palette["accent"])
            progress, stats = snapshot.writing.prefill, snapshot.writing.stats
            if progress and progress.total > _PREFILL_BAR_MIN_TOKENS:
                share = [(progress.done / progress.total, "━", palette["accent"])]
                count = f" {progress.done}/{progress.total} tokens"
                return Text.assemble("Prefill ", bar(share, 12, palette["border"]), count)
            if stats:
                return stats_style.summary(stats, palette, width, snapshot.writing.draft_paused)[0]
            return Text("Prefill: reading the chat…", palette["accent"])
        if snapshot.problem:
            return Text(one_line(reword_for_app(snapshot.problem, self.keys)), palette["error"])
        pairing = snapshot.pairing
        if pairing.target is None or snapshot.preparing:
            return Text(_PREPARING if snapshot.preparing else "No model", palette["muted"])
        parts = [pairing.target.model.label, draft := f"draft: {pairing.draft.label}"]
        if system := (snapshot.requested.settings.system or "").strip():
            start = " ".join(system[:100].split())
            quoted = f'"{start}"' if len(start) <= _QUOTED else f'"{start[: _QUOTED - 1]}…"'
            parts.append(f"system: {snapshot.system_name or quoted}")
        if (thinking := snapshot.requested.settings.prompt.thinking) is not None:
            parts.append(f"think: {'on' if thinking else 'off'}")
        if snapshot.tools:
            parts.append(counted(len(snapshot.tools), "tool"))
        parts.append(pairing.why_plain or exactness(pairing.exact))
        while len(parts) > 1 and len(" · ".join(parts)) > width:
            del parts[1 if parts[1] == draft else -1]  # the gauges name the draft too
        return Text(one_line(" · ".join(parts)), palette["muted"])
