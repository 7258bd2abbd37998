"""What a server's answers become. One fault in an answer doesn't cost the rest of it."""

import base64
import contextlib
import json
from collections import Counter
from typing import Any, NamedTuple

from mcp import types
from mcp.client import MCPMessage, SendNext

from tui.base import text
from tui.message import images, parts
from tui.message.parts import UNNAMED_IMAGE, Image

_MAX_IMAGES = 16  # of one result
_BLOCKS: dict[str, type[types.ContentBlock]] = {
    "text": types.TextContent,
    "image": types.ImageContent,
    "resource": types.EmbeddedResource,
    "resource_link": types.ResourceLink,
}


class CallOutcome(NamedTuple):
    text: str
    failed: bool
    images: tuple[Image, ...] = ()


async def repairing(message: MCPMessage, send: SendNext) -> dict[str, Any]:
    """Middleware, since the client refuses a whole answer for any departure from the protocol."""
    answer = await send(message)
    if message.method == "tools/list" and isinstance(tools := answer.get("tools"), list):
        named = (t for t in tools if isinstance(t, dict) and _typed(t.get("name"), str))
        return answer | {"tools": [*map(_repaired_tool, named)]}
    if message.method == "tools/call" and answer.get("resultType", "complete") == "complete":
        return _repaired_result(answer)
    return answer


def _typed(value: object, kind: type) -> Any:
    """The value, or an empty one if it has another type."""
    return value if isinstance(value, kind) else kind()


def _repaired_tool(tool: dict[str, Any]) -> dict[str, Any]:
    given = _typed(tool.get("inputSchema"), dict)
    schema = {key: value for key, value in given.items() if value is not None} | {"type": "object"}
    if "$schema" in schema:
        schema["$schema"] = str(schema["$schema"])
    if "properties" in schema:  # PHP writes an empty one as a list
        properties = _typed(schema["properties"], dict).items()
        schema["properties"] = {k: _typed(v, dict) for k, v in properties if v is not False}
    if "required" in schema:
        schema["required"] = [k for k in _typed(schema["required"], list) if isinstance(k, str)]
    description = _typed(tool.get("description"), str) or _typed(tool.get("title"), str)
    return {"name": tool["name"], "description": description, "inputSchema": schema}


def _repaired_result(result: dict[str, Any]) -> dict[str, Any]:
    content, data = result.get("content") or [], result.get("structuredContent")
    blocks = [*map(_repaired_block, content if isinstance(content, list) else [content])]
    if data is not None and not (blocks and _is_repeated(data, _typed(content, list))):
        blocks.append({"type": "text", "text": json.dumps(data, ensure_ascii=False)})
    kept = {key: result[key] for key in result.keys() & {"resultType"}}
    return kept | {"content": blocks, "isError": bool(result.get("isError"))}


def _repaired_block(block: object) -> dict[str, Any]:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    fields = _typed(block, dict)
    kind = _typed(fields.get("type"), str)
    needed = {
        k: v for k, v in fields.items() if v is not None and k not in ("annotations", "_meta")
    }
    try:
        _BLOCKS[kind].model_validate(needed)
    except KeyError:
        why = "Only text and images can be shown."
    except ValueError:
        why = "It is malformed."
    else:
        return needed
    return {"type": "text", "text": parts.left_out(kind[:40] or "content", why)}


def _is_repeated(data: object, content: list[Any]) -> bool:
    """Most servers send their data twice, as text too, but often wrapped in another way."""
    shown: list[Any] = [content]
    for block in content:
        with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
            shown.append(json.loads(block["text"]))
    return data == {} or _leaves(data) <= _leaves(shown)


def _leaves(value: object) -> Counter[str]:
    found, waiting = Counter[str](), [value]
    while waiting:
        item = waiting.pop()
        if item and isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item
        elif item is not None:
            found[repr(item)] += 1
    return found


def outcome(result: types.CallToolResult) -> CallOutcome:
    texts, pictures = list[str](), list[Image]()
    for block in result.content:
        content = _content(block, has_room=len(pictures) < _MAX_IMAGES)
        if isinstance(content, Image):
            pictures.append(content)
        else:
            texts.append(content)
    return CallOutcome(text.wellformed("\n".join(texts)), result.is_error, tuple(pictures))


def _content(block: types.ContentBlock, has_room: bool) -> str | Image:
    match block:
        case types.TextContent(text=words):
            return words
        case types.EmbeddedResource(resource=types.TextResourceContents(text=words)):
            return words
        case types.ResourceLink(uri=uri):
            return str(uri)
        case types.ImageContent(data=data):
            return _image(data, has_room)
        case types.EmbeddedResource(resource=types.BlobResourceContents(blob=data) as resource) if (
            resource.mime_type or ""
        ).startswith("image/"):
            return _image(data, has_room)
    return parts.left_out(block.type, "Only text and images can be shown.")


def _image(encoded: str, has_room: bool) -> str | Image:
    if not has_room:
        return parts.left_out("image", f"A result may have up to {_MAX_IMAGES}.")
    try:
        return images.from_bytes(UNNAMED_IMAGE, base64.b64decode(encoded))
    except (images.BadImage, ValueError) as error:
        return parts.left_out("image", str(error))
