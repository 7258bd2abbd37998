"""What an empty chat shows."""

from rich.text import Text

from tui.base.text import printable
from tui.session.snapshot import Snapshot
from tui.ui.cli_hints import reword_for_app
from tui.ui.keys import Keymap
from tui.ui.themes import Palette
from tui.ui.widgets.lines import wrap


def welcome(
    snapshot: Snapshot, keys: Keymap, palette: Palette, width: int, height: int
) -> list[Text]:
    words, tips = "Choose a model in the library to begin.", {keys.hint("library"): "library"}
    if snapshot.target or snapshot.preparing:
        words = "A small model drafts and the large one verifies.\nSame reply, sooner."
        tips = {"@": "attach a file", keys.hint("next"): "next draft"}
        tips[keys.hint("race")] = "find my best draft"
        tips[keys.hint("speculation")] = "see drafted tokens"
    tips[keys.hint("help")] = "keys and commands"
    paragraphs = [Text("draftdeck", palette["strong"]), Text(), Text(words, palette["muted"])]
    if snapshot.problem:
        paragraphs[-1] = Text(printable(reword_for_app(snapshot.problem, keys)), palette["error"])
    lines = [line for text in (*paragraphs, Text()) for line in wrap(text, min(width, 64))]
    for key, tip in tips.items():
        lines.append(Text.assemble((f"{key:>8}  ", palette["accent"]), f"{tip:22}"))
    centred = [Text.assemble(" " * ((width - line.cell_len) // 2), line) for line in lines]
    return [*[Text()] * ((height - len(lines)) // 2), *centred]
