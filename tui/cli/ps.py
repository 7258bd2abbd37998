"""draftdeck ps"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tui.base import text
from tui.base.errors import DeckError, UsageError
from tui.cli import options, output

if TYPE_CHECKING:
    from tui.instances.messages import Description
    from tui.instances.sockets import Instance

_NOTHING = "No app or server is running."


def running() -> "Iterator[Instance]":
    from tui.instances import sockets
    from tui.store.paths import Paths

    return sockets.running(Paths.find().data)


@contextlib.contextmanager
def chosen(pid: int | None) -> "Iterator[Instance]":
    """The instance with that PID, or the only one."""
    from tui.instances import sockets

    paths = {instance.pid: instance.path for instance in running()}
    listed = ", ".join(map(str, paths))
    if pid is None and len(paths) > 1:
        raise UsageError(f"Several are running: {listed}. Name one; `draftdeck ps` lists them.")
    path = next(iter(paths.values()), None) if pid is None else paths.get(pid)
    if not (instance := path and sockets.connect(path)):
        raise DeckError(f"{pid} is not among those that run: {listed}." if paths else _NOTHING)
    with contextlib.closing(instance.channel):
        yield instance


def _cells(instance: "Instance", found: "Description | None") -> list[str]:
    if instance.is_suspended:
        return ["serve, suspended", *[""] * 6]
    if not found:
        return [f"another build ({instance.version})", *[""] * 6]
    return [
        found.command + (", detached" if found.command == "app" and not found.attached else ""),
        ", ".join(found.models) or "-",
        found.draft or "-",
        text.size(found.ram_bytes),
        text.size(found.vram_bytes) if found.vram_bytes else "-",
        str(found.port or "-"),
        str(found.requests),
    ]


@click.command("ps")
@options.json_option
def command(as_json: bool) -> None:
    """List the running apps and servers."""
    from tui.instances.sockets import describe

    found = [(instance, describe(instance)) for instance in running()]
    if as_json:
        output.print_json(
            [
                {"pid": each.pid, "version": each.version or None, "suspended": each.is_suspended}
                | (dataclasses.asdict(it) if it else {})
                for each, it in found
            ]
        )
    elif found:
        headings = (">PID", "WHAT", "MODELS", "DRAFT", ">RAM", ">VRAM", ">PORT", ">REQUESTS")
        output.print_table(headings, ([str(each.pid), *_cells(each, it)] for each, it in found))
    else:
        click.echo(_NOTHING, err=True)
