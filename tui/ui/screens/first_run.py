"""The first-run dialog, which offers starter models."""

from rich.text import Text
from textual.binding import Binding

from tui.base import text
from tui.hub.starters import Starter, best_fit, starters
from tui.ui.screens.dialog import Dialog
from tui.ui.widgets.lines import left_and_right
from tui.ui.widgets.note import Note
from tui.ui.widgets.rows import Rows

_WELCOME = (
    "A small drafter guesses ahead and the large model verifies the guesses in one pass. "
    "You get the large model's own reply, sooner. Choose a model to begin."
)
_FITS = {"good": ("runs well", "success"), "slow": ("slow here", "warning")}
_FITS["too large"] = ("too large", "error")


class FirstRun(Dialog[Starter | str]):
    """Returns the chosen starter, or the name of a command that finds other models."""

    BINDINGS = [Binding("h", "answer('pull')"), Binding("a", "answer('folder')")]
    SCROLL_KEYS = ("j", "k")
    answer_keys = ("h", "a", "enter")

    def __init__(self, ram: int, vram: int, threads: int) -> None:
        self._machine = (ram, vram, threads)
        self._rows = Rows(self._row)
        self._rows.styles.height = len(starters())
        self._detail = Note(self._describe, "detail", fit=False)
        hints = "Enter fetch · h search the hub · a add a folder · Esc skip"
        intro = Note(lambda width: [Text(_WELCOME), Text()])
        super().__init__("Welcome to draftdeck", hints, intro, self._rows, self._detail)

    def on_mount(self) -> None:
        self._rows.show(starters(), starters().index(best_fit(*self._machine)))

    def _row(self, pair: Starter, width: int) -> Text:
        words, role = _FITS[pair.fit(*self._machine)]
        right = Text.assemble(f"{text.size(pair.download):>6}  ", (words, self.palette[role]))
        return left_and_right(Text(pair.name), right, width)

    def _describe(self, width: int) -> list[Text]:
        ram, vram, threads = self._machine
        gpu = f"{text.size(vram)} of VRAM" if vram else "no GPU"
        machine = f"This machine: {text.size(ram)} of free RAM, {threads} threads, {gpu}."
        sizes = "Sizes are downloads. A conversion from safetensors fetches more."
        muted = self.palette["muted"]
        pair = self._rows.current
        return [Text(pair.note if pair else ""), Text(machine, muted), Text(sizes, muted)]

    def on_rows_moved(self) -> None:
        self._detail.redraw()

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.action_answer(event.item)
