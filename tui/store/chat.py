"""A chat, and its exported forms."""

import json
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any


def _new_key() -> str:
    return uuid.uuid4().hex


@dataclass(eq=False)
class Message:
    role: str
    content: str
    # The reply's model, draft, seed and statistics, and `spans`: [length, source, rejected].
    details: dict[str, Any] = field(default_factory=dict)
    key: str = field(default_factory=_new_key)


@dataclass(eq=False)
class Chat:
    title: str = ""
    system: str | None = None
    messages: list[Message] = field(default_factory=list)
    updated: float = field(default_factory=time.time)
    id: int | None = None  # the short number that people use; given when it is first saved
    key: str = field(default_factory=_new_key)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def as_markdown(chat: Chat) -> str:
    sections = [f"# {chat.title}"]
    if chat.system:
        sections.append(f"## System\n\n{chat.system}")
    sections += (f"## {m.role.capitalize()}\n\n{m.content}" for m in chat.messages)
    return "\n\n".join(sections) + "\n"


def as_json(chat: Chat) -> str:
    messages = [
        {
            "role": m.role,
            "content": m.content,
            **{k: v for k, v in m.details.items() if k != "spans"},
        }
        for m in chat.messages
    ]
    head = {"id": chat.id, "title": chat.title, "updated": timestamp(chat.updated)}
    return json.dumps({**head, "system": chat.system, "messages": messages}, indent=2) + "\n"
