"""Find my best draft: live bars, then a winner."""

from collections.abc import Sequence

from rich.text import Text

from tui.bench.race import Lap, score, winner
from tui.engine.events import Stats
from tui.runner.events import Draft, draft_key, draft_label
from tui.text import one_line
from tui.ui.screens.dialog import Dialog
from tui.ui.widgets.lines import bar, spread
from tui.ui.widgets.note import Note


class RaceScreen(Dialog[str]):
    """Gives "adopt", or "other" for another workload. The engine's thread reports to it."""

    def __init__(self, workload: str, drafts: Sequence[Draft], per_run: int) -> None:
        self.laps: list[Lap] = []
        self.finished = False
        self._drafts, self._per_run = drafts, per_run
        self._live: tuple[Draft, Stats] | None = None
        self._heading = f"Find my best draft: {workload}"
        self._note = Note(self._text)
        super().__init__(self._heading, "w other workload · Esc cancel", self._note)

    def on_mount(self) -> None:
        self.set_interval(0.25, self._note.sync)

    def report(self, draft: Draft, stats: Stats) -> None:
        self._live = (draft, stats)

    def finish(self) -> None:
        self.finished, self._live = True, None
        self.set_titles(self._heading, "Enter adopt the winner · w other workload · Esc close")

    def _text(self, width: int) -> list[Text]:
        palette, laps, live = self.deck.palette, list(self.laps), self._live
        best = winner(laps, self._drafts) if self.finished else None
        scores = {draft_key(draft): score(laps, draft) for draft in self._drafts}
        speeds = {draft_key(lap.draft): lap.stats.tokens_per_second for lap in laps}
        speeds |= {key: result.tokens_per_second for key, result in scores.items() if result}
        if live and live[1].tokens > 4:
            speeds[draft_key(live[0])] = live[1].tokens_per_second
        fastest, lines = max([*speeds.values(), 1e-9]), []
        for draft in self._drafts:
            speed, result = speeds.get(draft_key(draft), 0), scores[draft_key(draft)]
            running, won = bool(live and live[0] == draft), bool(best and best[0] == draft)
            style = palette["success" if won else "accent" if running else "muted"]
            name = draft_label(draft) + ("" if isinstance(draft, str) else f" {draft.quantization}")
            right = bar([(speed / fastest, "━", style)], width // 3, palette["border"])
            right.append(f" {speed:6.1f} tok/s" if speed else " " * 13)
            right.append(f" {result.speedup:5.2f}×" if result else " " * 7, style)
            mark = "● " if won else "▸ " if running else "  "
            lines.append(spread(Text.assemble((mark, style), one_line(name)), right, width))
        run, done = divmod(len(laps), self._per_run)
        words = f"Reply {done + 1} of {self._per_run}" + f", run {run + 1}" * bool(run)
        if self.finished:
            words = "The replies were too short to time. Try another workload."
        if best:
            words = f"Winner: {one_line(draft_label(best[0]))}, at {best[1].speedup:.2f}× plain."
            words += " All gave the same text." * all(s and s.same_text for s in scores.values())
        return [*lines, Text(), Text(words, palette["success" if best else "muted"])]

    def press(self, key: str) -> bool:
        if key == "w" or (key == "enter" and self.finished):
            self.answer("other" if key == "w" else "adopt")
        return True
