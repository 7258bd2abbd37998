"""OpenAI's completions: a text that is continued with no chat template."""

from collections import defaultdict

from tui.decoding.events import Round
from tui.decoding.logprobs import TokenLogprobs
from tui.engine.request import Input, TokenIds
from tui.message import deltas
from tui.prompt.infill import Infill
from tui.server.body import Body, convert
from tui.server.errors import HttpError, Json
from tui.server.protocols import openai_common
from tui.server.protocols.openai_common import Alternatives, ChoiceCount, CompletionWriter
from tui.server.protocols.writer import Event, Exchange
from tui.session.serving import ClientRequest


def read(body: Body) -> Exchange:
    prompt, choices = _prompt(body), body.take("n", ChoiceCount) or 1
    openai_common.take_format(body)
    writer = _TextCompletionWriter(choices, openai_common.wants_usage(body))
    stream = bool(body.take("stream", bool | None))
    alternatives = body.take("logprobs", Alternatives | bool | None)
    request = ClientRequest(
        prompt,
        logit_bias=body.logit_bias(),
        top_logprobs=None if alternatives is None or alternatives is False else int(alternatives),
        choices=choices,
        settings=body.settings(),
    )
    return Exchange(request, writer, stream)


def _prompt(body: Body) -> Input:
    prompt = body.take("prompt", str | list[str | int | list[int]])
    if isinstance(prompt, list) and not (prompt and isinstance(prompt[0], int)):
        if len(prompt) != 1:
            raise HttpError("One prompt a request is supported.", param="prompt")
        (prompt,) = prompt
    if suffix := body.take("suffix", str | None):
        return Infill(convert(prompt, str, "prompt"), suffix)
    if not prompt:
        raise HttpError("The prompt is empty.", param="prompt")
    return prompt if isinstance(prompt, str) else TokenIds(convert(prompt, list[int], "prompt"))


class _TextCompletionWriter(CompletionWriter):
    id_prefix, whole_object, chunk_object = "cmpl-", "text_completion", "text_completion"

    def __init__(self, choices: int, stream_usage: bool) -> None:
        super().__init__(choices, stream_usage)
        self._texts = [""] * choices
        self._logprobs: dict[int, list[tuple[int, TokenLogprobs]]] = defaultdict(list)

    def _empty(self) -> Json:
        return {"text": ""}

    def _frame(self, kind: str, choices: list[Json]) -> Json:
        cut = {"truncated": True} if self.prompt and self.prompt.truncated else {}
        return super()._frame(kind, choices) | cut

    def start(self) -> list[Event]:
        return self.heartbeat()

    def add(self, index: int, event: Round) -> list[Event]:
        self.choices[index].add(event)
        start, logprobs = len(self._texts[index]), []
        for token in event.tokens:
            if token.logprobs:
                logprobs.append((len(self._texts[index]), token.logprobs))
            self._texts[index] += deltas.content(token.deltas)
        self._logprobs[index] += logprobs
        fields = {"text": self._texts[index][start:], "logprobs": _columns(logprobs)}
        return [Event(self._chunk(index, fields))] if any(fields.values()) else []

    def _whole_choice(self, index: int) -> Json:
        return {"text": self._texts[index], "logprobs": _columns(self._logprobs[index])}


def _columns(tokens: list[tuple[int, TokenLogprobs]]) -> Json | None:
    """`tokens` have their offsets in the completion's text."""
    if not tokens:
        return None
    return {
        "tokens": [token.chosen.piece.decode(errors="replace") for _, token in tokens],
        "token_logprobs": [token.chosen.value for _, token in tokens],
        "top_logprobs": [
            {each.piece.decode(errors="replace"): each.value for each in (*token.top, token.chosen)}
            for _, token in tokens
        ],
        "text_offset": [offset for offset, _ in tokens],
    }
