"""Reading a request for one of OpenAI's Responses. Nothing is stored between requests."""

import json
from typing import Any, Literal

from msgspec import Struct

from tui.message import parts
from tui.message.parts import Reasoning, ToolCall
from tui.prompt.prompt import ChatOptions
from tui.prompt.tools.toolset import Tool, Toolset
from tui.server import conversation
from tui.server.body import Body, convert, shortened, unsupported
from tui.server.conversation import Choice, ClientChat, Content, Verbosity
from tui.server.errors import HttpError
from tui.server.protocols import openai_common
from tui.server.protocols.openai_common import Alternatives, Format
from tui.server.protocols.responses_writer import CUSTOM_KEY, DeclaredTool, ResponseWriter
from tui.server.protocols.writer import Exchange
from tui.session.serving import ClientRequest

_TEXT_TYPES = ("input_text", "output_text", "text", "refusal", "reasoning_text", "summary_text")
_CUSTOM_SCHEMA = {
    "type": "object",
    "properties": {
        CUSTOM_KEY: {"type": "string", "description": "The tool's input, as plain text"}
    },
    "required": [CUSTOM_KEY],
}


class _ItemPart(Struct):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: Any = None
    filename: str | None = None
    file_data: str | None = None


_Content = str | list[_ItemPart] | None


class _Item(Struct):
    type: str | None = None
    role: str | None = None
    content: Any = None
    summary: Any = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    output: Any = None


class _InputFormat(Struct):
    syntax: str = ""
    definition: str = ""


class _ResponsesTool(Struct):
    type: str
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    format: _InputFormat | None = None
    tools: "list[_ResponsesTool] | None" = None


class _ResponsesToolChoice(Struct):
    type: str
    name: str = ""
    namespace: str | None = None
    mode: Literal["auto", "required"] = "auto"
    tools: "list[_ResponsesToolChoice] | None" = None


class _Reasoning(Struct):
    effort: str | None = None


class _Text(Struct):
    format: Format | None = None
    verbosity: Verbosity = None


def read(body: Body) -> Exchange:
    chat = ClientChat("input")
    if instructions := body.take("instructions", str | None):
        chat.add_system(instructions)
    given = body.take("input", str | list[_Item] | None) or []
    for item in [_Item(role="user", content=given)] if isinstance(given, str) else given:
        _add(chat, item, body)
    reasoning = body.take("reasoning", _Reasoning | None) or _Reasoning()
    body.set("prompt.reasoning_effort", reasoning.effort, "reasoning.effort")
    text = body.take("text", _Text | None) or _Text()
    openai_common.set_format(body, text.format)
    if body.take("truncation", str | None) == "auto":
        body.notes.append("truncation is ignored: a prompt that is too long is refused.")
    echoed = {
        name: body.take(name, Any) for name in ("tools", "tool_choice", "parallel_tool_calls")
    }
    toolset, declared = _toolset(echoed, body)
    alternatives = body.take("top_logprobs", Alternatives | None)
    includes_logprobs = "message.output_text.logprobs" in (body.take("include", list | None) or ())
    stream = bool(body.take("stream", bool | None))
    request = ClientRequest(
        chat.finish(body),
        options=ChatOptions(toolset, continues=False),
        instruction=conversation.instruction_for(text.verbosity),
        top_logprobs=alternatives or (0 if includes_logprobs else None),
        settings=body.settings(),
    )
    return Exchange(request, ResponseWriter(declared, echoed), stream)


def _flat_name(namespace: str | None, name: str | None) -> str:
    """The model sees a namespace's tools as plain functions."""
    return f"{namespace.rstrip('_')}__{name}" if namespace else name or ""


def _content(content: Any, body: Body) -> list[Content]:
    content = convert(content, _Content, "input")
    if not isinstance(content, list):
        return [content or ""]
    return [each for part in content for each in _part(part, body)]


def _part(part: _ItemPart, body: Body) -> list[Content]:
    if part.type == "input_file":
        return body.files.read(part.filename, part.file_data, "input")
    if part.type == "input_image":
        return [body.images.from_url(part.image_url, "input")]
    if part.type not in _TEXT_TYPES:
        return [conversation.unreadable(part.type, "input")]
    return [part.text or part.refusal]


def _add(chat: ClientChat, item: _Item, body: Body) -> None:
    call_id, name = item.call_id or "", _flat_name(item.namespace, item.name)
    match item.type or "message", item.role:
        case "message", "system" | "developer":
            chat.add_system(*_content(item.content, body))
        case "message", "user":
            chat.add_user(*_content(item.content, body))
        case "message", "assistant":
            chat.add_reply(parts.parse_think_tags(chat.text(*_content(item.content, body))))
        case "message", role:
            raise HttpError(f"There is no role {shortened(role)}.", param="input")
        case "reasoning", _:
            if reasoned := chat.text(*_content(item.content or item.summary, body)):
                chat.add_reply((Reasoning(reasoned, closed=True),))
        case "function_call", _:
            chat.add_reply((ToolCall(call_id, name, convert(item.arguments or "", str, "input")),))
        case "custom_tool_call", _:
            chat.add_reply((ToolCall(call_id, name, json.dumps({CUSTOM_KEY: item.input})),))
        case "function_call_output" | "custom_tool_call_output", _:
            chat.add_result(call_id, *_content(item.output, body))
        case "item_reference", _:
            raise unsupported(
                "item_reference", "input", " Send the item itself, with store: false."
            )
        case kind, _:
            body.notes.append(f"Items of type {shortened(kind)} are left out.")


def _toolset(given: dict[str, Any], body: Body) -> tuple[Toolset | None, dict[str, DeclaredTool]]:
    tools, declared = [], {}
    for outer in convert(given["tools"], list[_ResponsesTool] | None, "tools") or ():
        namespace = outer.name if outer.type == "namespace" else None
        for each in outer.tools or () if namespace else [outer]:
            if each.type in ("function", "custom"):
                tools.append(_tool(each, namespace, body))
                declared[tools[-1].name] = DeclaredTool(each.name, namespace, each.type == "custom")
            else:
                body.notes.append(f"The hosted tool {shortened(each.type)} is left out.")
    parallel = convert(given["parallel_tool_calls"], bool | None, "parallel_tool_calls")
    choice = convert(given["tool_choice"] or "auto", Choice | _ResponsesToolChoice, "tool_choice")
    if not isinstance(choice, _ResponsesToolChoice):
        return conversation.toolset(tools, choice, None, parallel), declared
    if choice.type == "allowed_tools":
        names = [_flat_name(each.namespace, each.name) for each in choice.tools or () if each.name]
        return conversation.toolset(tools, choice.mode, names, parallel), declared
    name = _flat_name(choice.namespace, choice.name) or choice.type
    return conversation.toolset(tools, "required", [name], parallel=False), declared


def _tool(given: _ResponsesTool, namespace: str | None, body: Body) -> Tool:
    """A custom tool takes free text, so it becomes a function of one string."""
    name = _flat_name(namespace, given.name)
    if given.type == "function":
        return conversation.tool(name, given.description, given.parameters, given.strict)
    description = given.description or ""
    if (wanted := given.format) and wanted.definition:
        description += f"\n\nThe input must fit this {wanted.syntax} grammar:\n{wanted.definition}"
        body.notes.append(f"The grammar of {shortened(name)} is shown to the model, not enforced.")
    return conversation.tool(name, description, _CUSTOM_SCHEMA, strict=False)
