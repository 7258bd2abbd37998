"""Parses slash commands, and completes commands, their arguments and file paths."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from tui.base import files, text
from tui.base.errors import DeckError
from tui.bench import suite
from tui.config.settings import PROFILE_FIELDS
from tui.session.snapshot import Snapshot
from tui.ui.commands import ALIASES, COMMANDS, KEYS_ONLY

_COMMAND = re.compile(r"/([A-Za-z]*)(?:\s+(.*))?", re.DOTALL)
_MENTION = re.compile(r"""(?<![^\s(])@("[^"\n]*|[^\s"`]*)\Z""")
_LAST_WORD = re.compile(r"""\s("[^"]*|[^\s"]*)\Z""")
_PATH_COMMANDS = ("read", "write", "export", "import", "folder")
_MAX_PATH_LENGTH = 1000
_MAX_COMPLETIONS = 50
_MAX_ENTRIES_SEARCHED = 3000  # entries under the working folder
_SKIPPED = (".", "__pycache__", "node_modules")


def parse_command(typed: str) -> tuple[str, str] | None:
    """A command and its argument, or None for a message, such as one that starts with a path."""
    found = _COMMAND.fullmatch(typed)
    if not found:
        return None
    name = ALIASES.get(found[1].lower(), found[1].lower())
    if name not in COMMANDS:
        hint = text.suggestion(f"/{name}", (f"/{known}" for known in COMMANDS))
        raise DeckError(f"There is no command /{name}.{hint} Start with // to send it as text.")
    return name, (found[2] or "").strip()


@dataclass(frozen=True)
class Completion:
    text: str
    help: str = ""
    add_space: bool = False
    prefix_length: int = 0  # characters of the input that stay in front of the completion
    is_needed: bool = False  # what is typed names no file yet, so Enter takes the completion


@dataclass(frozen=True)
class Completer:
    profiles: Callable[[], Iterable[str]]
    themes: Sequence[str]

    def complete(self, typed: str, snapshot: Snapshot) -> list[Completion]:
        """The completions for `typed`, which is the input up to the cursor."""
        found = _COMMAND.fullmatch(typed)
        if not found:
            mention = _MENTION.search(typed[-_MAX_PATH_LENGTH:])
            return (
                _path_completions("@", mention[1], len(typed) - len(mention[0])) if mention else []
            )
        if "\n" in typed:
            return []
        if found[1].lower() in _PATH_COMMANDS and (last := _LAST_WORD.search(typed)):
            return _path_completions("", last[1], last.start(1))
        name, argument = found[1].lower(), found[2]
        if argument is None and name in ALIASES:
            return [Completion(f"/{name}", COMMANDS[ALIASES[name]].help, add_space=True)]
        if argument is None:
            names = (c for c in COMMANDS if c.startswith(name) and c not in KEYS_ONLY)
            exact_first = sorted(names, key=lambda c: c != name)
            return [Completion(f"/{c}", COMMANDS[c].help, add_space=True) for c in exact_first]
        return [
            Completion(f"/{name} {option}", add_space=name == "set")
            for option in self._arguments(name, snapshot)
            if argument.lower() in option.lower()
        ]

    def _arguments(self, command: str, snapshot: Snapshot) -> Iterable[str]:
        def models() -> Iterable[str]:
            return (model.name for model in snapshot.library.models if model.usable)

        sources: dict[str, Callable[[], Iterable[str]]] = {
            "draft": lambda: (
                d.model.name if d.model else d.setting for d in snapshot.library.choices
            ),
            "model": models,
            "compare": models,
            "prompts": lambda: (prompt.name for prompt in snapshot.system_prompts),
            "profile": self.profiles,
            "race": lambda: suite.workloads(()),
            "help": lambda: ("terms",),
            "hide": lambda: ("library", "drafts", "gauges"),
            "set": lambda: PROFILE_FIELDS,
            "tools": lambda: ("on", "off"),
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


def _search_subfolders(start: str) -> Iterator[str]:
    """Paths in subfolders whose names contain `start`, shallowest first."""
    folders, seen = deque(name for name in _paths("") if name.endswith("/")), 0
    while folders and seen < _MAX_ENTRIES_SEARCHED:
        if not os.path.basename(folders[0][:-1]).startswith(_SKIPPED):  # noqa: PTH119
            names = _paths(folders[0])
            seen += len(names) + 1
            folders += (name for name in names if name.endswith("/"))
            yield from (name for name in names if start.lower() in name.rpartition("/")[2].lower())
        folders.popleft()


def _path_completions(marker: str, typed: str, prefix_length: int) -> list[Completion]:
    start = typed.removeprefix('"')
    deeper = _search_subfolders(start) if marker and len(start) > 1 and "/" not in start else ()
    completions = []
    if marker and start.endswith("/") and _paths(start):
        whole = f'@{typed}"' if typed.startswith('"') else f"@{typed}"
        completions.append(Completion(whole, " the whole folder", True, prefix_length))
    is_partial = bool(marker and start) and not files.exists(files.expand(start))
    for path in islice(chain(_paths(start), deeper), _MAX_COMPLETIONS):
        is_file = not path.endswith("/")
        quoted = path
        if re.search(r"[\s']", path):
            quoted = f'"{path}"' if is_file else f'"{path}'
        if text.printable(quoted) == quoted:
            add_space, is_needed = is_file and bool(marker), is_partial and path.startswith(start)
            completions.append(Completion(marker + quoted, "", add_space, prefix_length, is_needed))
    return completions
