"""Two replies to one message, side by side with their speeds. The second may still be coming."""

import functools
import itertools
from collections.abc import Sequence

from msgspec.structs import replace
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.strip import Strip

from tui.base.text import counted, one_line
from tui.message.stats import Stats
from tui.session.snapshot import Comparison, Snapshot
from tui.store.chat import Chat
from tui.store.message import Details, Message
from tui.store.tree import Tree
from tui.ui.commands import RunCommand
from tui.ui.keys import Keymap
from tui.ui.panes.chat_rows import ChatRows, Position
from tui.ui.panes.message import ViewOptions
from tui.ui.panes.pane import Pane
from tui.ui.screens.dialog import Dialog
from tui.ui.stats_style import SPEED_ROLE
from tui.ui.widgets.editor import one_line_summary
from tui.ui.widgets.lines import Lines, bar, left_and_right, wrap
from tui.ui.widgets.note import Note

FIRST, SECOND, CALL_WAITS = "first", "second", "call waits"
_BELOW_HEADER = Position(0, 1)  # the pane's title names the model
_END = 1 << 30


class _Reply(Lines):
    """An answer's rows from `top` on. Only the rows down to the last in view are laid out."""

    def __init__(self) -> None:
        super().__init__()
        self.top, self.unfolded = 0, False
        self.placeholder, self.streaming = "", False
        self._chat = Chat()
        self._cached: ChatRows | None = None

    def set_answer(self, answer: Sequence[Message]) -> None:
        self._chat = Chat(
            tree=Tree.of(replace(m, details=Details(m.details.model)) for m in answer)
        )

    def rows(self, start: int, stop: int) -> list[Strip]:
        look = ViewOptions(max(self._columns, 8), self.palette, unfolded=self.unfolded)
        rows = self._cached = self._cached or ChatRows(self._chat, look)
        rows.chat, rows.look, rows.streaming = self._chat, look, self.streaming
        return [row for _, row in itertools.islice(rows.rows_from(_BELOW_HEADER), start, stop)]

    def draw(self, width: int, height: int) -> Sequence[Text | Strip]:
        if not self._chat.messages:
            return wrap(Text(self.placeholder, self.palette["muted"]), width)
        return self.rows(self.top, self.top + height)

    def goes_on(self) -> bool:
        """Whether there is more below, apart from the blank row that ends a message."""
        return len(self.rows(self.top + self._rows, self.top + self._rows + 2)) > 1


class _Side(Pane):
    def __init__(self, id: str, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__(id, snapshot, keys)
        self.reply = _Reply()
        self.stats: Stats | None = None
        self.other_speed = 0.0
        self._figures = Note(self._figure_lines, "figures", fit=False)
        self._answer: Sequence[Message] = ()

    def compose(self) -> ComposeResult:
        yield from (self.reply, self._figures)

    @property
    def speed(self) -> float:
        return self.stats.tokens_per_second if self.stats else 0

    def show(self, answer: Sequence[Message], title: str) -> None:
        if answer != self._answer:
            self._answer = answer
            self.reply.set_answer(answer)
        timed = [message.details.stats for message in answer if message.details.stats]
        self.stats = functools.reduce(Stats.continued_by, timed) if timed else None
        draft = answer[0].details.draft if answer else None
        self.set_titles(title, f"draft: {draft}" if draft else "")

    def redraw(self) -> None:
        self.reply.redraw()
        self._figures.redraw()

    def _figure_lines(self, width: int) -> list[Text]:
        palette, stats, speed = self.palette, self.stats, self.speed
        more = Text("↓ more" if self.reply.goes_on() else "", palette["warning"])
        if not (stats and speed):
            words = "not timed" if self._answer and not self.reply.streaming else ""
            return [Text(), left_and_right(Text(words, palette["muted"]), more, width)]
        line = Text(f"{speed:.1f} tok/s ".ljust(12), palette[SPEED_ROLE])
        share = [(speed / max(speed, self.other_speed), "━", palette[SPEED_ROLE])]
        line += bar(share, width - len(line), palette["border"])
        size = f"{counted(stats.tokens, 'token')}, {stats.tokens / speed:.1f} s"
        if stats.is_cut_short and not self.reply.streaming:
            size += ", cut short"
        return [line, left_and_right(Text(size, palette["muted"]), more, width)]


class CompareScreen(Dialog[str]):
    """Returns the side to go on with, or `CALL_WAITS`, which the user must answer in the chat."""

    BINDINGS = [
        Binding("left,h", "choose(0)"),
        Binding("right,l", "choose(1)"),
        Binding("enter", "keep"),
        Binding("ctrl+f", "fold"),
        *(Binding(keys, f"move({n}, 0)") for keys, n in (("up,k", -1), ("down,j", 1))),
        *(Binding(keys, f"move(0, {n})") for keys, n in (("pageup", -1), ("pagedown,space", 1))),
        *(Binding(key, f"move({n}, 0)") for key, n in (("home", -_END), ("end", _END))),
    ]
    SCROLL_KEYS = ("h", "j", "k", "l", "space")
    answer_keys = ("enter",)

    def __init__(self, snapshot: Snapshot, keys: Keymap, comparison: Comparison) -> None:
        super().__init__("", "")
        self._snapshot, self._comparison, self._chosen = snapshot, comparison, 1
        self._sides = (_Side(FIRST, snapshot, keys), _Side(SECOND, snapshot, keys))
        self._question = Note(self._question_line, "question", fit=False)
        self._hints = Note(self._hint_line, "keys", fit=False)

    def compose(self) -> ComposeResult:
        yield from (self._question, Horizontal(*self._sides), self._hints)

    def on_mount(self) -> None:
        self.action_choose(self._chosen)
        self.call_after_refresh(lambda: self.follow(self._snapshot))

    def follow(self, snapshot: Snapshot) -> None:
        self._snapshot, tree = snapshot, snapshot.chat.tree
        now = self._comparison = snapshot.comparison or self._comparison
        keys = (now.first, now.second)
        is_gone = any(key and key not in tree.messages for key in keys)
        if is_gone or not (now.second or now.running):  # a notice says why
            self.action_answer(None)
            return
        if snapshot.writing and (call := snapshot.writing.call) and not call.running:
            self.action_answer(CALL_WAITS)
            return
        for side, key in zip(self._sides, keys, strict=True):
            answer = tree.answer_from(key) if key else ()
            coming = f"{now.model.label} {now.model.quantization}" if now.model else ""
            side.show(answer, answer[0].details.writer if answer else coming)
        first, second = self._sides
        first.other_speed, second.other_speed = second.speed, first.speed
        second.reply.streaming, second.reply.placeholder = now.running, _waiting_for(snapshot)
        self._redraw()

    def _redraw(self) -> None:
        for part in (*self._sides, self._question, self._hints):
            part.redraw()

    def _question_line(self, width: int) -> list[Text]:
        messages, palette = self._snapshot.chat.tree.messages, self.palette
        first = messages.get(self._comparison.first)
        asked = messages.get(first.parent or "") if first else None
        words = one_line_summary(asked.parts, width) if asked else ""
        speeds, lead = [side.speed for side in self._sides], ""
        if all(speeds) and not self._comparison.running:
            ratio, side = max(speeds) / min(speeds), "left" if speeds[0] > speeds[1] else "right"
            lead = f" {side}: {ratio:.1f}× as fast" if ratio >= 1.05 else " equally fast"
        left = Text.assemble(("▌ ", palette["accent"]), words)
        return [left_and_right(left, Text(lead, palette[SPEED_ROLE]), width)]

    def _hint_line(self, width: int) -> list[Text]:
        now, palette = self._comparison, self.palette
        takes_model = self._chosen and now.model
        hints = {
            "←→": "choose",
            "Enter": f"keep reply{' and model' if takes_model else ''}",
            "↑↓": "scroll",
            "Esc": "stop" if now.running else "back",
            "^F": "unfold",
        }
        line = Text()
        for key, words in hints.items():
            line.append(key, palette["strong"]).append(f" {words}  ", palette["muted"])
        return [line]

    def action_choose(self, side: int) -> None:
        self._chosen = side
        for index, each in enumerate(self._sides):
            each.set_class(index == side, "chosen")
        self._hints.redraw()

    def action_keep(self) -> None:
        if not self._chosen or self._comparison.second:
            self.action_answer(self._sides[self._chosen].id)

    def action_answer(self, value: str | None) -> None:
        """The first Esc only stops a reply, so that what it has written can be compared."""
        if value is None and self._comparison.second and self._snapshot.writing:
            self.post_message(RunCommand("stop"))
        else:
            super().action_answer(value)

    def action_fold(self) -> None:
        for side in self._sides:
            side.reply.unfolded = not side.reply.unfolded
        self.action_move(-_END, 0)

    def action_move(self, rows: int, pages: int) -> None:
        """Both sides scroll together, and the shorter stops at its end."""
        replies = [side.reply for side in self._sides]
        height = replies[0].size.height
        wanted = max(max(reply.top for reply in replies) + rows + pages * (height - 1), 0)
        for reply in replies:
            last = len(reply.rows(0, wanted + height + 1)) - 1 - height
            reply.top = max(min(wanted, last), 0)
        self._redraw()

    def on_click(self, event: events.Click) -> None:
        self.action_choose(int(event.screen_x >= self.size.width // 2))

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3, 0)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3, 0)


def _waiting_for(snapshot: Snapshot) -> str:
    if prefill := snapshot.writing and snapshot.writing.prefill:
        return f"Reading the chat: {prefill.done:,} of {counted(prefill.total, 'token')}"
    if task := next(iter(snapshot.tasks), None):
        return one_line(task.what) + ("…" if task.fraction is None else f": {task.fraction:.0%}")
    return "Reading the chat…" if snapshot.writing else "Loading…"
