"""Reading slash commands, and completing them."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from tui import files, text
from tui.bench import suite
from tui.errors import DeckError
from tui.session.snapshot import Snapshot
from tui.settings import PROFILE_FIELDS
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


@dataclass(frozen=True)
class Completion:
    text: str
    help: str = ""
    takes_more: bool = False


@dataclass(frozen=True)
class Completer:
    profiles: Callable[[], Iterable[str]]
    themes: Sequence[str]

    def complete(self, typed: str, now: Snapshot) -> list[Completion]:
        """Ways to finish what is typed."""
        found = _COMMAND.fullmatch(typed)
        if not found or "\n" in typed:
            return []
        name, argument = found[1].lower(), found[2]
        if argument is None:
            names = (c for c in COMMANDS if c.startswith(name) and c not in ("send", "newline"))
            exact_first = sorted(names, key=lambda c: c != name)
            return [Completion(f"/{c}", COMMANDS[c].help, takes_more=True) for c in exact_first]
        return [
            Completion(f"/{name} {option}", takes_more=name == "set")
            for option in self._arguments(name, argument, now)
            if argument.lower() in option.lower()
        ]

    def _arguments(self, command: str, typed: str, now: Snapshot) -> Iterable[str]:
        sources: dict[str, Callable[[], Iterable[str]]] = {
            "draft": lambda: (d.model.name if d.model else d.setting for d in now.library.choices),
            "model": lambda: (model.name for model in now.library.models if model.usable),
            "profile": self.profiles,
            "race": lambda: suite.workloads(()),
            "read": lambda: _paths(typed),
            "set": lambda: PROFILE_FIELDS,
            "theme": lambda: self.themes,
        }
        return sources.get(command, list)()


def _paths(typed: str) -> list[str]:
    folder, slash, start = typed.rpartition("/")
    try:
        with os.scandir(files.expand(folder + slash or ".")) as entries:
            found = [e for e in islice(entries, 5000) if e.name.startswith(start)]
            shown = (e for e in found if start or not e.name.startswith("."))
            return sorted(f"{folder}{slash}{e.name}{'/' if e.is_dir() else ''}" for e in shown)
    except (OSError, ValueError):
        return []
