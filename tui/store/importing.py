"""Reading chats from the JSON that `chat.as_json` writes."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from tui.base import files, text
from tui.base.errors import DeckError
from tui.message import images
from tui.message.parts import Image, Mention, Part, Text, Turn
from tui.store import part_json
from tui.store.chat import EXPORT_VERSION, Chat
from tui.store.message import Details, Message, derived_key
from tui.store.title import title_of
from tui.store.tree import Tree

MAX_BYTES = 1 << 30
_Key = Annotated[str, Meta(pattern=r"\A[\w-]{1,200}\Z")]  # a chat's also names its cache file


class _Message(Details, frozen=True, kw_only=True):
    role: Literal["user", "assistant", "tool"]
    content: str
    parts: list[Any] | None = None
    key: _Key | None = None
    parent: _Key | None = None
    shown: Annotated[float, Meta(ge=0, le=1e12)] = 0
    index: int = 0


class _Export(Struct):
    messages: Annotated[list[_Message], Meta(min_length=1)]
    other_versions: list[_Message] = []
    id: int | None = None
    key: _Key | None = None
    title: str = ""
    system: str | None = None
    updated: datetime | None = None


def read_file(path: Path) -> list[Chat]:
    return read(str(path), files.read_text(path, MAX_BYTES))


def read(name: str, source: str) -> list[Chat]:
    """One chat, a list of chats, or several exports in a row. If one is wrong, none is given."""
    refusal = f"{name} is not a chat that draftdeck exported as JSON"
    try:
        found = [each for value in _values(source) for each in _listed(value)]
        if any(isinstance(each, dict) and _is_newer(each) for each in found):
            raise DeckError(f"{name} is from a newer draftdeck. Upgrade this one to import it.")
        return [_chat(msgspec.convert(each, _Export)) for each in found]
    except json.JSONDecodeError as error:
        if source.lstrip().startswith("# "):
            raise DeckError(f"{name} is Markdown. Export the chat with --json.") from None
        raise DeckError(f"{refusal}: line {error.lineno} is not valid JSON.") from None
    except images.BadImage as error:
        raise DeckError(f"{name} can't be imported: {error}") from None
    except part_json.DECODE_ERRORS as error:
        raise DeckError(f"{refusal}: {text.one_line(str(error))[:200]}.") from None


def _values(source: str) -> Iterator[Any]:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is no number")

    decoder, at = json.JSONDecoder(parse_constant=refuse), 0
    while True:
        while source[at : at + 1].isspace():
            at += 1
        if 0 < at == len(source) and not source.isspace():
            return
        value, at = decoder.raw_decode(source, at)
        yield json.loads(text.wellformed(json.dumps(value, ensure_ascii=False, allow_nan=False)))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_newer(export: dict[str, Any]) -> bool:
    return isinstance(version := export.get("version"), int) and version > EXPORT_VERSION


def _chat(export: _Export) -> Chat:
    """An older export has one branch and no keys. Its keys come from its text."""
    key = export.key or derived_key(export.id, export.messages[0].content)
    listed: list[_Message] = []
    for each in export.messages:
        parent = listed[-1].key if listed else None
        own = each.key or derived_key(parent or key, each.role, each.content)
        index = max(each.index, listed[-1].index if listed else 0)
        listed.append(replace(each, key=own, parent=parent, index=index))
    messages: dict[str, Message] = {}
    for each in sorted([*listed, *export.other_versions], key=lambda each: each.index):
        if not each.key or each.key in messages or (each.parent and each.parent not in messages):
            raise ValueError(f"the message with the index {each.index} has no place in its tree")
        messages[each.key] = _message(each, each.key)
    tree, now = Tree.of(messages.values()), time.time()
    then = export.updated and export.updated.replace(tzinfo=export.updated.tzinfo or UTC)
    updated = min(max(then.timestamp(), 0), now) if then else now
    title = export.title if export.title.strip() else title_of(tree.branch)
    return Chat(title, export.system, tree, updated, key=key)


def _message(given: _Message, key: str) -> Message:
    parts = Turn.of(given.role, given.content).parts
    if given.parts:
        parts = tuple(map(_checked, part_json.decode(json.dumps(given.parts), given.content)))
    details = Details(**{name: getattr(given, name) for name in Details.__struct_fields__})
    return Message(given.role, parts, details, key, given.parent, given.shown)


def _checked(part: Part) -> Part:
    """A file can't name one on this machine, nor give an image another's digest or size."""
    if isinstance(part, Mention):
        return Text(part.text)
    return images.from_bytes(part.name, part.data) if isinstance(part, Image) else part
