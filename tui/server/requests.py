"""Parses a request's JSON. An unsupported parameter is an error, never silently ignored."""

import json
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from tui.base.errors import DeckError
from tui.base.text import wellformed
from tui.config import layers
from tui.config.layers import Layer
from tui.message.parts import Reasoning, Turn
from tui.prompt import schema
from tui.server.errors import HttpError

_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "max_tokens", "repeat_last_n"),
    *("presence_penalty", "frequency_penalty", "repeat_penalty"),
)
_SETTINGS = {
    **{name: f"sampling.{name}" for name in _SAMPLING},
    **dict.fromkeys(("max_completion_tokens", "n_predict"), "sampling.max_tokens"),
    "reasoning_effort": "prompt.reasoning_effort",
    "reasoning_budget": "prompt.reasoning_budget",
}
# These can't change a reply.
_IGNORED = (
    *("model", "user", "metadata", "store", "service_tier", "parallel_tool_calls", "prediction"),
    *("cache_prompt", "prompt_cache_key", "safety_identifier"),
)
# Unsupported parameters are accepted with these values, which ask for the default behaviour.
_NO_OP_VALUES: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("n", "best_of", "typical_p", "repetition_penalty"), (1,)),
    **dict.fromkeys(("tools", "functions", "logit_bias", "suffix", "grammar"), ([], {}, "")),
    **dict.fromkeys(("echo", "logprobs", "top_logprobs", "ignore_eos"), (False,)),
    "add_generation_prompt": (True,),
    "tool_choice": ("none", "auto"),
    "modalities": (["text"],),
}
_SYNONYMS: dict[str, tuple[object, object]] = {"top_k": (-1, 0), "stop": ("", [])}
_UNSUPPORTED_IN_A_MESSAGE = ("tool_calls", "function_call", "images", "audio")


class _Part(msgspec.Struct):
    type: str
    text: str | None = None


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None
    reasoning_content: Any = None
    tool_calls: Any = None
    function_call: Any = None
    images: Any = None
    audio: Any = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = False


class _Schema(msgspec.Struct):
    schema: dict[str, Any]


class _Format(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None
    schema: dict[str, Any] | None = None  # where llama.cpp's clients put it


@dataclass(frozen=True)
class CompletionRequest:
    prompt: str | list[Turn]  # a string is continued as it is, with no chat template
    settings: Layer
    stream: bool
    stream_usage: bool


def _take(body: dict[str, Any], name: str, shape: Any) -> Any:
    try:
        return msgspec.convert(body.pop(name, None), shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise HttpError(f"{name} is missing or wrong: {error}.", param=name) from None


def read(data: bytes, chat: bool) -> CompletionRequest:
    try:  # unlike msgspec, json accepts the lone surrogates that an editor may send
        body = msgspec.convert(json.loads(data), dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise HttpError(f"The body is not a JSON object: {error}.") from None
    system, prompt = _conversation(body) if chat else (None, _text(body))
    stream, options = (
        _take(body, "stream", bool | None),
        _take(body, "stream_options", _StreamOptions | None),
    )
    settings = layers.nest(
        {"system": system, "sampling.json_schema": _schema(body), **_settings(body)}
    )
    for name, value in body.items():
        is_no_op = value in (None, *_NO_OP_VALUES.get(name, ())) and (name, type(value)) != (
            "logprobs",
            int,
        )
        if name not in _IGNORED and not is_no_op:
            feature = "n above 1" if name == "n" and value else name[:80]
            raise HttpError(
                f"{feature} is not supported.", param=name[:80], code="unsupported_parameter"
            )
    return CompletionRequest(
        prompt, settings, bool(stream), bool(options and options.include_usage)
    )


def _settings(body: dict[str, Any]) -> dict[str, object]:
    found = {}
    for name, key in _SETTINGS.items():
        if (value := body.pop(name, None)) is not None:
            if name in _SYNONYMS and value == _SYNONYMS[name][0]:
                value = _SYNONYMS[name][1]
            found[key] = [value] if name == "stop" and isinstance(value, str) else value
            try:
                layers.check_value(key, found[key], name)
            except DeckError as error:
                raise HttpError(str(error), param=name) from None
    return found


def _schema(body: dict[str, Any]) -> str | None:
    """The schema as JSON text, which is never mistaken for a path. "" turns the schema off."""
    wanted = _take(body, "response_format", _Format | None)
    if wanted is None or wanted.type == "text":
        return None if wanted is None else ""
    given = wanted.json_schema.schema if wanted.json_schema else wanted.schema
    if given is None and wanted.type == "json_schema":
        raise HttpError("response_format has no json_schema.", param="response_format")
    source = json.dumps(given or {"type": "object"})
    schema.grammar(source)  # reject a bad schema before the request is queued
    return source


def _text(body: dict[str, Any]) -> str:
    prompt = _take(body, "prompt", str | list[str])
    if isinstance(prompt, list) and len(prompt) != 1:
        raise HttpError("One prompt a request is supported.", param="prompt")
    if not (text := "".join(prompt)):
        raise HttpError("The prompt is empty.", param="prompt")
    return wellformed(text)


def _conversation(body: dict[str, Any]) -> tuple[str | None, list[Turn]]:
    """The system prompt, if there is one, and the turns."""
    system, turns = [], []
    for message in _take(body, "messages", list[_Message]):
        if message.role in ("tool", "function"):
            raise HttpError("Tools are not supported.", param="messages")
        for name in _UNSUPPORTED_IN_A_MESSAGE:
            if getattr(message, name):
                raise HttpError(f"{name} in a message is not supported.", param="messages")
        if message.content is None and message.role != "assistant":
            raise HttpError("A message has no content.", param="messages")
        if message.role in ("system", "developer"):
            system.append(wellformed(_content(message)))
        elif message.role in ("user", "assistant"):
            turns.append(_turn(message))
        else:
            raise HttpError(f"There is no role {message.role[:80]}.", param="messages")
    if not any(turn.role == "user" for turn in turns):
        raise HttpError("There is no message from the user.", param="messages")
    if turns[0].role != "user":  # a greeting, which templates don't allow to come first
        turns.insert(0, Turn.of("user", ""))
    return "\n\n".join(system) if system else None, turns


def _turn(message: _Message) -> Turn:
    """`reasoning_content` counts only with no `content`, where it is reasoning to continue."""
    content, reasoned = wellformed(_content(message)), message.reasoning_content
    if message.role == "assistant" and not content and reasoned and isinstance(reasoned, str):
        return Turn(message.role, (Reasoning(wellformed(reasoned), closed=False),))
    return Turn.of(message.role, content)


def _content(message: _Message) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    for part in message.content:
        if part.type != "text":
            words = f"Content of type {part.type[:80]} is not supported: only text is, not images."
            raise HttpError(words, param="messages")
        if part.text is None:
            raise HttpError("A text part has no text.", param="messages")
    return "\n".join(part.text or "" for part in message.content)
