"""The help: a page of keys and commands, and a page that explains the screen's terms."""

from collections.abc import Iterator

from rich.style import Style
from rich.text import Text
from textual.binding import Binding

from tui.base import text
from tui.ui.commands import COMMAND_GROUPS, KEYS_ONLY
from tui.ui.keys import Keymap
from tui.ui.screens.dialog import Dialog, Scroller
from tui.ui.widgets.lines import wrap
from tui.ui.widgets.note import Note

_PAGES = ("Keys", "Terms")
_TERM_WIDTH = 12
_SELECTION_KEYS = {
    "↑ ↓ Home End": "Step through messages and blocks",
    "c, w": "Copy; write to a file",
    "e, r, m": "Edit; regenerate; compare models",
    "a, d": "Amend the reply; remove the message",
    "← →": "Show the previous or the next version",
    "Space, i": "Fold or unfold; the reply's statistics",
    "/, n, N": "Find; the previous match; the next match",
}
# A command's name in braces stands for its key.
TERMS = {
    "Why replies come sooner": {
        "target": "The model that writes the reply. Choose it in the library, {library}.",
        "token": "A word, or a piece of one. tok/s is tokens written per second.",
        "draft": "What guesses the next tokens. The target verifies several guesses at once, and "
        "keeps only those that it would have written itself. This is speculative decoding. "
        "{guesses} shows the guesses.",
        "off": "No draft: plain decoding, one token at a time.",
        "lookup": "A free draft, which guesses by copying earlier text.",
        "head": "A draft that was trained with its target, such as an MTP head.",
        "≈": "A draft with another tokenizer, so its tokens differ.",
        "race": "{race} times every draft on the same prompts, to find the fastest.",
    },
    "Figures": {
        "speed-up": "Speed over plain decoding. 2.00× in the drafts pane was timed in a race, on "
        "that race's prompts. ~2.0× is an estimate for one reply. They differ, since code and "
        "edits are easier to guess than prose.",
        "accepted": "The share of the guesses that the target kept.",
        "lossless": "The reply is exactly the one that plain decoding gives. If it is equal up "
        "to rounding, a near tie between two tokens may go the other way.",
        "context": "How many tokens of the chat and its files the target can see.",
        "prefill": "Reading the chat and its files, before the reply starts.",
        "KV cache": "The memory in which a model keeps what it has read.",
    },
    "Models and chats": {
        "1.7B, 135M": "In a name: billions or millions of parameters. More is abler, and slower.",
        "Q4, Q8": "The quantization: about 4 or 8 bits for each parameter. Fewer bits are "
        "smaller and faster, and a little less accurate.",
        "GGUF": "The format of a model's file.",
        "hub": "Hugging Face, the site that models are downloaded from.",
        "MoE": "A mixture of experts: a large model that uses a small part of itself per token.",
        "template": "A model's chat template lays out the messages as it was trained on them.",
        "projector": "The file that lets a model see images.",
        "profile": "A target, a draft and settings, saved under a name.",
        "version": "Another reply to a message, or an edit of one: ‹ 2/3 ›.",
        "tool": "Something that the model can ask to run. An MCP server provides it.",
    },
}


class Help(Dialog[None]):
    BINDINGS = [
        Binding("enter,q,f1", "answer(None)"),
        Binding("tab,shift+tab,left,right", "turn", priority=True),
    ]

    def __init__(self, keys: Keymap, page: str = "") -> None:
        self._keys, self._page = keys, int(page.title() == _PAGES[1])
        self._tabs, self._text = Note(self._tab_line, "tabs"), Note(self._page_text)
        self._scroller = Scroller(self._text)
        hints = "Tab other page · ↑↓ scroll · Esc close"
        super().__init__("Help", hints, self._tabs, self._scroller, classes="wide")

    def action_turn(self) -> None:
        self._page = 1 - self._page
        self._tabs.redraw()
        self._text.redraw()
        self._scroller.scroll_home(animate=False)

    def _tab_line(self, width: int) -> list[Text]:
        chosen, muted = self.palette["strong"] + Style(reverse=True), self.palette["muted"]
        tabs = ((f" {name} ", chosen if i == self._page else "") for i, name in enumerate(_PAGES))
        other = ("Tab explains draft, race, speed-up and the other terms", "Tab lists the keys")
        return [Text.assemble(*tabs, (f"  {other[self._page]}", muted))]

    def _page_text(self, width: int) -> Iterator[Text]:
        return self._terms(width) if self._page else self._commands()

    def _terms(self, width: int) -> Iterator[Text]:
        hints = {name: self._keys.hint(name) for name in ("library", "guesses", "race")}
        for index, (group, terms) in enumerate(TERMS.items()):
            yield Text("\n" * bool(index) + group, self.palette["strong"])
            for term, meaning in terms.items():
                for row, line in enumerate(
                    wrap(Text(meaning.format_map(hints)), width - _TERM_WIDTH - 1)
                ):
                    name = f"{'' if row else term:{_TERM_WIDTH}}"
                    yield Text.assemble((name, self.palette["draft"]), line)

    def _commands(self) -> Iterator[Text]:
        keys, palette = self._keys, self.palette
        yield from (Text(text.one_line(problem), palette["warning"]) for problem in keys.problems)
        for group, commands in COMMAND_GROUPS.items():
            in_pane = any(command.scope in ("library", "drafts") for command in commands)
            note = "  single keys work in the pane" if in_pane else ""
            yield Text.assemble((group, palette["strong"]), (note, palette["muted"]))
            for command in commands:
                pressed = Text(" ".join(keys.labels(command.name)[:2]) + " ", palette["draft"])
                pressed.pad_right(11 - len(pressed))
                if command.name not in KEYS_ONLY:
                    pressed.append(command.usage, palette["muted"])
                pressed.pad_right(max(30 - len(pressed), 1))
                yield Text.assemble(pressed, command.help)
            yield Text()
        yield Text(f"After {keys.hint('select')}, on what is selected", palette["strong"])
        for keys_shown, words in _SELECTION_KEYS.items():
            yield Text.assemble((f"{keys_shown:30}", palette["draft"]), words)
