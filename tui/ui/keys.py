"""The keys in force: the defaults, with the config's laid over them."""

import re
from collections.abc import Mapping

from textual.keys import Keys, key_to_character

from tui.text import suggestion
from tui.ui.commands import COMMANDS

_NAMED = {key.value for key in Keys} | {"space"}
_SYNONYMS = {"esc": "escape", "return": "enter", "del": "delete", "pgup": "pageup"}
_SYNONYMS |= {"pgdn": "pagedown", "/": "slash", "?": "question_mark"}
_MODIFIERS = re.compile(r"((?:(?:ctrl|alt|shift|super)\+)*)(.+)")
_SHOWN = {"escape": "Esc", "slash": "/", "pageup": "PgUp", "pagedown": "PgDn", "delete": "Del"}
_SHOWN |= {"question_mark": "?"}


def _normal(key: str) -> str | None:
    found = _MODIFIERS.fullmatch(key if len(key) == 1 else key.lower())
    if not found:
        return None
    base = _SYNONYMS.get(found[2], found[2])
    if base not in _NAMED and not (base.isalnum() and len(base) == 1) and base not in _SHOWN:
        return None
    return "+".join([*sorted(found[1].split("+")[:-1]), base])


def _types(key: str) -> bool:
    return key == "space" or (key not in _NAMED and bool(key_to_character(key)))


class Keymap:
    def __init__(self, remapped: Mapping[str, str]) -> None:
        self.problems: list[str] = []
        self._keys: dict[str, list[str]] = {name: [] for name in COMMANDS}
        chosen = {name: keys for name, keys in remapped.items() if self._check(name, keys)}
        defaults = {name: c.keys for name, c in COMMANDS.items() if name not in chosen}
        for name, keys in (chosen | defaults).items():  # the user's own come first, and win
            for key in filter(None, (_normal(key.strip()) for key in keys.split(","))):
                self._bind(name, key)

    def _check(self, name: str, keys: str) -> bool:
        if name not in COMMANDS:
            self.problems.append(f"keys.{name}: no such command.{suggestion(name, COMMANDS)}")
            return False
        for typed in filter(None, map(str.strip, keys.split(","))):
            key = _normal(typed)
            if key is None or (_types(key) and COMMANDS[name].scope in ("app", "input")):
                why = "is needed for typing" if key else "is not a key"
                self.problems.append(f"keys.{name}: {typed} {why}, so the default stays.")
                return False
        return True

    def _bind(self, name: str, key: str) -> None:
        scope = COMMANDS[name].scope
        for other, keys in self._keys.items():
            if key in keys and (COMMANDS[other].scope in (scope, "app") or scope == "app"):
                if other != name:
                    self.problems.append(f"{key} is bound to {other} and {name}; {other} gets it.")
                return
        self._keys[name].append(key)

    def command(self, key: str, scope: str) -> str | None:
        bound = (name for name, keys in self._keys.items() if key in keys)
        return next((name for name in bound if COMMANDS[name].scope == scope), None)

    def labels(self, name: str) -> list[str]:
        def label(key: str) -> str:
            parts = key.split("+")
            return "+".join(
                _SHOWN.get(p) or (p if p == key and len(p) == 1 else p.title()) for p in parts
            )

        return [label(key) for key in self._keys[name]]

    def hint(self, name: str) -> str:
        """The shortest way to say how a command is given."""
        return (self.labels(name) or [f"/{name}"])[0]
