"""The MCP servers that the config and other programs' JSON files declare.

Claude Desktop, Cursor and Cline list them under `mcpServers`, VS Code under `servers`, and opencode
under `mcp`. An entry says itself whose it is, so it can be pasted into any of those.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from tui.base import files, text
from tui.base.errors import DeckError

MAX_FILE_BYTES = 16 << 20
_MAX_SECONDS = 86_400
_CLINE_MAX_SECONDS = 3600  # other programs' `timeout` is in milliseconds
_PROGRAM_TYPES, _OPENCODE_TYPES = ("", "stdio", "local"), ("local", "remote")
_PROJECT_FOLDERS = (".vscode", ".cursor", ".opencode")
_PROJECT_FILES = (".mcp.json", "opencode.json", "opencode.jsonc")
_Value = str | bool | int | float


class Input(Struct, frozen=True):
    """A value that the user is asked for. The servers of one file share it."""

    id: str
    source: Path
    description: str = ""
    is_secret: bool = True
    default: str = ""
    options: tuple[str, ...] = ()


class Server(Struct, frozen=True):
    """Its texts hold variables until `variables.resolve` has filled them in."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    type: str = ""  # with "sse", the older HTTP transport is tried first
    disabled: bool = False
    timeout_seconds: float = 60
    workspace: Path = Path()  # the project that its file belongs to, or else the working folder
    source: Path = Path()
    inputs: tuple[Input, ...] = ()  # that its file describes
    replaces_another: bool = False  # an earlier file declares a different server under its name

    @property
    def is_opencodes(self) -> bool:
        return self.type in _OPENCODE_TYPES


# A server, or why its declaration is wrong.
Declared = dict[str, Server | str]


class ServerFailed(DeckError):
    def __init__(self, name: str, what: str, reason: str, output: str = "") -> None:
        super().__init__(f"The server {name} {what}: {reason}.")
        self.output = output  # the last lines that it wrote


class _Entry(Struct):
    """Other keys, such as a program's list of approved tools, are ignored."""

    command: str | list[_Value] = ""
    args: list[_Value] = []
    env: dict[str, _Value | None] = {}
    environment: dict[str, _Value | None] = {}
    env_file: str = field(default="", name="envFile")
    cwd: str = ""
    url: str = ""
    headers: dict[str, _Value | None] = {}
    type: str = ""
    transport_type: str = field(default="", name="transportType")
    disabled: bool = False
    enabled: bool = True
    is_sandboxed: bool = field(default=False, name="sandboxEnabled")
    timeout: object = None
    timeout_seconds: Annotated[float, Meta(gt=0, le=_MAX_SECONDS)] | None = None


class _Option(Struct):
    value: str


class _InputEntry(Struct):
    id: str
    description: str | None = None
    password: bool = False
    default: _Value | None = None
    options: list[str | _Option] = []


def declared(in_config: Mapping[str, Any], config: Path, json_files: Iterable[Path]) -> Declared:
    """Of two servers with one name, the later file's wins, and the config's wins over all.

    A file that can't be read is listed as a wrong server, under its own name.
    """
    found: Declared = {}
    for path in json_files:
        try:
            servers = read_file(path)
        except DeckError as error:
            servers = {path.name: str(error)}
        for name, server in servers.items():
            if isinstance(server, Server) and not _is_same(found.get(name, server), server):
                server = msgspec.structs.replace(server, replaces_another=True)
            found[name] = server
    return found | _servers(in_config, config, ())


def _is_same(earlier: Server | str, server: Server) -> bool:
    return earlier == msgspec.structs.replace(
        server, **{key: getattr(earlier, key, None) for key in ("source", "inputs")}
    )


def read_file(path: Path) -> Declared:
    """Editors allow comments and trailing commas in these files, and create them empty."""
    import pyjson5

    source = files.read_text(path, MAX_FILE_BYTES)
    try:
        document = pyjson5.decode(source if source.strip() else "{}")
    except pyjson5.Json5Exception as error:
        raise DeckError(
            f"{path} is not valid JSON: {_in_lines(str(error.message), source)}."
        ) from None
    top = document if isinstance(document, dict) else {}
    nested = top.get("mcp")
    if isinstance(nested, dict) and _holds_servers(nested.get("servers")):
        top, nested = top | nested, None  # VS Code's settings, and opencode 2
    lists = [
        found for found in (nested, *map(top.get, ("servers", "mcpServers"))) if found is not None
    ]
    if document != {} and not (lists and all(isinstance(found, dict) for found in lists)):
        raise DeckError(f"{path} has no mcpServers object.")
    entries = {name: entry for found in lists for name, entry in found.items()}
    return _servers(entries, path, _inputs(top.get("inputs") or [], path))


def _in_lines(message: str, source: str) -> str:
    """pyjson5 counts characters."""

    def line(found: re.Match[str]) -> str:
        return f"in line {source.count(chr(10), 0, max(int(found[1]) - 1, 0)) + 1}"

    return re.sub(r"near (\d+)", line, message)


def _holds_servers(value: object) -> bool:
    """And isn't a server that is named "servers"."""
    return isinstance(value, dict) and not isinstance(value.get("type"), str)


def _inputs(entries: object, source: Path) -> tuple[Input, ...]:
    try:
        found = msgspec.convert(entries, list[_InputEntry], strict=False)
    except msgspec.ValidationError as error:
        raise DeckError(f"{source}: its inputs are wrong: {error}.") from None
    return tuple(
        Input(
            entry.id,
            source,
            entry.description or "",
            entry.password,
            "" if entry.default is None else _text(entry.default),
            tuple(option if isinstance(option, str) else option.value for option in entry.options),
        )
        for entry in found
    )


def _workspace(source: Path) -> Path:
    """A file in the home folder, or in opencode's own, is for any project."""
    folder = source.absolute().parent
    if folder.name in _PROJECT_FOLDERS:
        folder = folder.parent
    elif source.name not in _PROJECT_FILES or folder.parts[-2:] == (".config", "opencode"):
        return Path()
    return Path() if folder == files.expand("~") else folder


def _servers(entries: Mapping[str, Any], source: Path, inputs: tuple[Input, ...]) -> Declared:
    def checked(name: str, entry: object) -> Server | str:
        try:
            server = _server(msgspec.convert(_flattened(entry), _Entry, strict=False))
        except (msgspec.ValidationError, DeckError) as error:
            return f"{source}: the server {name} is wrong: {error}."
        return msgspec.structs.replace(server, workspace=workspace, source=source, inputs=inputs)

    workspace = _workspace(source)
    return {text.wellformed(name): checked(name, entry) for name, entry in entries.items()}


def _flattened(entry: object) -> object:
    """Cline's command line nests the `transport`. A null is as good as no value."""
    if not isinstance(entry, dict):
        return entry
    transport = entry.get("transport")
    nested = transport if isinstance(transport, dict) else {"transportType": transport}
    return {
        key: value for pairs in (nested, entry) for key, value in pairs.items() if value is not None
    }


def _server(entry: _Entry) -> Server:
    kind, is_off = (entry.type or entry.transport_type).lower(), entry.disabled or not entry.enabled
    words = [entry.command] if isinstance(entry.command, str) else entry.command or [""]
    command, *args = map(_text, (*words, *entry.args))
    command, url = command.strip(), entry.url.strip()
    if command and url:
        command, url = (command, "") if kind in _PROGRAM_TYPES else ("", url)
    if not (command or url or is_off):  # opencode switches a server off with nothing else
        raise DeckError("it needs either a command or a url")
    if entry.is_sandboxed and command:
        raise DeckError("it has sandboxEnabled, and draftdeck would run it with no sandbox")
    return Server(
        command,
        tuple(args),
        _texts(entry.environment | entry.env),
        entry.env_file,
        entry.cwd,
        url,
        _texts(entry.headers),
        kind,
        is_off,
        entry.timeout_seconds or _seconds(entry.timeout, kind),
    )


def _seconds(given: object, kind: str) -> float:
    try:
        timeout: float = msgspec.convert(given, Annotated[float, Meta(gt=0)], strict=False)
    except msgspec.ValidationError:
        return Server().timeout_seconds
    is_in_seconds = kind not in _OPENCODE_TYPES and timeout <= _CLINE_MAX_SECONDS
    return timeout if is_in_seconds else min(timeout, 1000 * _MAX_SECONDS) / 1000


def _text(value: _Value) -> str:
    """As JavaScript writes it."""
    return value if isinstance(value, str) else str(value).lower().removesuffix(".0")


def _texts(values: Mapping[str, _Value | None]) -> dict[str, str]:
    return {name: _text(value) for name, value in values.items() if value is not None}
