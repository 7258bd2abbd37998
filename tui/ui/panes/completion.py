"""Reading slash commands, and completing them."""

import os
import re
from collections.abc import Callable, Iterable
from itertools import islice

from tui import files, text
from tui.errors import DeckError
from tui.ui.commands import COMMANDS

_COMMAND = re.compile(r"/([A-Za-z]*)(?:\s+(.*))?", re.DOTALL)


def parse(typed: str) -> tuple[str, str] | None:
    """A command and its argument, or None for a message, such as one that starts with a path."""
    found = _COMMAND.fullmatch(typed)
    if not found:
        return None
    name = found[1].lower()
    if name not in COMMANDS:
        hint = text.suggestion(f"/{name}", (f"/{known}" for known in COMMANDS))
        raise DeckError(f"There is no command /{name}.{hint} Start with // to send it as text.")
    return name, (found[2] or "").strip()


def complete(typed: str, arguments: Callable[[str], Iterable[str]]) -> list[tuple[str, str]]:
    """Ways to finish what is typed, each with a word of help."""
    found = _COMMAND.fullmatch(typed)
    if not found or "\n" in typed:
        return []
    name, argument = found[1].lower(), found[2]
    if argument is None:
        matches = sorted((c for c in COMMANDS if c.startswith(name)), key=lambda c: c != name)
        return [(f"/{c}", COMMANDS[c].help) for c in matches if c not in ("send", "newline")]
    options = _paths(argument) if name == "read" else arguments(name)
    return [(f"/{name} {option}", "") for option in options if argument.lower() in option.lower()]


def _paths(typed: str) -> list[str]:
    folder, slash, start = typed.rpartition("/")
    try:
        with os.scandir(files.expand(folder + slash or ".")) as entries:
            found = [e for e in islice(entries, 5000) if e.name.startswith(start)]
            shown = (e for e in found if start or not e.name.startswith("."))
            return sorted(folder + slash + e.name + "/" * e.is_dir() for e in shown)
    except (OSError, ValueError):
        return []
