"""The race's dialog: live speed bars for each draft, then the winner if any."""

from rich.text import Text
from textual.binding import Binding

from tui.base.text import one_line
from tui.bench.score import Outcome, score
from tui.bench.suite import CHAT
from tui.engine.draft import OFF, Draft
from tui.session.snapshot import Race, Snapshot
from tui.ui.screens.dialog import Dialog
from tui.ui.stats_style import SPEED_ROLE, speedup_role
from tui.ui.widgets.lines import bar, left_and_right, wrap
from tui.ui.widgets.note import Note


class RaceScreen(Dialog[str]):
    """Returns "adopt" to use the recommended draft, or "other" to try another workload."""

    BINDINGS = [Binding("w", "answer('other')"), Binding("enter", "adopt")]
    answer_keys = ("w", "enter")

    def __init__(self, race: Race) -> None:
        self.race = race
        self._heading = f"Race on {race.workload}"
        self._note = Note(self._text)
        super().__init__(self._heading, "w other prompts · Esc cancel", self._note)

    def follow(self, snapshot: Snapshot) -> None:
        self.race = race = snapshot.race or self.race
        if race.finished:
            adopt = f"Enter use {one_line(race.advice.label)} · " if race.advice else ""
            self.set_titles(self._heading, f"{adopt}w other prompts · Esc close")
        self._note.redraw()

    def race_ended(self, race: Race | None) -> None:
        if self.is_attached and not (race and race.finished):  # the race failed; a notice says why
            self.action_answer(None)

    def action_adopt(self) -> None:
        if self.race.finished:
            self.action_answer("adopt")

    def _text(self, width: int) -> list[Text]:
        palette, race, live = self.palette, self.race, self.race.live
        outcome = race.outcome if race.finished else None
        scores = {draft.key: score(race.timings, draft) for draft in race.config.drafts}
        speeds = {timing.draft.key: timing.stats.tokens_per_second for timing in race.timings}
        if plain := scores.get(OFF.key):  # so that the bars agree with the speed-ups
            speeds |= {key: s.speedup * plain.tokens_per_second for key, s in scores.items() if s}
        if live and live[1].tokens > 4:
            speeds[live[0].key] = live[1].tokens_per_second
        reasons = {
            failed_draft.draft.key: failed_draft.reason for failed_draft in race.failed_drafts
        }
        fastest, muted = max([*speeds.values(), 1e-9]), palette["muted"]
        heading = left_and_right(Text("  draft", muted), Text("speed  speed-up", muted), width)
        lines = [Text(_method(race)), Text(), heading]
        for draft in race.config.drafts:
            if draft.key in reasons:
                lines.append(Text.assemble(("✗ ", palette["error"]), _name(draft)))
                reason = Text(one_line(reasons[draft.key]), palette["muted"])
                lines += (Text("  ") + line for line in wrap(reason, width - 2))
                continue
            speed, result = speeds.get(draft.key, 0), scores[draft.key]
            mark, role = "  ", "muted"
            if outcome and draft in outcome.tied:
                mark = "● " if draft == race.advice else "  "
                role = "success" if outcome.is_clear else "foreground"
            elif live and live[0] == draft:
                mark, role = "▸ ", "accent"
            right = bar([(speed / fastest, "━", palette[role])], width // 4, palette["border"])
            right.append(f" {speed:6.1f} tok/s" if speed else " " * 13, palette[SPEED_ROLE])
            gain = palette[speedup_role(result.speedup if result else 1)]
            right.append(f" {result.speedup:8.2f}×" if result else " " * 10, gain)
            lines.append(
                left_and_right(Text.assemble((mark, palette[role]), _name(draft)), right, width)
            )
        if outcome is None:
            return [*lines, Text(), Text(self._progress(), palette["muted"])]
        words = _verdict(outcome)
        if all(result.same_text for result in scores.values() if result):
            words += " All gave the same text."
        if not race.advice:
            words += " Your draft stays. Drafts gain most on code and edits: w races on those."
        return [*lines, Text(), Text(words, palette["success" if outcome.is_clear else "warning"])]

    def _progress(self) -> str:
        if self.race.finished:
            return "The replies were too short to time. Try other prompts."
        run, done = divmod(len(self.race.timings), self.race.replies_per_run)
        words = f"Reply {done + 1} of {self.race.replies_per_run}"
        return (
            f"{words}, run {run + 1}. Runs repeat until one draft clearly leads." if run else words
        )


def _method(race: Race) -> str:
    prompts = "your last message" if race.workload == CHAT else f"{race.workload} prompts"
    return (
        f"Each draft is timed on {prompts}, for {race.config.settings.sampling.max_tokens} tokens."
    )


def _name(draft: Draft) -> str:
    return one_line(f"{draft.label} {draft.model.quantization}" if draft.model else draft.label)


def _verdict(outcome: Outcome) -> str:
    if outcome.is_clear:
        return f"Winner: {_name(outcome.choice)}, with a speed-up of {outcome.speedup:.2f}×."
    *others, last = map(_name, outcome.tied)
    return f"No winner: {', '.join(others)} and {last} are too close to tell apart."
