"""llama.cpp's /infill, as llama.vim uses it."""

import contextlib
import re
from typing import Any

from msgspec import Struct

from tui.config import layers
from tui.decoding.events import Round
from tui.message import deltas
from tui.prompt.infill import Infill
from tui.server.body import Body
from tui.server.errors import Json
from tui.server.protocols.writer import Event, Exchange, Writer
from tui.session.serving import ClientRequest

_LINE_START = re.compile(r"\n([ \t]*)(?=\S)")


class _File(Struct):
    text: str
    filename: str = "file"


def read(body: Body) -> Exchange:
    infill = Infill(
        body.take("input_prefix", str | None) or "",
        body.take("input_suffix", str | None) or "",
        body.take("prompt", str | None) or "",
        [(each.filename, each.text) for each in body.take("input_extra", list[_File] | None) or ()],
    )
    for name in ("samplers", "t_max_prompt_ms", "id_slot"):  # llama.vim always sends these
        body.take(name, Any)
    writer = _InfillWriter(
        body.take("n_indent", int | None) or 0,
        body.take("t_max_predict_ms", float | None) or 0,
        body.take("response_fields", list[str] | None),
    )
    stream, bias = bool(body.take("stream", bool | None)), body.logit_bias()
    body.set_schema(None)
    settings = body.settings()
    if layers.flatten(settings).get("sampling.max_tokens") == 0:  # it only warms the cache
        settings, writer.discards = layers.apply(settings, {"sampling.max_tokens": 1}), True
    return Exchange(ClientRequest(infill, settings, logit_bias=bias), writer, stream)


class _InfillWriter(Writer):
    def __init__(self, min_indent: int, max_milliseconds: float, fields: list[str] | None) -> None:
        super().__init__()
        self.discards = False
        self._min_indent = min_indent
        self._max_milliseconds = max_milliseconds
        self._fields = fields
        self._text = ""

    def start(self) -> list[Event]:
        return self.heartbeat()

    def heartbeat(self) -> list[Event]:
        return [Event({"content": "", "stop": False})]

    def add(self, index: int, event: Round) -> list[Event]:
        self.choices[0].add(event)
        start = len(self._text)
        self._text += "" if self.discards else deltas.content(event.deltas)
        if (end := self._end(start, 1000 * sum(event.stats.seconds))) is not None:
            self._text, self.has_enough = self._text[:end], True
        return [Event({"content": new, "stop": False})] if (new := self._text[start:]) else []

    def _end(self, new: int, milliseconds: float) -> int | None:
        """Before a line that is indented too little, or at a line's end once time is up."""
        lines = _LINE_START.finditer(self._text, max(self._text.rfind("\n", 0, new), 0))
        ends = [line.end() for line in lines if len(line[1]) < self._min_indent]
        if 0 < self._max_milliseconds < milliseconds and "\n" in self._text[new:]:
            ends.append(self._text.index("\n", new) + 1)
        return min(ends, default=None)

    def finish(self) -> list[Event]:
        return [Event(self._result(""))]

    def whole(self) -> Json:
        return self._result(self._text)

    def _result(self, content: str) -> Json:
        choice = self.choices[0]
        stop_type = {"end": "eos", "stop_string": "word"}.get(choice.stats.stop_reason or "")
        result = {
            "content": content,
            "stop": True,
            "model": self.model,
            "tokens_predicted": 0 if self.discards else choice.stats.tokens,
            "tokens_evaluated": choice.stats.prompt_tokens,
            "tokens_cached": choice.stats.prompt_tokens + choice.stats.tokens,
            "truncated": bool(self.prompt and self.prompt.truncated),
            "stop_type": stop_type or "limit",
            "stopping_word": choice.stop_string or "",
            "timings": choice.timings(),
        }
        return result if not self._fields else _selected(result, self._fields)


def _selected(result: Json, paths: list[str]) -> Json:
    """Each path, such as "timings/prompt_n", becomes a key."""
    selected = {}
    for path in paths:
        value: Any = result
        with contextlib.suppress(KeyError, TypeError):
            for key in path.split("/"):
                value = value[key]
            selected[path] = value
    return selected
