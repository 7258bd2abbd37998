"""The MCP servers that the config and `mcpServers` JSON files declare."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tui.base import files, text
from tui.base.errors import DeckError

_MAX_FILE_BYTES = 16 << 20
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


class Server(Struct, frozen=True):
    """Other programs' keys, such as their lists of approved tools, are ignored."""

    command: str = ""
    args: tuple[str | int, ...] = ()
    env: dict[str, str | int] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""  # only "sse", the older HTTP transport, changes anything
    disabled: bool = False
    timeout_seconds: Annotated[float, Meta(gt=0, le=86_400)] = 60
    replaces_another: bool = False  # an earlier file declares a different server under its name


# A server, or why its declaration is wrong.
Declared = dict[str, Server | str]


def declared(in_config: Mapping[str, Any], config: Path, json_files: Iterable[Path]) -> Declared:
    """Of two servers with one name, the later file's wins, and the config's wins over all.

    A file that can't be read is listed as a wrong server, under its own name.
    """
    found: Declared = {}
    for path in json_files:
        try:
            servers = _servers(read_file(path), path)
        except DeckError as error:
            servers = {path.name: str(error)}
        for name, server in servers.items():
            if isinstance(server, Server) and found.get(name, server) != server:
                server = msgspec.structs.replace(server, replaces_another=True)
            found[name] = server
    return found | _servers(in_config, config)


def read_file(path: Path) -> Mapping[str, Any]:
    """A JSON file's servers. Editors allow comments and trailing commas in these."""
    import pyjson5

    try:
        document = pyjson5.decode(files.read_text(path, _MAX_FILE_BYTES))
    except pyjson5.Json5Exception as error:
        raise DeckError(f"{path} is not valid JSON: {error.message}.") from None
    servers = isinstance(document, dict) and document.get("mcpServers", document.get("servers"))
    if not isinstance(servers, dict):
        raise DeckError(f"{path} has no mcpServers object.")
    return servers


def _servers(entries: Mapping[str, Any], source: Path) -> Declared:
    def checked(name: str, entry: object) -> Server | str:
        try:
            server = msgspec.convert(entry, Server)
        except msgspec.ValidationError as error:
            return f"{source}: the server {name} is wrong: {error}."
        if bool(server.command) == bool(server.url):
            return f"{source}: the server {name} needs either a command or a url."
        return server

    return {text.wellformed(name): checked(name, entry) for name, entry in entries.items()}


def expand(value: object) -> str:
    """Fill in ${NAME}, ${env:NAME} and ${NAME:-default}. Only so does a server get a secret."""

    def variable(found: re.Match[str]) -> str:
        if (given := os.environ.get(found[1], found[2])) is None:
            raise DeckError(f"it needs the environment variable {found[1]}, which is not set")
        return given

    return _VARIABLE.sub(variable, str(value))
