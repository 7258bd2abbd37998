"""A model's own default settings, which the config, the profile and the flags override."""

import contextlib
from collections.abc import Mapping

from tui.base.errors import DeckError
from tui.config import layers
from tui.config.settings import MAX_LOOKBACK
from tui.library.info import Default

_GGUF_KEYS = {
    "general.sampling.temp": "sampling.temperature",
    "general.sampling.top_k": "sampling.top_k",
    "general.sampling.top_p": "sampling.top_p",
    "general.sampling.min_p": "sampling.min_p",
    "general.sampling.penalty_repeat": "sampling.repeat_penalty",
    "general.sampling.penalty_last_n": "sampling.repeat_last_n",
}
_SAME_NAMES = (
    *("temperature", "top_k", "top_p", "min_p", "seed", "stop"),
    *("repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty"),
)
_OLLAMA_KEYS = {
    **{name: f"sampling.{name}" for name in _SAME_NAMES},
    "num_predict": "sampling.max_tokens",
    "num_ctx": "load.ctx_size",
    "system": "system",
}
# llama.cpp and Ollama use negative numbers for "no limit". These are draftdeck's equivalents.
_IF_NEGATIVE = {
    "sampling.top_k": 0,
    "sampling.repeat_last_n": MAX_LOOKBACK,
    "sampling.max_tokens": -1,
}


def from_gguf(metadata: Mapping[str, object]) -> tuple[Default, ...]:
    return _to_settings(metadata, _GGUF_KEYS)


def from_ollama(parameters: Mapping[str, object]) -> tuple[Default, ...]:
    return _to_settings(parameters, _OLLAMA_KEYS)


def _to_settings(given: Mapping[str, object], keys: Mapping[str, str]) -> tuple[Default, ...]:
    """Invalid values are skipped, so that the model still runs."""
    found = []
    for name, key in keys.items():
        value = given.get(name)
        if isinstance(value, list):
            value = tuple(value)
        elif isinstance(value, float):
            value = float(f"{value:.6g}")  # in single precision, 0.6 is 0.60000002
        elif isinstance(value, int) and value < 0:
            value = _IF_NEGATIVE.get(key, value)
        if isinstance(value, int | float | str | tuple):
            with contextlib.suppress(DeckError):
                layers.check_value(key, value, key)
                found.append(Default(key, value))
    return tuple(found)
