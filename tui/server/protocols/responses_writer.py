"""Answering with one of OpenAI's Responses."""

import copy
import itertools
import json
from collections.abc import Mapping
from typing import NamedTuple

from tui.decoding.events import Round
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
from tui.server.errors import HttpError, Json
from tui.server.protocols.openai_common import logprob_entry
from tui.server.protocols.writer import Event, Writer, new_id

CUSTOM_KEY = "input"  # the one parameter of the function that stands for a custom tool


class DeclaredTool(NamedTuple):
    name: str | None
    namespace: str | None
    is_custom: bool


class ResponseWriter(Writer):
    """A call that is cut off gets no `response.output_item.done`, on which clients run it."""

    def __init__(self, tools: Mapping[str, DeclaredTool], echoed: Json) -> None:
        """`tools` are by the names that the model sees. `echoed` are fields of the request."""
        super().__init__()
        defaults = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        self._echoed = defaults | {key: value for key, value in echoed.items() if value is not None}
        self._tools = tools
        self._id = new_id("resp_")
        self._numbers = itertools.count()
        self._output: list[Json] = []
        self._open: Json | None = None  # the item that is being streamed
        self._arguments = ""  # of that item, if it is a call
        self._logprobs: list[Json] = []  # that no text has carried yet
        self._reasoning_tokens = 0

    def _event(self, kind: str, **fields: object) -> Event:
        name = f"response.{kind}"
        data = {"type": name, "sequence_number": next(self._numbers), **copy.deepcopy(fields)}
        return Event(data, name)

    def _item_event(self, kind: str, **fields: object) -> Event:
        place = {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}
        return self._event(kind, **place, **fields)

    def _response(self, status: str, **fields: object) -> Json:
        head = {"id": self._id, "object": "response", "created_at": self._created}
        state = {"status": status, "error": None, "incomplete_details": None, "usage": None}
        return {**head, "model": self.model, **self._echoed, **state, "output": [], **fields}

    def start(self) -> list[Event]:
        return [self._event("created", response=self._response("in_progress")), *self.heartbeat()]

    def heartbeat(self) -> list[Event]:
        return [self._event("in_progress", response=self._response("in_progress"))]

    def add(self, index: int, event: Round) -> list[Event]:
        self._logprobs += (logprob_entry(each.logprobs) for each in event.tokens if each.logprobs)
        for token in event.tokens:
            self._reasoning_tokens += any(isinstance(d, ReasoningDelta) for d in token.deltas)
        return [each for delta in self.choices[0].add(event) for each in self._events(delta)]

    def _events(self, delta: Delta) -> list[Event]:
        match delta:
            case TextDelta(text):
                is_open = self._open and self._open["type"] == "message"
                events = [] if is_open else self._start_message()
                logprobs, self._logprobs = self._logprobs, []
                self._output[-1]["content"][0]["logprobs"] += logprobs
                return [*events, self._add_text(text, logprobs=logprobs)]
            case ReasoningStart():
                item = {"type": "reasoning", "id": new_id("rs_"), "summary": [], "content": []}
                return self._start(item, {"type": "reasoning_text", "text": ""})
            case ReasoningDelta(text):
                return [self._add_text(text)]
            case ToolCallStart(call_id, name):
                return self._start_call(call_id, self._tools[name])
            case ToolCallDelta(text):
                self._arguments += text
                if self._output[-1]["type"] == "function_call":
                    self._output[-1]["arguments"] = self._arguments
                    return [self._item_event("function_call_arguments.delta", delta=text)]
            case ReasoningEnd() | ToolCallEnd():
                return self._close()
        return []

    def _start(self, item: Json, part: Json | None = None) -> list[Event]:
        events = self._close()
        self._open = item | {"status": "in_progress"}
        self._output.append(self._open)
        index = len(self._output) - 1
        events.append(self._event("output_item.added", output_index=index, item=self._open))
        if part:
            self._open["content"] = [part]
            events.append(self._item_event("content_part.added", content_index=0, part=part))
        return events

    def _start_message(self) -> list[Event]:
        item = {"type": "message", "id": new_id("msg_"), "role": "assistant", "content": []}
        part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
        return self._start(item, part)

    def _start_call(self, call_id: str, tool: DeclaredTool) -> list[Event]:
        self._arguments = ""
        item: Json = {"type": "function_call", "id": new_id("fc_"), "arguments": ""}
        if tool.is_custom:
            item = {"type": "custom_tool_call", "id": new_id("ctc_"), "input": ""}
        namespace = {"namespace": tool.namespace} if tool.namespace else {}
        return self._start({**item, "call_id": call_id, "name": tool.name, **namespace})

    def _add_text(self, text: str, **fields: object) -> Event:
        part = self._output[-1]["content"][0]
        part["text"] += text
        return self._item_event(f"{part['type']}.delta", content_index=0, delta=text, **fields)

    def _close(self, status: str = "completed") -> list[Event]:
        item, self._open = self._open, None
        if item is None:
            return []
        item["status"] = status
        if "content" in item:
            (part,) = item["content"]
            whole = {key: part[key] for key in ("text", "logprobs") if key in part}
            events = [
                self._item_event(f"{part['type']}.done", content_index=0, **whole),
                self._item_event("content_part.done", content_index=0, part=part),
            ]
        elif status != "completed":
            return []
        elif item["type"] == "function_call":
            fields = {"name": item["name"], "arguments": self._arguments}
            events = [self._item_event("function_call_arguments.done", **fields)]
        else:
            item["input"] = json.loads(self._arguments).get(CUSTOM_KEY, "")
            events = [
                self._item_event("custom_tool_call_input.delta", delta=item["input"]),
                self._item_event("custom_tool_call_input.done", input=item["input"]),
            ]
        index = len(self._output) - 1
        return [*events, self._event("output_item.done", output_index=index, item=item)]

    @property
    def _status(self) -> str:
        return "incomplete" if self.choices[0].is_cut_off else "completed"

    def finish(self) -> list[Event]:
        events = self._close(self._status)
        return [*events, self._event(self._status, response=self.whole())]

    def whole(self) -> Json:
        choice = self.choices[0]
        usage = {
            "input_tokens": choice.stats.prompt_tokens,
            "input_tokens_details": {"cached_tokens": choice.cached_tokens},
            "output_tokens": choice.stats.tokens,
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": choice.stats.prompt_tokens + choice.stats.tokens,
        }
        return self._response(
            self._status,
            output=self._output,
            usage=usage,
            incomplete_details={"reason": "max_output_tokens"} if choice.is_cut_off else None,
            timings=choice.timings(),
        )

    def failure(self, error: HttpError) -> list[Event]:
        reason = {"code": error.code or "server_error", "message": str(error)}
        return [self._event("failed", response=self._response("failed", error=reason))]
