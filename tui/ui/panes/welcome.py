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
    title = "draftdeck"
    if snapshot.is_command:
        title = "You are watching a server"
        words = "Its clients get the model, the draft\nand the settings that you choose here."
        tips = {keys.hint("next"): "next draft", keys.hint("send"): "chat beside the clients"}
        tips[keys.hint("quit")] = "leave it running"
    elif snapshot.target or snapshot.preparing:
        words = "A draft guesses ahead, and your model verifies the guesses.\nSame reply, sooner."
        tips = {"@": "attach a file or a folder", "/tools": "give the model tools"}
        tips[keys.hint("race")] = "race to find the best draft"
        tips[keys.hint("guesses")] = "mark the guesses"
    tips[keys.hint("help")] = "help with keys and terms"
    paragraphs = [Text(title, palette["strong"]), Text(), Text(words, palette["muted"])]
    if snapshot.problem:
        paragraphs[-1] = Text(printable(reword_for_app(snapshot.problem, keys)), palette["error"])
    lines = [line for text in (*paragraphs, Text()) for line in wrap(text, min(width, 64))]
    for key, tip in tips.items():
        lines.append(Text.assemble((f"{key:>8}  ", palette["accent"]), f"{tip:28}"))
    centred = [Text.assemble(" " * ((width - line.cell_len) // 2), line) for line in lines]
    return [*[Text()] * ((height - len(lines)) // 2), *centred]
