"""Finding out how a chat template handles tools, by rendering a made-up call and parsing it."""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tui.message import deltas
from tui.message.parts import ToolCall
from tui.prompt.template import ChatTemplate, TemplateMessage
from tui.prompt.tools.block_reader import START, BlockReader, CallPatterns
from tui.prompt.tools.notation import Syntax, ToolNotation
from tui.prompt.tools.notations import DESCRIBED_IN_PROMPTS, JSON_IN_TAGS, NOTATIONS
from tui.prompt.tools.parameters import Parameters
from tui.prompt.tools.reader import Mismatch, compiled
from tui.prompt.tools.toolset import Tool

_DESCRIPTION, _VALUE, _RESULT, _TEXT = "D7 probe", "V7 probe", "T7 probe", "X7 probe"
_KEY = "text"
_SCHEMA = {
    "type": "object",
    "properties": {_KEY: {"type": "string", "description": "Any text"}},
    "required": [_KEY],
}
_TOOL = Tool("probe_tool", _DESCRIPTION, _SCHEMA)


@dataclass(frozen=True)
class ToolSupport:
    """What a template shows by itself. The rest is written into its messages as text."""

    notation: ToolNotation = JSON_IN_TAGS
    is_general: bool = True  # the model isn't known to have been trained on the notation
    shows_tools: bool = False
    shows_calls: bool = False
    shows_results: bool = False
    shows_several_calls: bool = True  # in one message
    arguments_as_text: bool = False  # it takes a call's arguments as JSON text, not as a mapping
    needs_null_content: bool = False  # it shows calls only in a message with no content
    shows_text_late: bool = False  # a call's text comes after its result, and ends the turn
    moves_tools: bool = False  # it lists them before the last user's message
    drops_system: bool = False  # it leaves the system prompt out after a result
    block_tail: int = 0  # how many characters of a block follow its last value, if that is a string

    @staticmethod
    def general() -> "ToolSupport":
        """The general notation, which needs nothing of a template."""
        return ToolSupport()

    @property
    def warning(self) -> str | None:
        if self.is_general:
            return (
                "The chat template can't show these tools, so they are described in a general "
                "notation. The model may use them poorly."
            )
        if not self.shows_tools:
            return "The chat template doesn't list tools, so they are added to the system prompt."
        return None

    def syntax(self, specials: Mapping[str, int]) -> Syntax:
        return Syntax(self.notation, specials)

    def write(self, calls: Sequence[tuple[str, Mapping[str, Any]]]) -> str:
        return self.syntax({}).write(calls)

    def keeps_reasoning(self, template: ChatTemplate, variables: Mapping[str, Any]) -> bool:
        """Whether the reasoning before a call is still shown once the user has spoken again."""
        call = self.call("probe0000", _TOOL.name, {_KEY: _VALUE})
        text = template.render_probe(
            dict(variables),
            TemplateMessage("assistant", None if self.needs_null_content else "", _TEXT, (call,)),
            TemplateMessage("tool", _RESULT, call_id=call["id"], name=_TOOL.name),
            *(TemplateMessage(role, _VALUE) for role in ("assistant", "user")),
        )
        return _TEXT in (text or "")

    def marked_arguments(self, mark: str) -> dict[str, str]:
        """Arguments after whose `mark` the block ends in `block_tail` characters."""
        return {_KEY: mark}

    def call(self, call_id: str, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A call as the template takes it."""
        given = json.dumps(arguments, ensure_ascii=False) if self.arguments_as_text else arguments
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": given}}


def detect(template: ChatTemplate, specials: Mapping[str, int]) -> ToolSupport:
    prompt = _render(template, ToolSupport(), 0)
    shows_tools = _DESCRIPTION in prompt
    shows_unknown_calls = False
    for as_text, null_content in itertools.product((False, True), repeat=2):
        support = ToolSupport(arguments_as_text=as_text, needs_null_content=null_content)
        history = _render(template, support, 1)
        shows_unknown_calls |= _VALUE in history
        for notation in NOTATIONS if _VALUE in history else ():
            if (tail := _block_tail(notation, prompt, history)) is not None:
                return replace(
                    _with_quirks(template, support),
                    notation=notation,
                    is_general=False,
                    shows_tools=shows_tools,
                    shows_calls=True,
                    shows_results=_RESULT in history,
                    shows_several_calls=_render(template, support, 2).count(_VALUE) == 2,
                    block_tail=tail,
                )
    if shows_tools and not shows_unknown_calls:
        for source, notation in itertools.product((prompt, specials), DESCRIBED_IN_PROMPTS):
            if str(notation.opening) in source:
                shows_results = _RESULT in _render(template, ToolSupport(), 1)
                return ToolSupport(notation, False, shows_tools, shows_results=shows_results)
    return ToolSupport()


def _with_quirks(template: ChatTemplate, support: ToolSupport) -> ToolSupport:
    with_text = _render(template, support, 1, text=_TEXT)
    second_turn = TemplateMessage("assistant", _TEXT), TemplateMessage("user", _VALUE)
    two_turns = template.render_probe({"tools": [_TOOL.definition()]}, *second_turn) or ""
    in_loop, alone = (_render(template, support, count, system=_TEXT) for count in (1, 0))
    return replace(
        support,
        shows_text_late=with_text.find(_TEXT) > with_text.find(_RESULT) > -1,
        moves_tools=two_turns.find(_DESCRIPTION) > two_turns.find(_TEXT) > -1,
        drops_system=_TEXT in alone and _TEXT not in in_loop,
    )


def _render(
    template: ChatTemplate, support: ToolSupport, count: int, text: str = "", system: str = ""
) -> str:
    """A trial prompt with this many calls and their results. Empty if the template refuses it."""
    ids = [f"probe000{number}" for number in range(count)]
    calls = tuple(support.call(call_id, _TOOL.name, {_KEY: _VALUE}) for call_id in ids)
    reply = TemplateMessage("assistant", None if support.needs_null_content else text, calls=calls)
    results = [TemplateMessage("tool", _RESULT, call_id=i, name=_TOOL.name) for i in ids]
    more = [reply, *results] if count else []
    return template.render_probe({"tools": [_TOOL.definition()]}, *more, system=system) or ""


def _block_tail(notation: ToolNotation, prompt: str, history: str) -> int | None:
    """`ToolSupport.block_tail`, if the call in `history` parses as this notation."""
    reply_start = len(os.path.commonprefix([prompt, history]))  # noqa: RUF071
    patterns = CallPatterns(Syntax(notation, {}), {_TOOL.name: Parameters(_SCHEMA)})
    # The prompt and the history may differ only from the middle of the opening.
    for text in (START + history[reply_start:], history[history.rfind("<", 0, reply_start) :]):
        for opening in compiled(patterns.opening).finditer(text):
            block, stream = BlockReader(patterns), text[opening.start() :]
            try:
                block.read(stream, ended=True)
            except Mismatch:
                continue
            (call, *_) = deltas.apply((), block.deltas)
            if isinstance(call, ToolCall) and call.arguments == json.dumps({_KEY: _VALUE}):
                assert block.length
                return block.length - stream.index(_VALUE) - len(_VALUE)
    return None
