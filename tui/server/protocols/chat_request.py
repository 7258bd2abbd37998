"""Reading a request for one of OpenAI's chat completions."""

import json
from typing import Any, Literal

from msgspec import Struct

from tui.message import parts
from tui.message.parts import Parts, Reasoning, ToolCall
from tui.prompt.prompt import ChatOptions
from tui.prompt.tools.toolset import Toolset
from tui.server import conversation
from tui.server.body import Body, convert, shortened, unsupported
from tui.server.conversation import Choice, ClientChat, Content, Verbosity
from tui.server.errors import HttpError
from tui.server.protocols import openai_common
from tui.server.protocols.chat_writer import ChatCompletionWriter
from tui.server.protocols.openai_common import Alternatives, ChoiceCount
from tui.server.protocols.writer import Exchange
from tui.session.serving import ClientRequest

_RESERVED_VARIABLES = (
    *("messages", "tools", "add_generation_prompt", "bos_token", "eos_token"),
    "tool_call_format",  # K2 Horizon's. Calls are parsed in the template's default notation.
)
_VARIABLE_SETTINGS = {
    **dict.fromkeys(("thinking", "enable_thinking"), "prompt.thinking"),
    "reasoning_effort": "prompt.reasoning_effort",
}


class _File(Struct):
    filename: str | None = None
    file_data: str | None = None


class _ChatPart(Struct):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: Any = None
    file: _File | None = None


class _CalledFunction(Struct):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(Struct):
    function: _CalledFunction
    id: str | None = None


class _ChatMessage(Struct):
    role: str
    content: str | list[_ChatPart] | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: list[_Call] | None = None
    function_call: Any = None
    tool_call_id: str | None = None
    images: Any = None
    audio: Any = None


class _Function(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class _ChatTool(Struct):
    function: _Function


class _AllowedTools(Struct):
    tools: list[_ChatTool]
    mode: Literal["auto", "required"] = "auto"


class _ChatToolChoice(Struct):
    function: _Function | None = None
    allowed_tools: _AllowedTools | None = None


def read(body: Body) -> Exchange:
    chat = ClientChat("messages")
    for message in body.take("messages", list[_ChatMessage]):
        _add(chat, message, body)
    options = ChatOptions(_toolset(body), _variables(body), _continues(body))
    openai_common.take_format(body)
    choices = body.take("n", ChoiceCount) or 1
    writer = ChatCompletionWriter(choices, openai_common.wants_usage(body))
    stream = bool(body.take("stream", bool | None))
    alternatives = body.take("top_logprobs", Alternatives | bool | None)
    wants_logprobs = body.take("logprobs", bool | None) or alternatives
    request = ClientRequest(
        chat.finish(body),
        options=options,
        instruction=conversation.instruction_for(body.take("verbosity", Verbosity)),
        logit_bias=body.logit_bias(),
        top_logprobs=int(alternatives or 0) if wants_logprobs else None,
        choices=choices,
        settings=body.settings(),
    )
    return Exchange(request, writer, stream)


def _add(chat: ClientChat, message: _ChatMessage, body: Body) -> None:
    if message.function_call:
        raise HttpError("function_call in a message is not supported.", param="messages")
    content = _content(message, body)
    if message.role == "assistant":
        chat.add_reply(_reply(message, chat.text(*content)))
    elif message.role == "tool":
        chat.add_result(message.tool_call_id or "", *content)
    elif message.role not in ("system", "developer", "user"):
        raise HttpError(f"There is no role {shortened(message.role)}.", param="messages")
    elif message.content is None and not content:
        raise HttpError("A message has no content.", param="messages")
    else:
        (chat.add_user if message.role == "user" else chat.add_system)(*content)


def _reply(message: _ChatMessage, content: str) -> Parts:
    """Reasoning that comes with no content and no call is reasoning to continue."""
    reasoned = message.reasoning_content or message.reasoning
    given = message.tool_calls or ()
    calls = [ToolCall(c.id or "", c.function.name, _as_json(c.function.arguments)) for c in given]
    if reasoned and isinstance(reasoned, str):
        text = parts.answer(parts.parse_think_tags(content))  # some clients send it both ways
        return (Reasoning(reasoned, closed=bool(calls or text)), parts.Text(text), *calls)
    return (*parts.parse_think_tags(content), *calls)


def _as_json(arguments: str | dict[str, Any] | None) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {})


def _content(message: _ChatMessage, body: Body) -> list[Content]:
    given = message.content or []
    listed = [_ChatPart("text", given)] if isinstance(given, str) else given
    fields = [_ChatPart(name) for name in ("images", "audio") if getattr(message, name)]
    return [each for part in (*listed, *fields) for each in _part(part, body)]


def _part(part: _ChatPart, body: Body) -> list[Content]:
    if part.type == "file" and part.file:
        return body.files.read(part.file.filename, part.file.file_data, "messages")
    if part.type == "image_url":
        url = part.image_url.get("url") if isinstance(part.image_url, dict) else part.image_url
        if isinstance(url, str) and url.startswith("data:application/pdf"):
            return body.files.read(None, url, "messages")
        return [body.images.from_url(url, "messages")]
    if part.type not in ("text", "refusal"):
        return [conversation.unreadable(part.type, "messages")]
    if part.text is None and part.refusal is None:
        raise HttpError("A text part has no text.", param="messages")
    return [part.text or part.refusal or ""]


def _toolset(body: Body) -> Toolset | None:
    listed = []
    for given in body.take("tools", list[dict[str, Any]] | None) or ():
        if (kind := given.get("type", "function")) == "function":
            listed.append(convert(given, _ChatTool, "tools").function)
        elif kind == "custom":
            raise unsupported("A custom tool", "tools", " /v1/responses takes those.")
        else:
            body.notes.append(f"The hosted tool {shortened(kind)} is left out.")
    tools = [
        conversation.tool(each.name, each.description, each.parameters, each.strict)
        for each in listed
    ]
    parallel = body.take("parallel_tool_calls", bool | None)
    given_choice = body.take("tool_choice", Choice | _ChatToolChoice | None)
    choice: Choice | _ChatToolChoice = given_choice or "auto"
    if not isinstance(choice, _ChatToolChoice):
        return conversation.toolset(tools, choice, None, parallel)
    if allowed := choice.allowed_tools:
        names = (tool.function.name for tool in allowed.tools)
        return conversation.toolset(tools, allowed.mode, names, parallel)
    name = convert(choice.function and choice.function.name, str, "tool_choice")
    return conversation.toolset(tools, "required", [name], parallel=False)


def _variables(body: Body) -> dict[str, Any]:
    """Those that are settings become settings, which work with any template's spelling."""
    variables: dict[str, Any] = body.take("chat_template_kwargs", dict[str, Any] | None) or {}
    for name in list(variables):
        if name in _RESERVED_VARIABLES:
            raise unsupported(f"Setting {name} in chat_template_kwargs", "chat_template_kwargs")
        if name in _VARIABLE_SETTINGS:
            body.set(_VARIABLE_SETTINGS[name], variables.pop(name), f"chat_template_kwargs.{name}")
    return variables


def _continues(body: Body) -> bool:
    continues = body.take("continue_final_message", bool | None)
    if body.take("add_generation_prompt", bool | None) is False and not continues:
        raise unsupported(
            "add_generation_prompt: false without continue_final_message", "add_generation_prompt"
        )
    return continues is not False
