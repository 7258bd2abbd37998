"""What a released home's files hold, read without draftdeck's code, as plain values.

`described` gives a chat that draftdeck has loaded in the same form.
"""

import base64
import contextlib
import json
import re
import sqlite3

import msgspec

from tui.message import parts

# Version 1 has no parts. It keeps a reply's reasoning between these tags in its text.
_VERSION_1_REASONING = re.compile(r"<think>(.*?)</think>(.*)", re.DOTALL)


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def version(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def part(raw):
    if raw["type"] == "reasoning":
        markers = raw["notation"]["opening"], raw["notation"]["closing"]
        return "reasoning", raw["text"], raw["closed"], markers
    if raw["type"] == "image":
        data, *rows = map(base64.b64decode, (raw["data"], *raw["thumbnail"]))
        return "image", raw["name"], data, raw["digest"], raw["width"], raw["height"], tuple(rows)
    if raw["type"] == "tool_call":
        return "tool_call", raw["id"], raw["name"], raw["arguments"], raw["closed"]
    if raw["type"] == "tool_result":
        return "tool_result", raw["call_id"], raw["text"], raw["name"], raw["failed"]
    return (raw["type"], raw["name"], raw["text"]) if "name" in raw else (raw["type"], raw["text"])


def described_part(loaded):
    match loaded:
        case parts.Reasoning(text=text, closed=closed, notation=notation):
            return "reasoning", text, closed, (notation.opening, notation.closing)
        case parts.Image(name, data, digest, width, height, thumbnail):
            return "image", name, data, digest, width, height, thumbnail
        case parts.ToolCall(call_id, name, arguments, closed):
            return "tool_call", call_id, name, arguments, closed
        case parts.ToolResult(call_id, text, name, failed):
            return "tool_result", call_id, text, name, failed
        case parts.Attachment(name=name, text=text):
            return "file", name, text
        case parts.Paste(text=text):
            return "paste", text
        case parts.Text(text=text):
            return "text", text
    raise AssertionError(f"no release wrote {loaded!r}")


def _parts_of_row(row):
    if row.get("parts"):
        return [part(raw) for raw in json.loads(row["parts"])]
    if row["role"] == "assistant" and (found := _VERSION_1_REASONING.fullmatch(row["content"])):
        return [("reasoning", found[1], True, (None, None)), ("text", found[2])]
    return [("text", row["content"])]


def _chat(head, messages):
    """`messages` is by key, oldest first. The chosen branch ends at the leaf last shown."""
    parents = {message["parent"] for message in messages.values()}
    # Continuing a reply stores a longer copy, which takes its place unless it has follow-ups.
    replaced = {message["details"].get("continues") for message in messages.values()} - parents
    messages = {key: message for key, message in messages.items() if key not in replaced}
    branch = [max(messages.keys() - parents, key=lambda key: messages[key]["shown"])]
    while parent := messages[branch[0]]["parent"]:
        branch.insert(0, parent)
    return {
        **{name: head[name] for name in ("title", "system", "updated")},
        "messages": messages,
        "order": list(messages),
        "branch": branch,
    }


def _rows(path, query):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(query)]


def database_chats(path):
    """By key. In version 1, each message follows the one before it."""
    chats = {}
    for head in _rows(path, "SELECT * FROM chats"):
        messages, previous = {}, None
        for row in _rows(path, f"SELECT * FROM messages WHERE chat = {head['id']} ORDER BY id"):
            messages[row["key"]] = {
                "role": row["role"],
                "parts": _parts_of_row(row),
                "details": json.loads(row["details"]),
                "parent": row.get("parent", previous),
                "shown": row.get("shown", 0),
            }
            previous = row["key"]
        chats[head["key"]] = _chat(head, messages) | {"id": head["id"]}
    return chats


def journal_entries(folder, section):
    return [
        entry
        for path in sorted(folder.glob("*.json"))
        for entry in json.loads(path.read_bytes())[section]
    ]


def journal_chats(folder):
    """The chats that the database refused, by key."""
    chats = {}
    for head in journal_entries(folder, "chats"):
        messages = {
            raw["key"]: {name: raw[name] for name in ("role", "details", "parent", "shown")}
            | {"parts": [part(each) for each in raw["parts"]]}
            for raw in head["messages"]
        }
        chats[head["key"]] = _chat(head, messages)
    return chats


def described(chat):
    messages = {
        key: {
            "role": message.role,
            "parts": [described_part(each) for each in message.parts],
            "details": json.loads(msgspec.json.encode(message.details)),
            "parent": message.parent,
            "shown": message.shown,
        }
        for key, message in chat.tree.messages.items()
    }
    return {
        **{name: getattr(chat, name) for name in ("id", "title", "system", "updated")},
        "messages": messages,
        "order": list(messages),
        "branch": [message.key for message in chat.messages],
    }
