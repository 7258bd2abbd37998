"""A chat, and its exported forms."""

import dataclasses
import json
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from tui.message import parts
from tui.message.parts import Text, Turn, UnknownPart
from tui.store import part_json
from tui.store.message import Message, new_key
from tui.store.title import title_of
from tui.store.tree import Tree

EXPORT_VERSION = 2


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


def _exported(message: Message, index: int) -> dict[str, object]:
    details = msgspec.to_builtins(message.details)
    if stats := message.details.stats:
        details["stats"] = dataclasses.asdict(stats)  # with its defaults
        if not stats.seconds:
            del details["stats"]["seconds"]
    is_plain = message.parts == Turn.of(message.role, message.content).parts
    fields = {
        "role": message.role,
        "content": message.content,
        "parts": None if is_plain else json.loads(part_json.encode(message.parts)),
        **details,
        **{"key": message.key, "parent": message.parent, "shown": message.shown, "index": index},
    }
    return {name: value for name, value in fields.items() if value is not None}


def as_json(chat: Chat) -> str:
    """All of a chat. `index` is the order in which its messages were written."""
    others = {key: _exported(m, at) for at, (key, m) in enumerate(chat.tree.messages.items())}
    whole = {
        **{"id": chat.id, "title": chat.title, "updated": timestamp(chat.updated)},
        "system": chat.system,
        "messages": [others.pop(key) for key in chat.tree.path],
        "other_versions": list(others.values()),
        "key": chat.key,
        "version": EXPORT_VERSION,
    }
    return json.dumps(whole, indent=2) + "\n"
