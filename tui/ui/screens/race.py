"""Find my best draft: live bars, then a winner."""

from rich.text import Text
from textual.binding import Binding

from tui.bench.race import score, winner
from tui.session.snapshot import Race
from tui.text import one_line
from tui.ui.screens.dialog import Dialog
from tui.ui.widgets.lines import bar, spread
from tui.ui.widgets.note import Note


class RaceScreen(Dialog[str]):
    """Gives "adopt", or "other" for another workload."""

    BINDINGS = [Binding("w", "answer('other')"), Binding("enter", "adopt")]

    def __init__(self, race: Race) -> None:
        self.race = race
        self._heading = f"Find my best draft: {race.workload}"
        self._note = Note(self._text)
        super().__init__(self._heading, "w other workload · Esc cancel", self._note)

    def show(self, race: Race) -> None:
        self.race = race
        if race.finished:
            self.set_titles(self._heading, "Enter adopt the winner · w other workload · Esc close")
        self._note.redraw()

    def race_ended(self, race: Race | None) -> None:
        if self.is_attached and not (race and race.finished):  # it failed, and a notice says why
            self.action_answer(None)

    def action_adopt(self) -> None:
        if self.race.finished:
            self.action_answer("adopt")

    def _text(self, width: int) -> list[Text]:
        palette, laps, live = self.palette, self.race.laps, self.race.live
        drafts, per_run = self.race.course.drafts, self.race.course.laps_a_run
        best = winner(laps, drafts) if self.race.finished else None
        scores = {draft.key: score(laps, draft) for draft in drafts}
        speeds = {lap.draft.key: lap.stats.tokens_per_second for lap in laps}
        speeds |= {key: result.tokens_per_second for key, result in scores.items() if result}
        if live and live[1].tokens > 4:
            speeds[live[0].key] = live[1].tokens_per_second
        fastest, lines = max([*speeds.values(), 1e-9]), []
        for draft in drafts:
            speed, result = speeds.get(draft.key, 0), scores[draft.key]
            running, won = bool(live and live[0] == draft), bool(best and best[0] == draft)
            style = palette["success" if won else "accent" if running else "muted"]
            name = f"{draft.label} {draft.model.quantization}" if draft.model else draft.label
            right = bar([(speed / fastest, "━", style)], width // 3, palette["border"])
            right.append(f" {speed:6.1f} tok/s" if speed else " " * 13)
            right.append(f" {result.speedup:5.2f}×" if result else " " * 7, style)
            mark = "● " if won else "▸ " if running else "  "
            lines.append(spread(Text.assemble((mark, style), one_line(name)), right, width))
        run, done = divmod(len(laps), per_run)
        words = f"Reply {done + 1} of {per_run}"
        if run:
            words += f", run {run + 1}"
        if self.race.finished:
            words = "The replies were too short to time. Try another workload."
        if best:
            words = f"Winner: {one_line(best[0].label)}, at {best[1].speedup:.2f}× plain."
            if all(s and s.same_text for s in scores.values()):
                words += " All gave the same text."
        return [*lines, Text(), Text(words, palette["success" if best else "muted"])]
