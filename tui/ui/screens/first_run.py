"""The first screen: the starter model to take and why, with the others folded away."""

from collections import Counter
from dataclasses import dataclass

from rich.text import Text
from textual.binding import Binding

from tui.base import text
from tui.hub.starters import Starter, best_fit, starters
from tui.ui.screens.dialog import Dialog
from tui.ui.screens.picker import Choice, Picker
from tui.ui.widgets.lines import left_and_right
from tui.ui.widgets.note import Note
from tui.ui.widgets.rows import Rows

OTHERS = "others"
_WELCOME = "Chat with a language model on your own machine. First, get one."
# By `Starter.fit`, best first: a row's note, its colour, and a sentence on the starter.
_FITS = {
    "good": ("fast here", "success", "It runs well here."),
    "slow": ("slow here", "warning", "It fits, but may write more slowly than you read."),
    "too large": ("too large", "error", "It needs more memory than is free."),
}


@dataclass(frozen=True)
class ThisMachine:
    ram: int
    vram: int
    threads: int

    def fit(self, starter: Starter) -> str:
        return starter.fit(self.ram, self.vram, self.threads)

    @property
    def recommended(self) -> Starter:
        return best_fit(self.ram, self.vram, self.threads)

    @property
    def others(self) -> list[Starter]:
        others = (starter for starter in starters() if starter != self.recommended)
        return sorted(others, key=lambda s: ([*_FITS].index(self.fit(s)), s.download))

    def __str__(self) -> str:
        gpu = f"a GPU with {text.size(self.vram)} free" if self.vram else "no GPU"
        return f"{text.counted(self.threads, 'core')}, {text.size(self.ram)} of free RAM and {gpu}"


def _why(machine: ThisMachine) -> str:
    starter = machine.recommended
    if machine.fit(starter) != "good":
        return f"It is the smallest starter. {_FITS[machine.fit(starter)][2]}"
    if all(machine.fit(other) != "good" for other in machine.others):
        return "It is the only starter that runs well here."
    return "It is the best balance of quality and speed here."


class FirstRun(Dialog[Starter | str]):
    """Returns the recommended starter, `OTHERS`, or the name of a command that finds models."""

    BINDINGS = [Binding("h", "answer('pull')"), Binding("a", "answer('folder')")]
    SCROLL_KEYS = ("j", "k")
    answer_keys = ("h", "a", "enter")

    def __init__(self, machine: ThisMachine) -> None:
        self._machine, starter = machine, machine.recommended
        fits = Counter(map(machine.fit, machine.others))
        tally = ", ".join(f"{count} {_FITS[fit][0]}" for fit, count in fits.items())
        self._choices = [
            Choice(starter, f"Download {starter.name}", text.size(starter.download)),
            Choice(OTHERS, f"See {len(machine.others)} other starters", tally),
            Choice("pull", "Search Hugging Face", "h"),
            Choice("folder", "Add a folder of models that you have", "a"),
        ]
        self._rows = Rows(self._row)
        self._rows.styles.height = len(self._choices)
        hints = "↑↓ move · Enter choose · Esc skip"
        super().__init__("Welcome to draftdeck", hints, Note(self._advice, "advice"), self._rows)

    def on_mount(self) -> None:
        self._rows.show(self._choices, 0)

    def _advice(self, width: int) -> list[Text]:
        palette, starter = self.palette, self._machine.recommended
        return [
            *(Text(_WELCOME), Text()),
            Text(f"Start with {starter.name}", palette["strong"]),
            Text(starter.note),
            Text("It comes set up with a draft, which guesses ahead to speed it up."),
            Text(_why(self._machine), palette[_FITS[self._machine.fit(starter)][1]]),
            Text(f"This machine has {self._machine}.", palette["muted"]),
            Text(),
        ]

    def _row(self, choice: Choice, width: int) -> Text:
        return left_and_right(Text(choice.label), Text(choice.note, self.palette["muted"]), width)

    def on_rows_chosen(self, event: Rows.Chosen) -> None:
        self.action_answer(event.item.value)


def other_starters(machine: ThisMachine) -> Picker:
    def choice(starter: Starter) -> Choice:
        words, role, sentence = _FITS[machine.fit(starter)]
        needs = f"It takes {text.size(starter.memory)} of memory. This machine has {machine}."
        detail = f"{starter.note}\n{sentence}\n{needs}"
        note = f"{text.size(starter.download)} download"
        return Choice(starter, starter.name, words, detail, role, aside=f"{note:>14}")

    return Picker("Other starters", [*map(choice, machine.others)], "download")
