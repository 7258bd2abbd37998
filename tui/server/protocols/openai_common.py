"""What OpenAI's chat completions, completions and Responses share."""

from abc import abstractmethod
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from tui.decoding.logprobs import Logprob, TokenLogprobs
from tui.server.body import Body
from tui.server.errors import HttpError, Json
from tui.server.protocols.writer import ChoiceSoFar, Event, Writer, new_id

ChoiceCount = Annotated[int, Meta(ge=1, le=128)] | None
Alternatives = Annotated[int, Meta(ge=0, le=20)]


class _StreamOptions(Struct):
    include_usage: bool | None = False


class Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] | None = None
    schema: dict[str, Any] | None = None  # where Responses and llama.cpp's clients put it


def set_format(body: Body, wanted: Format | None) -> None:
    """A `json_schema` with no `schema` asks for any object."""
    if wanted is None or wanted.type == "text":
        if wanted:
            body.set_schema(None)
        return
    wrapper = wanted.json_schema or {}
    schema = wrapper.get("schema", wanted.schema)
    is_misplaced = schema is None and wrapper.keys() & {"type", "properties", "$ref", "anyOf"}
    if is_misplaced or not isinstance(schema, dict | None):
        words = "response_format must hold its schema as an object, under json_schema.schema."
        raise HttpError(words, param="response_format")
    body.set_schema(schema or {"type": "object"})


def take_format(body: Body) -> None:
    if (schema := body.take("json_schema", dict[str, Any] | None)) is not None:  # llama.cpp's
        body.set_schema(schema or {"type": "object"})
    set_format(body, body.take("response_format", Format | None))


def wants_usage(body: Body) -> bool:
    options = body.take("stream_options", _StreamOptions | None)
    return bool(options and options.include_usage)


def logprob_entry(token: TokenLogprobs) -> Json:
    def entry(each: Logprob) -> Json:
        text = each.piece.decode(errors="replace")
        return {"token": text, "logprob": each.value, "bytes": list(each.piece)}

    return {**entry(token.chosen), "top_logprobs": list(map(entry, token.top))}


class CompletionWriter(Writer):
    """The frame around the choices of a chat completion or a completion."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, choices: int, stream_usage: bool) -> None:
        super().__init__(choices)
        self._id = new_id(self.id_prefix)
        self._stream_usage = stream_usage

    @abstractmethod
    def _empty(self) -> Json:
        """A chunk's choice that adds nothing."""

    @abstractmethod
    def _whole_choice(self, index: int) -> Json: ...

    def _finish_reason(self, choice: ChoiceSoFar) -> str:
        return "length" if choice.is_cut_off else "stop"

    def _frame(self, kind: str, choices: list[Json]) -> Json:
        head = {"id": self._id, "created": self._created, "model": self.model}
        return {**head, "object": kind, "choices": choices}

    def _chunk(self, index: int, fields: Json) -> Json:
        choice = {"index": index, "logprobs": None, "finish_reason": None, **fields}
        return self._frame(self.chunk_object, [choice])

    def heartbeat(self) -> list[Event]:
        return [Event(self._chunk(0, self._empty()))]

    def finish(self) -> list[Event]:
        chunks = [
            self._chunk(index, {**self._empty(), "finish_reason": self._finish_reason(choice)})
            for index, choice in enumerate(self.choices)
        ]
        if self._stream_usage:
            chunks.append(self._frame(self.chunk_object, []) | {"usage": self._usage()})
        chunks[-1]["timings"] = self.choices[0].timings()
        return [*map(Event, chunks), Event("[DONE]")]

    def whole(self) -> Json:
        choices = [
            {"index": index, **self._whole_choice(index), "finish_reason": self._finish_reason(one)}
            for index, one in enumerate(self.choices)
        ]
        totals = {"usage": self._usage(), "timings": self.choices[0].timings()}
        return self._frame(self.whole_object, choices) | totals

    def _usage(self) -> Json:
        first = self.choices[0]
        written = sum(choice.stats.tokens for choice in self.choices)
        return {
            "prompt_tokens": first.stats.prompt_tokens,
            "completion_tokens": written,
            "total_tokens": first.stats.prompt_tokens + written,
            "prompt_tokens_details": {"cached_tokens": first.cached_tokens},
        }
