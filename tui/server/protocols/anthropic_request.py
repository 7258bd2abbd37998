"""Reading a request for one of Anthropic's Messages."""

import json
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from tui.message import parts
from tui.message.parts import Part, Reasoning, ToolCall
from tui.prompt.prompt import ChatOptions
from tui.prompt.tools.toolset import Toolset
from tui.server import conversation
from tui.server.body import Body, convert, shortened
from tui.server.conversation import Choice, ClientChat, Content
from tui.server.protocols.anthropic_writer import MessageWriter
from tui.server.protocols.writer import Exchange
from tui.server.request_images import not_inline
from tui.session.serving import ClientRequest

_CHOICES: dict[str, Choice] = {
    "auto": "auto",
    "none": "none",
    "any": "required",
    "tool": "required",
}


class _Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None
    source: Any = None
    title: Any = None
    context: Any = None


class _Message(Struct):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


class _Tool(Struct):
    name: str = ""
    type: str | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    strict: bool | None = None


class _ToolChoice(Struct):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool | None = None


class _Thinking(Struct):
    type: str
    budget_tokens: int | None = None


class _Format(Struct):
    schema: dict[str, Any]


class _OutputConfig(Struct):
    effort: str | None = None
    format: _Format | None = None


def read(body: Body) -> Exchange:
    chat = ClientChat("messages")
    for block in _blocks(body.take("system", str | list[_Block] | None)):
        chat.add_system(*_content([block], body))
    for message in body.take("messages", list[_Message]):
        _add(chat, message, body)
    if thinking := body.take("thinking", _Thinking | None):
        body.set("prompt.thinking", thinking.type != "disabled", "thinking")
        body.set("prompt.reasoning_budget", thinking.budget_tokens, "thinking.budget_tokens")
    output = body.take("output_config", _OutputConfig | None) or _OutputConfig()
    body.set("prompt.reasoning_effort", output.effort, "output_config.effort")
    if output.format:
        body.set_schema(output.format.schema)
    stream, options = bool(body.take("stream", bool | None)), ChatOptions(_toolset(body))
    request = ClientRequest(chat.finish(body), options=options, settings=body.settings())
    return Exchange(request, MessageWriter(), stream)


def _blocks(content: str | list[_Block] | None) -> list[_Block]:
    return [_Block("text", content)] if isinstance(content, str) else content or []


def _content(blocks: list[_Block], body: Body) -> Iterator[Content]:
    for block in blocks:
        source = block.source if isinstance(block.source, dict) else {}
        if block.type == "document" and isinstance(block.context, str):
            yield block.context
        if block.type == "text":
            yield block.text
        elif source.get("type") == "text":  # a document
            yield str(source.get("data", ""))
        elif source.get("type") == "content":
            yield from _inner_content(source.get("content"), body)
        elif block.type == "search_result":
            yield from _inner_content(block.content, body)
        elif block.type == "image" and source.get("type") == "base64":
            yield body.images.from_base64(source.get("data", ""), "messages")
        elif block.type == "image":
            yield not_inline("An image's source must be base64.", "messages")
        elif block.type == "document":
            yield from body.files.read(block.title, source.get("data"), "messages")
        else:
            body.notes.append(f"Blocks of type {shortened(block.type)} are left out.")


def _inner_content(content: Any, body: Body) -> Iterator[Content]:
    return _content(_blocks(convert(content, str | list[_Block] | None, "messages")), body)


def _add(chat: ClientChat, message: _Message, body: Body) -> None:
    blocks = _blocks(message.content)
    if message.role == "assistant":
        chat.add_reply(tuple(part for block in blocks for part in _reply_parts(chat, block, body)))
        return
    for block in blocks:
        if block.type == "tool_result":
            result = list(_inner_content(block.content, body))
            if block.is_error:
                words = result.pop(0) if result and isinstance(result[0], str) else ""
                result.insert(0, f"Error: {words}")
            chat.add_result(block.tool_use_id, *result)
    others = [block for block in blocks if block.type != "tool_result"]
    if others or not blocks:
        (chat.add_user if message.role == "user" else chat.add_system)(*_content(others, body))


def _reply_parts(chat: ClientChat, block: _Block, body: Body) -> tuple[Part, ...]:
    if block.type == "thinking":
        return (Reasoning(block.thinking, closed=True),)
    if block.type == "tool_use":
        return (ToolCall(block.id, block.name, json.dumps(block.input or {}, ensure_ascii=False)),)
    return parts.parse_think_tags(chat.text(*_content([block], body)))


def _toolset(body: Body) -> Toolset | None:
    tools = []
    for each in body.take("tools", list[_Tool] | None) or ():
        if each.type in (None, "custom"):
            tools.append(
                conversation.tool(each.name, each.description, each.input_schema, each.strict)
            )
        else:
            body.notes.append(f"The tool {shortened(each.type)} has no schema, and is left out.")
    choice = body.take("tool_choice", _ToolChoice | None) or _ToolChoice()
    only = [choice.name] if choice.type == "tool" else None
    parallel = not (choice.disable_parallel_tool_use or only)
    return conversation.toolset(tools, _CHOICES[choice.type], only, parallel)
