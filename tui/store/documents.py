"""Reading and changing the TOML files that people edit by hand."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tui.base import files
from tui.base.errors import DeckError
from tui.config import layers, settings
from tui.config.layers import Layer
from tui.config.settings import Config, Settings

VERSION = 1
MAX_BYTES = 1 << 20
_MAX_DOTS = 64  # tomllib takes quadratic time and memory over the parts of a dotted key


def read_toml(path: Path) -> dict[str, Any]:
    """The document without its `version`, which must be one that this release knows."""
    try:
        content = files.read_text(path, MAX_BYTES)
        for line in content.split("\n"):
            key, equals, _ = line.partition("=")
            deep = key.count(".") > _MAX_DOTS and (equals or line.lstrip().startswith("["))
            if deep and not any(" " in part.strip() for part in key.split(".")):
                raise ValueError("a key has too many parts")
        document = tomllib.loads(content)
    except (ValueError, RecursionError) as error:
        raise DeckError(f"{path} is not valid TOML: {error}.") from None
    version = document.pop("version", VERSION)
    if type(version) is not int or version < 1:
        raise DeckError(f"{path}: version must be a whole number, such as {VERSION}.")
    if version > VERSION:
        raise DeckError(
            f"{path} has version {version}, from a newer draftdeck, and is left untouched. "
            "Upgrade to use it."
        )
    return document


def read_layer(path: Path, shape: type[Settings]) -> Layer:
    layer = read_toml(path)
    layers.check(layer, str(path), shape)
    return layer


def edited(path: Path, changes: Mapping[str, Any]) -> str:
    """The file's text with some dotted keys set, or unset by None. Comments and order stay."""
    import tomlkit  # slow to import

    document = tomlkit.parse(files.read_text(path, MAX_BYTES))
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        table = document.setdefault(section, tomlkit.table()) if section else document
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
    return tomlkit.dumps(document)


def anchored(layer: Layer, folder: Path) -> Layer:
    """The layer with its relative paths resolved against `folder`. Names are unchanged."""

    def anchor(value: str, always: bool = False) -> str:
        path = folder / files.expand(value)
        named = value in (settings.OFF, settings.LOOKUP) or value.startswith(("http:", "https:"))
        is_path = always or value.startswith(".") or os.path.isfile(path)  # noqa: PTH113
        return os.path.normpath(path) if is_path and not named else value

    flat = layers.flatten(layer)
    for key in ("target", "draft", *settings.TEXT_OR_PATH):
        if key in flat and settings.names_a_file(key, flat[key]) and "\0" not in flat[key]:
            flat[key] = anchor(flat[key])
    if "load.mmproj" in flat:
        flat["load.mmproj"] = anchor(flat["load.mmproj"], always=True)
    for key in flat.keys() & {"model_dirs", "mcp_config"}:
        flat[key] = [anchor(value, always=True) for value in flat[key]]
    return layers.nest(flat)


def read_config(path: Path) -> Layer:
    return anchored(read_layer(path, Config), path.parent) if files.exists(path) else {}
