"""Config layers: flags, profiles and the config file, each a nested dict of only what it sets."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, inspect

from tui.base.errors import DeckError
from tui.base.text import suggestion
from tui.config.settings import CONFIG_FIELDS, MIN_CONTEXT, PROFILE_FIELDS, Config, Settings

Layer = dict[str, Any]

_DEFAULTS = Config()


def flatten(layer: Mapping[str, Any]) -> dict[str, Any]:
    """The layer as a flat dict with dotted keys, such as "sampling.top_k"."""
    flat: dict[str, Any] = {}
    for key, value in layer.items():
        if isinstance(value, Mapping) and isinstance(getattr(_DEFAULTS, key, None), Struct):
            flat.update({f"{key}.{inner}": item for inner, item in value.items()})
        else:
            flat[key] = value
    return flat


def nest(flat: Mapping[str, Any]) -> Layer:
    """The inverse of `flatten`. None stands for a setting that isn't set."""
    layer: Layer = {}
    for key, value in flat.items():
        if value is not None:
            section, _, name = key.rpartition(".")
            (layer.setdefault(section, {}) if section else layer)[name] = value
    return layer


def merge(*layers: Layer) -> Layer:
    """Later layers win."""
    return nest({key: value for layer in layers for key, value in flatten(layer).items()})


def changes(before: Layer, after: Layer) -> dict[str, Any]:
    """The changed settings, by dotted key. None stands for a setting that was unset."""
    old, new = flatten(before), flatten(after)
    return {key: new.get(key) for key in old | new if new.get(key) != old.get(key)}


def apply(layer: Layer, changed: Mapping[str, Any]) -> Layer:
    """The inverse of `changes`."""
    return nest({**flatten(layer), **changed})


def check_value(key: str, value: object, label: str) -> None:
    """Raise unless `value` is valid for the setting. `label` names the setting in the message."""
    field = CONFIG_FIELDS[key]
    try:
        checked = msgspec.convert(value, field.type)
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        raise DeckError(f"{label} must be {field.expects}, not {_short_repr(value)}.") from None
    if key == "load.ctx_size" and checked and checked < MIN_CONTEXT:
        raise DeckError(f"{label} must be {field.expects}, not {checked}.")
    if key == "load.rpc" and not all(0 < int(item.split(":")[1]) < 65536 for item in checked):
        raise DeckError(f"{label} must give ports from 1 to 65535.")
    if key == "load.tensor_split" and checked and not any(checked):
        raise DeckError(f"{label} must give at least one device a share.")


def check(layer: Layer, source: str, shape: type[Settings] = Settings) -> None:
    """Raise at the first wrong key or value, naming `source` and the key."""
    known = CONFIG_FIELDS if shape is Config else PROFILE_FIELDS
    for key, value in flatten(layer).items():
        if key in known:
            check_value(key, value, f"{source}: {key}")
        elif any(name.startswith(f"{key}.") for name in known):
            raise DeckError(f"{source}: {key} must be a table, written as [{key}].")
        else:
            leaf = key.rpartition(".")[2]
            elsewhere = [name for name in known if name.rpartition(".")[2] == leaf]
            hint = f" Did you mean {elsewhere[0]}?" if elsewhere else suggestion(key, known)
            raise DeckError(f"{source}: unknown setting {key[:80]}.{hint}")


def build(*layers: Layer) -> Config:
    """The effective settings, from layers that have passed `check`."""
    return msgspec.convert(merge(*layers), Config)


def parse(key: str, typed: str) -> object:
    """Parse a value typed into a form or a flag. Empty text unsets the setting.

    Text that isn't of the setting's type is returned unparsed, for `check_value` to reject.
    """
    if not typed.strip():
        return None
    return _parse_as(inspect.type_info(PROFILE_FIELDS[key].type), typed)


def _parse_as(kind: inspect.Type, typed: str, in_list: bool = False) -> object:
    with contextlib.suppress(ValueError, msgspec.ValidationError):
        match kind:
            case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, _)):
                return _parse_as(inner, typed, in_list)
            case inspect.IntType():
                return int(typed)
            case inspect.FloatType():
                return float(typed)
            case inspect.BoolType():
                return msgspec.convert(typed.strip(), bool, strict=False)
            case inspect.VarTupleType(item_type=inner):
                items = re.split(r"(?<!\\),\s?", typed)
                plain = (item.replace("\\,", ",").replace("\\n", "\n") for item in items)
                return [_parse_as(inner, item, in_list=True) for item in plain]
    return typed if in_list else typed.strip()


def format_value(value: object) -> str:
    """The inverse of `parse`."""
    if isinstance(value, list | tuple):
        return ", ".join(str(item).replace(",", "\\,").replace("\n", "\\n") for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _short_repr(value: object) -> str:
    try:
        shown = repr(value)
    except (ValueError, RecursionError):
        return "a value that large"
    return shown if len(shown) <= 60 else shown[:57] + "..."
