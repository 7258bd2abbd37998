"""A reply as OpenAI's objects, whole or in chunks."""

import time
import uuid

from tui.base.text import overlap
from tui.decoding.events import Round
from tui.message import parts
from tui.message.stats import Stats

Json = dict[str, object]


class CompletionResponse:
    def __init__(self, model: str, chat: bool) -> None:
        self._chat = chat
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }
        self._text = ""
        self._stats = Stats()
        self._given = {"reasoning_content": "", "content": ""}
        self._begun = False

    def add(self, event: Round) -> Json | None:
        """Gives the chunk that it makes, if any."""
        self._text += "".join(token.text for token in event.tokens)
        self._stats = event.stats
        now = self._split(event.notation) if self._chat else {"content": self._text}
        delta = {name: new for name, text in now.items() if (new := text[len(self._given[name]) :])}
        self._given |= {name: now[name] for name in delta}
        if not self._begun:
            self._begun, delta = True, {"role": "assistant", "content": "", **delta}
        return (
            self._chunk({"delta": delta} if self._chat else {"text": delta["content"]})
            if delta
            else None
        )

    def _split(self, notation: parts.Notation) -> dict[str, str]:
        """What may yet turn out to be a marker is held back."""
        goes_on = self._stats.stop_reason is None
        if goes_on and parts.OPEN.startswith(self._text.lstrip()):
            return {}
        message = parts.of_reply(self._text, notation)
        thought = parts.reasoning(message)
        reasoning = thought.text if thought else ""
        if thought and goes_on and not thought.closed:
            reasoning = reasoning[: len(reasoning) - overlap(reasoning, parts.CLOSE)]
        return {"reasoning_content": reasoning, "content": parts.answer(message)}

    def _chunk(self, choice: Json, finish_reason: str | None = None) -> Json:
        kind = "chat.completion.chunk" if self._chat else "text_completion"
        choices = [{"index": 0, **choice, "logprobs": None, "finish_reason": finish_reason}]
        return {**self._head, "object": kind, "choices": choices}

    @property
    def _finish_reason(self) -> str:
        return "stop" if self._stats.stop_reason in ("end", "stop_string") else "length"

    def last_chunks(self, with_usage: bool) -> list[Json]:
        last = self._chunk({"delta": {}} if self._chat else {"text": ""}, self._finish_reason)
        chunks = [last, last | {"choices": [], "usage": self._usage()}] if with_usage else [last]
        return [*chunks[:-1], chunks[-1] | {"timings": self._timings()}]

    def whole(self) -> Json:
        given = {name: text for name, text in self._given.items() if text or name == "content"}
        choice: Json = (
            {"message": {"role": "assistant", **given}}
            if self._chat
            else {"text": given["content"]}
        )
        return self._chunk(choice, self._finish_reason) | {
            "object": "chat.completion" if self._chat else "text_completion",
            "usage": self._usage(),
            "timings": self._timings(),
        }

    def _usage(self) -> Json:
        stats = self._stats
        return {
            "prompt_tokens": stats.prompt_tokens,
            "completion_tokens": stats.tokens,
            "total_tokens": stats.prompt_tokens + stats.tokens,
            "prompt_tokens_details": {
                "cached_tokens": stats.prompt_tokens - stats.prompt_evaluated
            },
        }

    def _timings(self) -> Json:
        """As llama.cpp's server names them."""
        stats, reading = self._stats, self._stats.seconds_to_first_token
        return {
            "cache_n": stats.prompt_tokens - stats.prompt_evaluated,
            "prompt_n": stats.prompt_evaluated,
            "prompt_ms": 1000 * reading,
            "prompt_per_second": stats.prompt_evaluated / reading if reading else 0.0,
            "predicted_n": stats.tokens,
            "predicted_ms": 1000 * sum(stats.seconds),
            "predicted_per_second": stats.tokens_per_second,
            "draft_n": stats.drafted,
            "draft_n_accepted": stats.accepted,
        }
