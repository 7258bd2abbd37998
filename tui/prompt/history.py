"""From turns to the messages that a chat template takes. What it can't show is written as text."""

import itertools
import json
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tui.base.text import wellformed
from tui.message import parts
from tui.message.parts import ToolCall, ToolResult, Turn
from tui.prompt.markers import Escaper
from tui.prompt.template import TemplateMessage
from tui.prompt.tools import call_ids
from tui.prompt.tools.toolset import Tool

if TYPE_CHECKING:
    from tui.prompt.tools.detection import ToolSupport

_TOOLS_PROMPT = """# Tools

You can call these functions:

<tools>
{definitions}
</tools>

To call a function, write its name and its arguments in this form, and wait for the result:

{example}"""


def uses_tools(turns: Sequence[Turn]) -> bool:
    return any(turn.role == "tool" or parts.calls(turn.parts) for turn in turns)


def arguments_of(call: ToolCall) -> Mapping[str, Any]:
    """A client may send back a call that was cut off, or that has no arguments at all."""
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) else {"invalid_arguments": call.arguments}


def last_user_turn(turns: Sequence[Turn]) -> int:
    return max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)


class History:
    def __init__(self, escape: Escaper, support: "ToolSupport | None", late_system: bool) -> None:
        """`support` may be None for a chat that has nothing to do with tools."""
        self._escape = escape
        self._tool_support = support
        self._late_system = late_system
        self._messages: list[TemplateMessage] = []
        self._content: list[str] = []  # of the last message, in pieces
        self._call_numbers = itertools.count()

    @property
    def _support(self) -> "ToolSupport":
        assert self._tool_support
        return self._tool_support

    def messages(
        self,
        system: str | None,
        turns: Sequence[Turn],
        tools: Sequence[Tool] = (),
        marks: Mapping[int, str] | None = None,
    ) -> list[TemplateMessage]:
        """A turn whose index is in `marks` gets that text in place of its last call's arguments."""
        sections = [self._escape(system)] if system else []
        if tools and not self._support.shows_tools:
            sections.append(self._describe(tools))
        if sections:
            as_user = self._tool_support and self._tool_support.drops_system
            self._add(TemplateMessage("user" if as_user else "system", "\n\n".join(sections)))
        index = 0
        while index < len(turns):
            turn, end = turns[index], index + 1
            if turn.role == "assistant" and parts.calls(turn.parts):
                while end < len(turns) and turns[end].role == "tool":
                    end += 1
                results = list(_results(turns[index + 1 : end]))
                self._add_calls(turn, results, (marks or {}).get(index))
            elif turn.role == "tool":
                for result in _results([turn]):
                    self._add_result_as_text(result)
            else:
                role = "user" if turn.role == "system" and not self._late_system else turn.role
                text = self._escape(parts.answer(turn.parts))
                self._add(TemplateMessage(role, text, self._reasoning(turn)))
            index = end
        self._end_message()
        return self._messages

    def _reasoning(self, turn: Turn) -> str | None:
        """The template gets all of it, and decides what the model sees again."""
        reasoned = parts.reasoning(turn.parts)
        return self._escape(reasoned.text) if reasoned else None

    def _add(self, message: TemplateMessage, gap: str = "\n\n") -> None:
        """Many templates insist that roles alternate, so messages of one role are joined."""
        last = self._messages[-1] if self._messages else None
        if last and last.role == message.role != "tool" and not last.calls:
            self._messages.pop()
            reasoning = "\n\n".join(filter(None, (last.reasoning, message.reasoning)))
            message = message._replace(reasoning=reasoning or None)
            gap = gap if message.content or not message.calls else ""
            self._content += [gap, message.content or ""]
        else:
            self._end_message()
            self._content = [message.content or ""]
        self._messages.append(message)

    def _end_message(self) -> None:
        if self._messages and self._messages[-1].content is not None:
            self._messages[-1] = self._messages[-1]._replace(content="".join(self._content))

    def _describe(self, tools: Sequence[Tool]) -> str:
        definitions = (self._escape.data(tool.definition()["function"]) for tool in tools)
        return _TOOLS_PROMPT.format(
            definitions="\n".join(json.dumps(each, ensure_ascii=False) for each in definitions),
            example=self._support.write([("function_name", {"parameter": "value"})]),
        )

    def _add_calls(self, turn: Turn, results: list[ToolResult], mark: str | None) -> None:
        support, escape, calls = self._support, self._escape, parts.calls(turn.parts)
        text, reasoning = escape(parts.answer(turn.parts)), self._reasoning(turn)
        if mark is not None:  # all before the mark is discarded, and nothing may land after it
            text, reasoning = "", None
        elif support.shows_text_late:
            text, reasoning = "", "\n\n".join(filter(None, (reasoning, text)))
        unshown = dict(enumerate(results))
        places = defaultdict[str, deque[int]](deque)  # of the results, by their call's id
        for place, result in unshown.items():
            places[result.call_id].append(place)
        for group in [calls] if support.shows_several_calls else [[call] for call in calls]:
            named = [(escape.data(call.name), escape.data(arguments_of(call))) for call in group]
            ids = [self._template_id(call) for call in group]
            is_marked = mark is not None and group[-1] is calls[-1]
            if support.shows_calls:
                if is_marked:
                    named[-1] = (named[-1][0], support.marked_arguments(str(mark)))
                shown = tuple(support.call(i, *call) for i, call in zip(ids, named, strict=True))
                content = None if support.needs_null_content else text
                self._add(TemplateMessage("assistant", content, reasoning, shown))
            else:
                written = mark if is_marked else support.write(named)
                self._add(
                    TemplateMessage("assistant", f"{text}\n{written}".lstrip("\n"), reasoning)
                )
            text, reasoning = "", None
            for call, call_id, (name, _) in zip(group, ids, named, strict=True):
                if places[call.id]:
                    self._add_result(unshown.pop(places[call.id].popleft()), call_id, name)
        for result in unshown.values():  # of no call in this turn
            self._add_result_as_text(result)

    def _template_id(self, call: ToolCall) -> str:
        name, index = self._escape.data(call.name), next(self._call_numbers)
        own = self._support.notation.id_format.format(name=name, index=index)
        return own or call_ids.for_template(wellformed(call.id))

    def _add_result(self, result: ToolResult, call_id: str, name: str) -> None:
        if self._support.shows_results:
            content = self._escape.data(result.text)
            self._add(TemplateMessage("tool", content, call_id=call_id, name=name))
        else:
            self._add_result_as_text(result)

    def _add_result_as_text(self, result: ToolResult) -> None:
        content = f"<tool_response>\n{self._escape.data(result.text)}\n</tool_response>"
        self._add(TemplateMessage("user", content), gap="\n")


def _results(turns: Sequence[Turn]) -> Iterator[ToolResult]:
    """Each with the parts that follow it, such as an image's mark, on lines of their own."""
    for turn in turns:
        starts = [at for at, part in enumerate(turn.parts) if isinstance(part, ToolResult)]
        for start, end in itertools.pairwise([*starts, len(turn.parts)]):
            result = turn.parts[start]
            assert isinstance(result, ToolResult)
            texts = (parts.content([part]) for part in turn.parts[start:end])
            yield replace(result, text="\n".join(filter(None, texts)))
