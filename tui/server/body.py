"""A request's JSON, from which a protocol takes the fields that it knows.

A field that is left over is ignored and logged, unless it is known to change the reply.
"""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from tui.base.errors import DeckError
from tui.base.text import wellformed
from tui.config import layers
from tui.config.layers import Layer
from tui.config.settings import MAX_LOOKBACK
from tui.server.errors import HttpError
from tui.server.request_files import RequestFiles
from tui.server.request_images import RequestImages

_MAX_NAME_LENGTH = 80
_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "max_tokens", "repeat_last_n"),
    *("presence_penalty", "frequency_penalty", "repeat_penalty"),
)
_SETTINGS = {
    "repetition_penalty": "sampling.repeat_penalty",
    "stop_sequences": "sampling.stop",
    **{name: f"sampling.{name}" for name in _SAMPLING},
    **dict.fromkeys(
        ("max_completion_tokens", "max_output_tokens", "n_predict"), "sampling.max_tokens"
    ),
    "reasoning_effort": "prompt.reasoning_effort",
    "reasoning_budget": "prompt.reasoning_budget",
}
_SYNONYMS: dict[str, tuple[object, object]] = {
    "top_k": (-1, 0),
    "stop": ("", []),
    "repeat_last_n": (-1, MAX_LOOKBACK),
}
# These can't change a reply, and are too common to be worth a line in the log.
_HARMLESS = (
    *("model", "user", "metadata", "service_tier", "prediction"),
    *("prompt_cache_key", "prompt_cache_retention", "safety_identifier", "client_metadata"),
    *("include", "stream_options", "cache_control"),
)
# These would change the reply. They are taken only with a value that asks for nothing.
_EMPTY: tuple[object, ...] = ([], {}, "", False)
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("n", "best_of", "typical_p", "tfs_z", "length_penalty"), (1,)),
    **dict.fromkeys(("mirostat", "dry_multiplier", "xtc_probability", "dynatemp_range"), (0,)),
    **dict.fromkeys(("min_tokens", "top_a", "no_repeat_ngram_size"), (0,)),
    "top_n_sigma": (0, -1),
    **dict.fromkeys(("grammar", "echo", "ignore_eos", "use_beam_search", "chat_template"), _EMPTY),
    **dict.fromkeys(("guided_json", "guided_regex", "guided_choice", "guided_grammar"), _EMPTY),
    **dict.fromkeys(("structured_outputs", "bad_words", "allowed_token_ids"), _EMPTY),
    **dict.fromkeys(("stop_token_ids", "lora", "documents", "audio", "suffix"), _EMPTY),
    **dict.fromkeys(("tools", "functions", "mcp_servers", "background", "prompt"), _EMPTY),
    **dict.fromkeys(
        ("previous_response_id", "conversation", "logit_bias", "output_format"), _EMPTY
    ),
    "web_search_options": (),
    "modalities": (["text"],),
}
_WHY_NOT = {
    **dict.fromkeys(
        ("previous_response_id", "conversation", "background"),
        " The server stores nothing, so send the whole conversation.",
    ),
    "functions": " Send tools instead.",
    "output_format": " Send output_config.format instead.",
}


def shortened(name: object) -> str:
    return str(name)[:_MAX_NAME_LENGTH]


def convert(value: Any, shape: Any, name: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise HttpError(f"{name} is missing or wrong: {error}.", param=name) from None


def unsupported(what: str, param: str, advice: str = "") -> HttpError:
    return HttpError(f"{what} is not supported.{advice}", 400, param, "unsupported_parameter")


class Body:
    def __init__(
        self,
        data: bytes,
        may_see: bool = False,
        sees: Callable[[str | None], bool] = lambda name: False,
    ) -> None:
        """`may_see` is about any model that could answer. `sees` is about one, and may wait."""
        self.notes: list[str] = []  # for the log: what was ignored or left out
        self.images = RequestImages(may_see)
        self.files = RequestFiles(self.images, self.notes, lambda: may_see and sees(self.model))
        self._settings: dict[str, object] = {}
        try:  # unlike msgspec, json accepts the lone surrogates that an editor may send
            whole = wellformed(json.dumps(json.loads(data), ensure_ascii=False))
            self._fields: dict[str, Any] = msgspec.convert(json.loads(whole), dict[str, Any])
        except (ValueError, RecursionError) as error:
            raise HttpError(f"The body is not a JSON object: {error}.") from None
        model = self._fields.get("model")
        self.model = model if isinstance(model, str) else None
        # OpenAI's name and llama.cpp's
        self.store = False not in [
            self.take(name, bool | None) for name in ("store", "cache_prompt")
        ]

    def take(self, name: str, shape: Any) -> Any:
        return convert(self._fields.pop(name, None), shape, name)

    def set(self, key: str, value: object, name: str) -> None:
        """Set a setting, which the request calls `name`. None leaves it as it is."""
        if value is not None:
            try:
                layers.check_value(key, value, name)
            except DeckError as error:
                raise HttpError(str(error), param=name) from None
            self._settings[key] = value

    def set_schema(self, schema: Mapping[str, Any] | None) -> None:
        """As JSON text, which is never mistaken for a path. None turns the server's own off."""
        self._settings["sampling.json_schema"] = "" if schema is None else json.dumps(schema)

    def logit_bias(self) -> dict[int, float]:
        """OpenAI's mapping, or llama.cpp's list of pairs, where false bans a token."""
        shape = dict[str, float | bool] | list[tuple[int, float | bool]] | None
        given = self.take("logit_bias", shape) or {}
        biases = {}
        for token, bias in dict(given).items():
            is_id = str(token).isascii() and str(token).isdigit() and len(str(token)) < 10
            if not is_id or not -100 <= bias <= 100:
                words = "logit_bias must map token ids to numbers from -100 to 100."
                raise HttpError(words, param="logit_bias")
            biases[int(token)] = -math.inf if bias is False else float(bias)
        return biases

    def settings(self) -> Layer:
        """Call it last: it takes the sampling settings, and judges the fields that are left."""
        for name, key in _SETTINGS.items():
            value = self._fields.pop(name, None)
            if name in _SYNONYMS and value == _SYNONYMS[name][0]:
                value = _SYNONYMS[name][1]
            self.set(key, [value] if name == "stop" and isinstance(value, str) else value, name)
        for name, value in self._fields.items():
            if value is None or name in _HARMLESS:
                continue
            if name not in _UNSUPPORTED:
                self.notes.append(f"The unknown field {shortened(name)} is ignored.")
            elif value not in _UNSUPPORTED[name]:
                raise unsupported(name, name, _WHY_NOT.get(name, ""))
        return layers.nest(self._settings)
