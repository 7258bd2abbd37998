"""Answering with one of OpenAI's chat completions."""

from collections import defaultdict

from tui.decoding.events import Round
from tui.message import parts
from tui.message.deltas import (
    Delta,
    ReasoningDelta,
    ReasoningStart,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from tui.message.parts import Reasoning, Text
from tui.server.errors import Json
from tui.server.protocols.openai_common import CompletionWriter, logprob_entry
from tui.server.protocols.writer import ChoiceSoFar, Event


class ChatCompletionWriter(CompletionWriter):
    id_prefix, whole_object, chunk_object = "chatcmpl-", "chat.completion", "chat.completion.chunk"

    def __init__(self, choices: int, stream_usage: bool) -> None:
        super().__init__(choices, stream_usage)
        self._logprobs: dict[int, list[Json]] = defaultdict(list)

    def _empty(self) -> Json:
        return {"delta": {}}

    def start(self) -> list[Event]:
        opening = {"delta": {"role": "assistant", "content": ""}}
        return [Event(self._chunk(index, opening)) for index in range(len(self.choices))]

    def add(self, index: int, event: Round) -> list[Event]:
        choice = self.choices[index]
        calls, has_reasoned = len(parts.calls(choice.parts)), bool(parts.reasoning(choice.parts))
        merged: list[Json] = []
        for delta in choice.add(event):
            calls += isinstance(delta, ToolCallStart)
            if isinstance(delta, ReasoningStart):  # blocks of reasoning are a blank line apart
                delta, has_reasoned = ReasoningDelta("\n\n" if has_reasoned else ""), True
            _merge(merged, self._delta(delta, calls - 1))
        chunks = [{"delta": delta} for delta in merged]
        if logprobs := [logprob_entry(token.logprobs) for token in event.tokens if token.logprobs]:
            self._logprobs[index] += logprobs
            chunks = chunks or [self._empty()]
            chunks[-1]["logprobs"] = {"content": logprobs, "refusal": None}
        return [Event(self._chunk(index, chunk)) for chunk in chunks]

    def _delta(self, delta: Delta, call_index: int) -> Json:
        call: Json = {"index": call_index}
        match delta:
            case TextDelta(text):
                return {"content": text}
            case ReasoningDelta(text) if text:
                return {"reasoning_content": text}
            case ToolCallStart(call_id, name):
                call |= {"id": call_id, "type": "function"}
                call["function"] = {"name": name, "arguments": ""}
            case ToolCallDelta(text):
                call["function"] = {"arguments": text}
            case _:
                return {}
        return {"tool_calls": [call]}

    def _finish_reason(self, choice: ChoiceSoFar) -> str:
        if choice.is_cut_off or not parts.calls(choice.parts):
            return super()._finish_reason(choice)
        return "tool_calls"

    def _whole_choice(self, index: int) -> Json:
        reply = self.choices[index].parts
        content = "".join(part.text for part in reply if isinstance(part, Text))
        calls = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in parts.calls(reply)
        ]
        message: Json = {"role": "assistant", "content": content or (None if calls else "")}
        if blocks := [part.text for part in reply if isinstance(part, Reasoning)]:
            message["reasoning_content"] = "\n\n".join(blocks)
        if calls:
            message["tool_calls"] = calls
        logprobs = self._logprobs.get(index)
        return {"message": message, "logprobs": logprobs and {"content": logprobs, "refusal": None}}


def _merge(deltas: list[Json], new: Json) -> None:
    """Add a delta. Text joins the text of the same kind before it, so a round is few chunks."""
    if deltas and new.keys() == deltas[-1].keys() <= {"content", "reasoning_content"}:
        deltas[-1] = {key: deltas[-1][key] + text for key, text in new.items()}
    elif new:
        deltas.append(new)
