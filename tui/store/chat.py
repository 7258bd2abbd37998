"""A chat, and its exported forms."""

import dataclasses
import json
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tui.message import parts
from tui.message.parts import Image, Text, ToolCall, ToolResult, UnknownPart
from tui.store import part_json
from tui.store.message import Message, new_key
from tui.store.title import title_of
from tui.store.tree import Tree

_NOT_ONLY_TEXT = (Image, ToolCall, ToolResult, UnknownPart)  # an export has their parts too


@dataclass(frozen=True, eq=False)
class Chat:
    title: str = ""
    system: str | None = None
    tree: Tree = field(default_factory=Tree)
    updated: float = field(default_factory=time.time)
    id: int | None = None  # the short number that people use; given when it is first saved
    key: str = field(default_factory=new_key)
    damage: str | None = None  # a warning, if what was loaded isn't what had been stored

    @property
    def messages(self) -> tuple[Message, ...]:
        """The messages of the chosen branch."""
        return self.tree.branch

    def without(self, keys: Collection[str]) -> "Chat":
        """A title that came from one of these messages goes with it."""
        tree = self.tree.without(keys)
        titles = (title_of([m]) for key, m in self.tree.messages.items() if key in keys)
        title = title_of(tree.branch) if self.title in titles else self.title
        return dataclasses.replace(self, title=title, tree=tree)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _with_placeholders(message: Message) -> str:
    return parts.content(
        Text(f"[{part.kind}]") if isinstance(part, UnknownPart) else part for part in message.parts
    )


def as_markdown(chat: Chat) -> str:
    sections = [f"# {chat.title}"]
    if chat.system:
        sections.append(f"## System\n\n{chat.system}")
    sections += (f"## {m.role.capitalize()}\n\n{_with_placeholders(m)}" for m in chat.messages)
    return "\n\n".join(sections) + "\n"


def _exported(message: Message) -> dict[str, object]:
    details = message.details
    is_more_than_text = any(isinstance(part, _NOT_ONLY_TEXT) for part in message.parts)
    stats = dataclasses.asdict(details.stats) if details.stats else None
    if stats and not stats["seconds"]:
        del stats["seconds"]
    fields = {
        "role": message.role,
        "content": message.content,
        "parts": json.loads(part_json.encode(message.parts)) if is_more_than_text else None,
        "model": details.model,
        "draft": details.draft,
        "stats": stats,
        "seed": details.seed,
    }
    return {name: value for name, value in fields.items() if value is not None}


def as_json(chat: Chat) -> str:
    head = {"id": chat.id, "title": chat.title, "updated": timestamp(chat.updated)}
    messages = [_exported(message) for message in chat.messages]
    return json.dumps({**head, "system": chat.system, "messages": messages}, indent=2) + "\n"
