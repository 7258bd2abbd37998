"""The keys in force: the defaults, with the config's laid over them."""

import re
from collections.abc import Mapping

from textual.binding import Binding, BindingType
from textual.keys import Keys, key_to_character

from tui.base.text import suggestion
from tui.ui.commands import COMMANDS

_NAMED = {key.value for key in Keys} | {"space"}
_SYNONYMS = {"esc": "escape", "return": "enter", "del": "delete", "pgup": "pageup"}
_SYNONYMS |= {"pgdn": "pagedown", "/": "slash", "?": "question_mark"}
_PANES = ("library", "drafts")
_MODIFIERS = re.compile(r"((?:(?:ctrl|alt|shift|super)\+)*)(.+)")
_SHOWN = {"escape": "Esc", "slash": "/", "pageup": "PgUp", "pagedown": "PgDn", "delete": "Del"}
_SHOWN |= {"question_mark": "?", "underscore": "/"}  # a terminal sends Ctrl+/ as Ctrl+_


def bindings(scope: str) -> list[BindingType]:
    """A scope's default keys. A binding's id is its command's name, by which a keymap moves it."""
    target = "app" if scope == "everywhere" else "screen"
    return [
        Binding(c.keys or _no_key(name), f"{target}.command('{name}')", id=name, priority=True)
        for name, c in COMMANDS.items()
        if c.scope == scope
    ]


def _no_key(name: str) -> str:
    """Textual has no binding without a key, so this is one that nobody can press."""
    return f"unbound-{name}"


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
    """It checks the config's keys, and words them for the screen."""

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
            if key is None or (_types(key) and COMMANDS[name].scope not in _PANES):
                why = "is needed for typing" if key else "is not a key"
                self.problems.append(f"keys.{name}: {typed} {why}, so the default stays.")
                return False
        return True

    def _bind(self, name: str, key: str) -> None:
        scope = COMMANDS[name].scope
        for other, keys in self._keys.items():
            scopes = {scope, COMMANDS[other].scope}
            if key in keys and (len(scopes) == 1 or scopes & {"app", "everywhere"}):
                if other != name:
                    self.problems.append(f"{key} is bound to {other} and {name}; {other} gets it.")
                return
        self._keys[name].append(key)

    @property
    def overrides(self) -> dict[str, str]:
        """For Textual's `set_keymap`."""
        joined = {name: ",".join(keys) for name, keys in self._keys.items()}
        return {n: keys or _no_key(n) for n, keys in joined.items() if keys != COMMANDS[n].keys}

    def labels(self, name: str) -> list[str]:
        def label(key: str) -> str:
            parts = key.split("+")
            return "+".join(
                _SHOWN.get(p) or (p if p == key and len(p) == 1 else p.title()) for p in parts
            )

        return list(dict.fromkeys(map(label, self._keys[name])))

    def hint(self, name: str) -> str:
        """The shortest way to say how a command is given."""
        return (self.labels(name) or [f"/{name}"])[0]
