"""Every setting with its range and its meaning, and the checking of values against them.

Flags, profiles and the config are all layers: nested dictionaries that hold only what was set.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from tui.errors import DeckError
from tui.text import suggestion

Layer = dict[str, Any]

OFF = "off"
LOOKUP = "lookup"
MAX_WIDTH = 32
MIN_CONTEXT = 16
MAX_MESSAGE_BYTES = 4 << 20
DEFAULT_CONTEXT = 8192


def _doc(expects: str, meaning: str) -> Meta:
    return Meta(title=expects, description=meaning)


_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Layers = Annotated[int, Meta(ge=-1, le=100_000)]
_Name = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"\A[^\x00]*\Z")]
_Endpoint = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_.-]{1,253}:[0-9]{1,5}\Z")]
_FRACTION = "a number from 0 to 1"
_PENALTY = "a number from -2 to 2"
_SWITCH = "true or false"
_LAYERS = "a whole number, or -1 for all"


class Sampling(Struct, frozen=True, kw_only=True):
    temperature: Annotated[
        float, Meta(ge=0, le=100), _doc("a number from 0 to 100", "0 always takes the top token")
    ] = 0.8
    top_k: Annotated[
        int, Meta(ge=0, le=1 << 30), _doc("a whole number, 0 or more", "tokens kept; 0 keeps all")
    ] = 40
    top_p: Annotated[_Fraction, _doc(_FRACTION, "probability mass kept; 1 keeps all")] = 0.95
    min_p: Annotated[_Fraction, _doc(_FRACTION, "least chance, as a share of the best")] = 0.05
    repeat_penalty: Annotated[
        float, Meta(ge=0.1, le=10), _doc("a number from 0.1 to 10", "above 1 discourages repeats")
    ] = 1.0
    presence_penalty: Annotated[_Penalty, _doc(_PENALTY, "for a token seen recently")] = 0.0
    frequency_penalty: Annotated[_Penalty, _doc(_PENALTY, "for each recent sighting")] = 0.0
    repeat_last_n: Annotated[
        int, Meta(ge=0, le=65536), _doc("a whole number up to 65536", "tokens the penalties see")
    ] = 64
    seed: Annotated[
        int,
        Meta(ge=-1, le=(1 << 63) - 1),
        _doc("a whole number, or -1", "-1 draws a new one for each reply"),
    ] = -1
    max_tokens: Annotated[
        int,
        Meta(ge=-1, le=1 << 30),
        _doc("a whole number, or -1", "longest reply; -1 sets no limit"),
    ] = -1
    stop: Annotated[
        tuple[Annotated[str, Meta(min_length=1, max_length=1024)], ...],
        Meta(max_length=64),
        _doc("a list of up to 64 strings, none empty", "text that ends a reply"),
    ] = ()


class Speculation(Struct, frozen=True, kw_only=True):
    lookup: Annotated[bool, _doc(_SWITCH, "guess from earlier text beside the draft")] = True
    draft_tokens: Annotated[
        Annotated[int, Meta(ge=1, le=1024)] | None,
        _doc("a whole number from 1 to 1024", "always guess up to this many; unset adapts"),
    ] = None
    exact: Annotated[
        bool | None, _doc(_SWITCH, "true insists on identical text; false allows any width")
    ] = None


class Prompting(Struct, frozen=True, kw_only=True):
    template: Annotated[
        Annotated[str, Meta(min_length=1)] | None,
        _doc("Jinja text or a file's path", "replaces the model's chat template"),
    ] = None
    thinking: Annotated[bool | None, _doc(_SWITCH, "for models that can reason first")] = None


class Load(Struct, frozen=True, kw_only=True):
    ctx_size: Annotated[
        Annotated[int, Meta(ge=MIN_CONTEXT, le=1 << 24)] | None,
        _doc(
            f"a whole number from {MIN_CONTEXT} to 16777216",
            f"context in tokens; unset is at most {DEFAULT_CONTEXT}",
        ),
    ] = None
    threads: Annotated[
        Annotated[int, Meta(ge=1, le=512)] | None,
        _doc("a whole number from 1 to 512", "unset uses the cores that are ours"),
    ] = None
    gpu_layers: Annotated[_Layers | None, _doc(_LAYERS, "target layers on the GPU")] = None
    draft_gpu_layers: Annotated[_Layers | None, _doc(_LAYERS, "draft layers on the GPU")] = None
    devices: Annotated[
        tuple[_Name, ...], _doc("a list of device names", "as doctor lists them, or none")
    ] = ()
    tensor_split: Annotated[
        tuple[Annotated[float, Meta(ge=0, le=1e9)], ...],
        Meta(max_length=16),
        _doc("a list of up to 16 numbers, 0 or more", "each device's share of the layers"),
    ] = ()
    cache_type: Annotated[
        Literal["f16", "q8_0", "q4_0"], _doc("f16, q8_0 or q4_0", "precision of the target's cache")
    ] = "f16"
    kernels: Annotated[
        Literal["auto", "own", "stock"],
        _doc("auto, own or stock", "CPU kernels: draftdeck's own, or llama.cpp's"),
    ] = "auto"
    rpc: Annotated[
        tuple[_Endpoint, ...],
        Meta(max_length=15),
        _doc("a list of HOST:PORT", "workers that hold part of the target"),
    ] = ()
    draft_memory_mb: Annotated[
        int,
        Meta(ge=0, le=1 << 24),
        _doc("a whole number, 0 or more", "for keeping idle drafts loaded"),
    ] = 2048


class Settings(Struct, frozen=True, kw_only=True):
    """What a profile holds."""

    target: Annotated[_Name | None, _doc("a path, a name or owner/repo", "the model")] = None
    draft: Annotated[_Name | None, _doc(f'a model, "{LOOKUP}" or "{OFF}"', "who guesses ahead")] = (
        None
    )
    system: Annotated[str | None, _doc("a string", "the system prompt")] = None
    sampling: Sampling = Sampling()
    speculation: Speculation = Speculation()
    prompt: Prompting = Prompting()
    load: Load = Load()


class Config(Settings, frozen=True, kw_only=True):
    """What the config holds: defaults for every profile, and the app's own settings."""

    model_dirs: Annotated[tuple[_Name, ...], _doc("a list of folders", "searched for models")] = ()
    theme: Annotated[_Name, _doc("a theme's name", "used until one is chosen in the app")] = "dark"
    ascii: Annotated[bool | None, _doc(_SWITCH, "draw with ASCII only")] = None
    keys: Annotated[dict[str, str], _doc("a table of strings", "action = keys")] = {}


@dataclass(frozen=True)
class Field:
    """One setting, under its dotted key."""

    key: str
    type: Any
    expects: str
    meaning: str


def fields(shape: type[Struct], prefix: str = "") -> Iterator[Field]:
    for field in msgspec.structs.fields(shape):
        if isinstance(field.default, Struct):
            yield from fields(type(field.default), f"{field.name}.")
        else:
            doc = get_args(field.type)[-1]
            yield Field(prefix + field.name, field.type, doc.title, doc.description)


_FIELDS = {shape: {field.key: field for field in fields(shape)} for shape in (Settings, Config)}


def flatten(layer: Mapping[str, Any]) -> dict[str, Any]:
    """A layer by dotted keys."""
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
    """What differs, by dotted keys. None stands for a setting that was unset."""
    old, new = flatten(before), flatten(after)
    return {key: new.get(key) for key in old | new if new.get(key) != old.get(key)}


def check_value(key: str, value: object, label: str, shape: type[Settings] = Settings) -> None:
    """Raise unless `value` suits the setting. `label` is what the message calls it."""
    field = _FIELDS[shape][key]
    try:
        checked = msgspec.convert(value, field.type)
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        raise DeckError(f"{label} must be {field.expects}, not {_brief(value)}.") from None
    if key == "load.rpc" and not all(0 < int(item.split(":")[1]) < 65536 for item in checked):
        raise DeckError(f"{label} must give ports from 1 to 65535.")
    if key == "load.tensor_split" and checked and not any(checked):
        raise DeckError(f"{label} must give at least one device a share.")


def check(layer: Layer, source: str, shape: type[Settings] = Settings) -> None:
    """Raise at the first wrong key or value, naming `source` and the key."""
    known = _FIELDS[shape]
    for key, value in flatten(layer).items():
        if key in known:
            check_value(key, value, f"{source}: {key}", shape)
        elif any(name.startswith(f"{key}.") for name in known):
            raise DeckError(f"{source}: {key} must be a table, written as [{key}].")
        else:
            leaf = key.rpartition(".")[2]
            elsewhere = [name for name in known if name.rpartition(".")[2] == leaf]
            hint = f" Did you mean {elsewhere[0]}?" if elsewhere else suggestion(key, known)
            raise DeckError(f"{source}: unknown setting {key[:80]}.{hint}")


def build(*layers: Layer) -> Config:
    """The settings in force, from checked layers."""
    return msgspec.convert(merge(*layers), Config)


def parse(key: str, typed: str) -> object:
    """A value as someone types it into a form or a flag. Empty text unsets the setting."""
    if not typed.strip():
        return None
    expects = _FIELDS[Settings][key].expects
    value: object = typed.strip()
    if expects.startswith(("a number", "a whole number")):
        with contextlib.suppress(ValueError):
            return (float if expects.startswith("a number") else int)(typed)
    if expects.startswith("a list"):
        items = [item.replace("\\,", ",") for item in re.split(r"(?<!\\),\s?", typed)]
        value = [item.replace("\\n", "\n") if key == "sampling.stop" else item for item in items]
    try:
        return msgspec.to_builtins(
            msgspec.convert(value, _FIELDS[Settings][key].type, strict=False)
        )
    except msgspec.ValidationError:
        return value  # check_value words the refusal


def spell(value: object) -> str:
    """The inverse of `parse`."""
    if isinstance(value, list | tuple):
        return ", ".join(str(item).replace(",", "\\,").replace("\n", "\\n") for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _brief(value: object) -> str:
    try:
        shown = repr(value)
    except (ValueError, RecursionError):
        return "a value that large"
    return shown if len(shown) <= 60 else shown[:57] + "..."


_DEFAULTS = Config()
