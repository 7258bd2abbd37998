"""What a command and an instance say to each other. A connection's first message is its purpose."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Describe:
    """The answer is a `Description`."""


@dataclass(frozen=True)
class Description:
    command: Literal["app", "serve"]
    attached: bool  # a terminal shows it
    models: tuple[str, ...]  # the main one first
    draft: str | None
    context: int | None
    ram_bytes: int
    vram_bytes: int
    address: str | None  # of its HTTP server
    port: int | None
    requests: int  # in progress or waiting, the chat's among them


@dataclass(frozen=True)
class Terminal:
    """What the screen must know of the terminal that it is drawn on, and of its user."""

    size: tuple[int, int]
    environment: dict[str, str]
    encoding: str
    theme: str | None = None
    ascii_only: bool = False


@dataclass(frozen=True)
class Wanted:
    """What a start's flags ask for. Its paths are absolute."""

    settings: dict[str, Any]  # by dotted key
    profile: str | None
    chat_id: int | None
    mcp_files: tuple[str, ...]
    allowed_tools: tuple[str, ...]


@dataclass(frozen=True)
class OpenEndpoint:
    """The answer is an `Endpoint`, or the end of the connection if the instance isn't `wanted`."""

    wanted: Wanted


@dataclass(frozen=True)
class Endpoint:
    """An HTTP server for one agent. It lasts as long as the connection."""

    address: str
    key: str
    model: str
    context: int
    can_see: bool


@dataclass(frozen=True)
class Attach:
    """The answer is `Attached`, or the end of the connection.

    With `wanted`, only an app that is that, and has no terminal that answers, takes it.
    """

    terminal: Terminal
    wanted: Wanted | None = None


@dataclass(frozen=True)
class Attached:
    """From here on, `bytes` are the terminal's input in one direction, and output in the other."""


@dataclass(frozen=True)
class Repaint:
    """The terminal has been resized, or something else has drawn on it."""

    size: tuple[int, int]


@dataclass(frozen=True)
class Run:
    """Lend the terminal to a program. The answer is `Ran`."""

    command: tuple[str, ...]


@dataclass(frozen=True)
class Ran:
    status: int


@dataclass(frozen=True)
class Copy:
    text: str


@dataclass(frozen=True)
class Released:
    """The terminal is free, and the instance goes on."""

    why: str
    may_be_frozen: bool = False


@dataclass(frozen=True)
class Exiting:
    """The connection ends with the instance's process."""
