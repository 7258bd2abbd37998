"""Themes: TOML files of eleven colours."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.color import ColorSystem
from rich.style import Style
from textual.color import Color, ColorParseError
from textual.theme import Theme

from tui.base.errors import DeckError
from tui.base.text import suggestion
from tui.store.documents import read_toml
from tui.ui import colours, terminal

DEFAULT, TERMINAL = "dark", "terminal"
ROLES = ["background", "surface", "foreground", "muted", "border", "accent"]
ROLES += ["draft", "lookup", "success", "warning", "error"]

_PACKAGE = Path(__file__).parents[1]
_BUILT_IN = _PACKAGE / "themes" if (_PACKAGE / "themes").is_dir() else _PACKAGE.parent / "themes"


@dataclass(frozen=True, eq=False)
class Palette:
    name: str
    dark: bool
    colors: dict[str, Color]

    @functools.cached_property
    def styles(self) -> dict[str, Style]:
        styles = {role: Style(color=color.rich_color) for role, color in self.colors.items()}
        styles["surface"] = Style(bgcolor=self.colors["surface"].rich_color)
        styles["strong"] = styles["accent"] + Style(bold=True)
        return styles

    def __getitem__(self, role: str) -> Style:
        return self.styles[role]

    def theme(self) -> "DeckTheme":
        css = {role: color.css for role, color in self.colors.items()}
        ansi = self.colors["background"].ansi is not None
        variables = {
            "border-blurred": css["border"],
            "muted": css["muted"],
            "input-cursor-background": css["background"],
            "input-cursor-foreground": css["foreground"],
            "input-cursor-text-style": "reverse",
        }
        if ansi:
            variables |= {"ansi-background": "ansi_black", "ansi-foreground": "ansi_white"}
        same = ("background", "surface", "foreground", "success", "warning", "error", "accent")
        chosen = {role: css[role] for role in same}
        theme = DeckTheme(
            f"deck-{id(self)}",  # a file's name may not be a valid CSS class
            css["accent"],
            dark=self.dark,
            ansi=ansi,
            variables=variables,
            panel=css["surface"],
            **chosen,  # type: ignore[arg-type]
        )
        theme.palette = self
        return theme


class DeckTheme(Theme):
    """A Textual theme that carries its palette, so that any widget can get the palette."""

    palette: Palette


def _parse(document: dict[str, Any], path: Path, known: dict[str, Palette]) -> Palette:
    """Colours that a theme leaves out come from the dark or the light theme."""
    dark, given = document.pop("dark", True), document.pop("colors", {})
    if not isinstance(dark, bool) or not isinstance(given, dict):
        raise DeckError(f"{path}: dark must be true or false, and colors must be a table.")
    for key in (*document, *(role for role in given if role not in ROLES)):
        hint = suggestion(key, ("dark", "colors") if key in document else ROLES)
        raise DeckError(f"{path}: unknown setting {key[:80]}.{hint}")
    base = known.get(DEFAULT if dark else "light")
    colors = dict(base.colors) if base else {}
    for role, value in given.items():
        try:
            colors[role] = Color.parse(value.strip()).clamped._replace(a=1.0)
            if value.startswith("ansi_"):
                colors[role] = Color.parse(value)
        except (ColorParseError, AttributeError, ValueError, OverflowError):
            raise DeckError(f'{path}: colors.{role} must be a colour such as "#5fafff".') from None
    return Palette(path.stem, dark, colors)


def load(folder: Path) -> tuple[dict[str, Palette], list[str]]:
    """Return the built-in and user themes, and an error for each file that can't be loaded."""
    palettes: dict[str, Palette] = {}
    problems = []
    for path in sorted(_BUILT_IN.glob("*.toml")):
        document = tomllib.loads(path.read_text(encoding="utf-8"))
        del document["version"]
        palettes[path.stem] = _parse(document, path, palettes)
    for path in sorted(folder.glob("*.toml")):
        try:
            palettes[path.stem] = _parse(read_toml(path), path, palettes)
        except DeckError as error:
            problems.append(str(error))
    return palettes, problems


def palette_named(palettes: dict[str, Palette], name: str) -> Palette:
    if name not in palettes:
        raise DeckError(f"There is no theme {name}. There are: {', '.join(palettes)}.")
    return palettes[name]


def initial_palette(
    palettes: dict[str, Palette], flag: str | None, chosen: str | None, problems: list[str]
) -> Palette:
    """The theme from --theme, else the saved one, else a default that suits the terminal."""
    if flag:
        return palette_named(palettes, flag)
    system = colours.system_of(terminal.environment)
    fallback = TERMINAL if system == ColorSystem.STANDARD else DEFAULT
    try:
        return palette_named(palettes, chosen or fallback if system else TERMINAL)
    except DeckError as error:
        problems.append(str(error))
        return palettes[fallback]
