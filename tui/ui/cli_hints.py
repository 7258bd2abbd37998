"""Rewrites command-line advice in a message for the app.

A flag or command in backticks becomes the slash command or key that does the same in the app: for
example, `-c` becomes "/set ctx_size".
"""

import re

from tui.config.settings import PROFILE_FIELDS
from tui.ui.keys import Keymap

_SETTINGS = {
    name: f"/set {key.rpartition('.')[2]}"
    for key, field in PROFILE_FIELDS.items()
    if field.flag
    for name in field.flag.names.replace("/", " ").split()
}
_COMMANDS = {"models": "library", "drafts": "drafts", "profiles": "profile", "chats": "chats"}


def reword_for_app(message: str, keys: Keymap) -> str:
    def reworded(found: re.Match[str]) -> str:
        command = found[1].removeprefix("draftdeck ")
        if command != found[1] and command in _COMMANDS:
            return keys.hint(_COMMANDS[command])
        if command != found[1] and command.startswith("pull"):
            return f"/{command}"
        return _SETTINGS.get(found[1], found[0])

    return re.sub(r"`([^`]+)`", reworded, message)
