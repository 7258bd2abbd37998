"""Answering with one of Anthropic's Messages."""

import json
import sys

from tui.decoding.events import Round
from tui.message import parts
from tui.message.deltas import (
    Delta,
    ReasoningDelta,
    ReasoningEnd,
    ReasoningStart,
    TextDelta,
    ToolCallDelta,
    ToolCallEnd,
    ToolCallStart,
)
from tui.message.parts import Part, Reasoning, Text, ToolCall
from tui.server.errors import HttpError, Json, anthropic_error
from tui.server.protocols.writer import Event, Writer, new_id

_SIGNATURE = "unsigned"  # some clients drop a thinking block that has none


def _event(kind: str, **fields: object) -> Event:
    return Event({"type": kind, **fields}, kind)


def _finite(digits: str) -> float:
    """JSON has no infinity, which is what 1e999 would become."""
    return max(min(float(digits), sys.float_info.max), -sys.float_info.max)


def _block(part: Part) -> Json:
    if isinstance(part, ToolCall):
        arguments = json.loads(part.arguments, parse_float=_finite)
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
    if isinstance(part, Reasoning):
        return {"type": "thinking", "thinking": part.text, "signature": _SIGNATURE}
    return {"type": "text", "text": part.text}


class MessageWriter(Writer):
    """A call that is cut off gets no `content_block_stop`, and isn't in a whole message."""

    def __init__(self) -> None:
        super().__init__()
        self._id = new_id("msg_")
        self._index = -1
        self._open: str | None = None  # the type of the block that is being streamed

    def _message(self, content: list[Json], usage: Json) -> Json:
        head = {"id": self._id, "type": "message", "role": "assistant", "model": self.model}
        stop = {"stop_reason": None, "stop_sequence": None}
        return {**head, "content": content, **stop, "usage": usage}

    def start(self) -> list[Event]:
        usage = {"input_tokens": len(self.prompt.tokens) if self.prompt else 0, "output_tokens": 0}
        return [_event("message_start", message=self._message([], usage))]

    def heartbeat(self) -> list[Event]:
        return [_event("ping")]

    def add(self, index: int, event: Round) -> list[Event]:
        return [each for delta in self.choices[0].add(event) for each in self._events(delta)]

    def _events(self, delta: Delta) -> list[Event]:
        match delta:
            case TextDelta(text):
                opening = [] if self._open == "text" else self._start(Text(""))
                return [*opening, self._delta("text_delta", text=text)]
            case ReasoningStart():
                return self._start(Reasoning("", closed=False))
            case ReasoningDelta(text):
                return [self._delta("thinking_delta", thinking=text)]
            case ToolCallStart(call_id, name):
                return self._start(ToolCall(call_id, name, "{}"))
            case ToolCallDelta(text):
                return [self._delta("input_json_delta", partial_json=text)]
            case ReasoningEnd() | ToolCallEnd():
                return self._stop()
        return []

    def _start(self, empty: Part) -> list[Event]:
        events, block = self._stop(), _block(empty)
        self._index, self._open = self._index + 1, block["type"]
        return [*events, _event("content_block_start", index=self._index, content_block=block)]

    def _delta(self, kind: str, **fields: str) -> Event:
        return _event("content_block_delta", index=self._index, delta={"type": kind, **fields})

    def _stop(self) -> list[Event]:
        was_open, self._open = self._open, None
        signed = [self._delta("signature_delta", signature=_SIGNATURE)]
        stop = [_event("content_block_stop", index=self._index)] if was_open else []
        return signed + stop if was_open == "thinking" else stop

    def _ending(self) -> Json:
        choice, reason = self.choices[0], "end_turn"
        if choice.stats.stop_reason == "context_full":
            reason = "model_context_window_exceeded"
        elif choice.is_cut_off:
            reason = "max_tokens"
        elif parts.calls(choice.parts):
            reason = "tool_use"
        elif choice.stop_string is not None:
            reason = "stop_sequence"
        return {"stop_reason": reason, "stop_sequence": choice.stop_string}

    def _usage(self) -> Json:
        choice = self.choices[0]
        return {
            "input_tokens": choice.stats.prompt_evaluated,
            "cache_read_input_tokens": choice.cached_tokens,
            "cache_creation_input_tokens": 0,
            "output_tokens": choice.stats.tokens,
        }

    def _timings(self) -> Json:
        return {"timings": self.choices[0].timings()}

    def finish(self) -> list[Event]:
        return [
            *([] if self._open == "tool_use" else self._stop()),
            _event("message_delta", delta=self._ending(), usage=self._usage(), **self._timings()),
            _event("message_stop"),
        ]

    def whole(self) -> Json:
        whole = (p for p in self.choices[0].parts if not isinstance(p, ToolCall) or p.closed)
        message = self._message(list(map(_block, whole)), self._usage())
        return message | self._ending() | self._timings()

    def failure(self, error: HttpError) -> list[Event]:
        return [Event(anthropic_error(error), "error")]
