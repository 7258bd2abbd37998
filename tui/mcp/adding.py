"""Declaring a server from a typed command or URL, and keeping it in `mcp.json`."""

import itertools
import json
import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tui.base import files
from tui.base.errors import DeckError
from tui.config.settings import NONE
from tui.mcp.declarations import MAX_FILE_BYTES

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_FILLER = re.compile(r"(?i)(?<![a-z0-9])(mcp|server|py|js|www|com)(?![a-z0-9])")


def entry_for(typed: str) -> dict[str, Any]:
    """A command is read as a shell would split it, with any NAME=value before it."""
    if re.match(r"(?i)https?://\S+\Z", typed):
        return {"url": typed}
    if typed.startswith(("{", '"mcpServers"')):
        raise DeckError("That is JSON. Type only its command and args, or put it in the file.")
    try:
        words = shlex.split(typed)
    except ValueError as error:
        raise DeckError(f"That is not a command: {str(error).lower()}.") from None
    env = dict(word.split("=", 1) for word in itertools.takewhile(_ASSIGNMENT.match, words))
    rest = [str(files.expand(w)) if w.startswith("~") else w for w in words]
    rest = [*itertools.dropwhile(_ASSIGNMENT.match, rest)]
    if not rest:
        raise DeckError("That has no command.")
    # Its paths must go on working when draftdeck is started in another folder.
    is_local = any(not Path(w).is_absolute() and files.exists(Path(w)) for w in rest if w)
    entry = {"command": rest[0], "args": rest[1:], "env": env, "cwd": is_local and str(Path.cwd())}
    return {key: value for key, value in entry.items() if value}


def name_for(entry: dict[str, Any], taken: Collection[str]) -> str:
    """From its host or its package: `uvx mcp-server-time` gives "time"."""
    if "url" in entry:
        word = urlsplit(entry["url"]).netloc.rpartition("@")[2].partition(":")[0]
    else:
        words = [entry.get("command", ""), *entry.get("args", ())]
        word = next((w for w in words if re.search(r"(?i)mcp|server", w)), words[0])
        word = re.sub(r"(?<=.)@.*", "", word.rpartition("/")[2])
    name = "-".join(re.findall(r"[A-Za-z0-9]+", _FILLER.sub("", word))).lower()[:30] or "server"
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in (NONE, *taken))


def keep(path: Path, name: str, entry: dict[str, Any]) -> None:
    """Only plain JSON is rewritten, since comments would be lost."""
    with files.locked(path):
        source = files.read_text(path, MAX_FILE_BYTES) if files.exists(path) else ""
        try:
            document = json.loads(source.strip() or "{}")
            is_new = document.setdefault("mcpServers", {}).setdefault(name, entry) == entry
        except (ValueError, AttributeError, RecursionError):
            is_new = False
        if not is_new:
            raise DeckError(f"To keep it, add {json.dumps({name: entry})[1:-1]} to {path}.")
        files.write_atomic(path, f"{json.dumps(document, indent=2)}\n".encode())
