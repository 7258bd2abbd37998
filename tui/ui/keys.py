"""Key bindings: the defaults, overridden by the config's `[keys]` table."""

import re
from collections.abc import Mapping

from textual.binding import Binding, BindingType
from textual.keys import Keys, key_to_character

from tui.base.text import suggestion
from tui.ui.commands import ALIASES, COMMANDS

_NAMED_KEYS = {key.value for key in Keys} | {"space"}
_SYNONYMS = {"esc": "escape", "return": "enter", "del": "delete", "pgup": "pageup"}
_SYNONYMS |= {"pgdn": "pagedown", "/": "slash", "?": "question_mark"}
_PANES = ("library", "drafts")
_MODIFIERS = re.compile(r"((?:(?:ctrl|alt|shift|super)\+)*)(.+)")
_LABELS = {"escape": "Esc", "slash": "/", "pageup": "PgUp", "pagedown": "PgDn", "delete": "Del"}
_LABELS |= {"question_mark": "?", "underscore": "/"}  # a terminal sends Ctrl+/ as Ctrl+_


def bindings(scope: str) -> list[BindingType]:
    """A scope's default bindings. Each id is a command's name, which a keymap uses to rebind."""
    target = "app" if scope == "everywhere" else "screen"
    return [
        Binding(
            c.keys or _placeholder_key(name), f"{target}.command('{name}')", id=name, priority=True
        )
        for name, c in COMMANDS.items()
        if c.scope == scope
    ]


def _placeholder_key(name: str) -> str:
    """A key that can't be pressed, since Textual requires every binding to have a key."""
    return f"unbound-{name}"


def _normalize(key: str) -> str | None:
    found = _MODIFIERS.fullmatch(key if len(key) == 1 else key.lower())
    if not found:
        return None
    base = _SYNONYMS.get(found[2], found[2])
    if base not in _NAMED_KEYS and not (base.isalnum() and len(base) == 1) and base not in _LABELS:
        return None
    return "+".join([*sorted(found[1].split("+")[:-1]), base])


def _is_printable(key: str) -> bool:
    return key == "space" or (key not in _NAMED_KEYS and bool(key_to_character(key)))


class Keymap:
    """Validates the config's key bindings, and gives their labels for the screen."""

    def __init__(self, remapped: Mapping[str, str]) -> None:
        self.problems: list[str] = []
        self._keys: dict[str, list[str]] = {name: [] for name in COMMANDS}
        remapped = {n if n in COMMANDS else ALIASES.get(n, n): keys for n, keys in remapped.items()}
        custom = {name: keys for name, keys in remapped.items() if self._check(name, keys)}
        defaults = {name: c.keys for name, c in COMMANDS.items() if name not in custom}
        # custom keys are bound first, so they win a clash
        for name, keys in (custom | defaults).items():
            for key in filter(None, (_normalize(key.strip()) for key in keys.split(","))):
                self._bind(name, key)

    def _check(self, name: str, keys: str) -> bool:
        if name not in COMMANDS:
            self.problems.append(f"keys.{name}: no such command.{suggestion(name, COMMANDS)}")
            return False
        for typed in filter(None, map(str.strip, keys.split(","))):
            key = _normalize(typed)
            if key is None or (_is_printable(key) and COMMANDS[name].scope not in _PANES):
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
        """The bindings that differ from the defaults, as Textual's `set_keymap` takes them."""
        joined = {name: ",".join(keys) for name, keys in self._keys.items()}
        return {
            n: keys or _placeholder_key(n) for n, keys in joined.items() if keys != COMMANDS[n].keys
        }

    def is_bound(self, key: str, name: str) -> bool:
        return key in self._keys[name]

    def labels(self, name: str) -> list[str]:
        def label(key: str) -> str:
            parts = key.split("+")
            return "+".join(
                _LABELS.get(p) or (p if p == key and len(p) == 1 else p.title()) for p in parts
            )

        return list(dict.fromkeys(map(label, self._keys[name])))

    def hint(self, name: str) -> str:
        """The label of the command's first key, or its slash command if it has no key."""
        return (self.labels(name) or [f"/{name}"])[0]
