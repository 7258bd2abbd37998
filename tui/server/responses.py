"""A reply's rounds as OpenAI's objects, whole or in chunks."""

import time
import uuid

from tui.decoding.events import Round
from tui.message import deltas
from tui.message.deltas import ReasoningDelta, ReasoningStart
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
        self._stats = Stats()
        self._sent: dict[str, list[str]] = {"reasoning_content": [], "content": []}
        self._begun = False

    def add(self, event: Round) -> Json | None:
        """Returns the round's chunk, if it has anything to stream."""
        self._stats = event.stats
        answer = deltas.answer if self._chat else deltas.content
        new = {"reasoning_content": self._reasoning_in(event), "content": answer(event.deltas)}
        delta = {name: text for name, text in new.items() if text}
        for name, text in delta.items():
            self._sent[name].append(text)
        if not self._begun:
            self._begun, delta = True, {"role": "assistant", "content": "", **delta}
        if not delta:
            return None
        return self._chunk({"delta": delta} if self._chat else {"text": delta["content"]})

    def _reasoning_in(self, event: Round) -> str:
        """Several blocks of reasoning are a blank line apart."""
        text = ""
        for delta in event.deltas if self._chat else ():
            if isinstance(delta, ReasoningDelta):
                text += delta.text
            elif isinstance(delta, ReasoningStart) and (text or self._sent["reasoning_content"]):
                text += "\n\n"
        return text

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
        given = {
            name: "".join(sent) for name, sent in self._sent.items() if sent or name == "content"
        }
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
        """The timings, under the names that llama.cpp's server uses."""
        stats, prefill = self._stats, self._stats.seconds_to_first_token
        return {
            "cache_n": stats.prompt_tokens - stats.prompt_evaluated,
            "prompt_n": stats.prompt_evaluated,
            "prompt_ms": 1000 * prefill,
            "prompt_per_second": stats.prompt_evaluated / prefill if prefill else 0.0,
            "predicted_n": stats.tokens,
            "predicted_ms": 1000 * sum(stats.seconds),
            "predicted_per_second": stats.tokens_per_second,
            "draft_n": stats.drafted,
            "draft_n_accepted": stats.accepted,
        }
