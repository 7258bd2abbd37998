"""Puts an app on this terminal: one that is running, or a new one in a process of its own."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NoReturn

import click

from tui.base import text
from tui.base.errors import DeckError
from tui.instances import relay, sockets
from tui.instances.channel import Channel
from tui.instances.messages import Attach, Exiting, Released, Terminal, Wanted
from tui.instances.sockets import Instance, Listening

_VARIABLES = ["TERM", "COLORTERM", "NO_COLOR", "VISUAL", "EDITOR", "PATH"]
_VARIABLES += ["SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY"]


def is_present() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def describe(theme: str | None = None, ascii_only: bool = False) -> Terminal:
    if not is_present():
        raise DeckError("The app needs a terminal (over SSH, use ssh -t). Scripts can use `ask`.")
    environment = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    return Terminal(relay.size(), environment, sys.stderr.encoding, theme, ascii_only)


def attach(instance: Instance, terminal: Terminal, wanted: Wanted | None = None) -> None:
    """Show the instance, and end the command. Returns only if the instance doesn't take it."""
    with instance.later_stderr() as stderr:
        with contextlib.suppress(OSError):
            instance.channel.send(Attach(terminal, wanted))
        shown = relay.Relay(instance.channel)
        ending = _relay(shown, instance.pid if stderr else None)
        if shown.was_attached or ending:
            _finish(ending, stderr, lambda: None)


def start(home: Path, terminal: Terminal) -> tuple[socket.socket, Listening | DeckError]:
    """Returns only in the app's process: its connection to this terminal, and its socket."""
    listening: Listening | DeckError
    try:
        listening = sockets.listen(home)
        stderr: BinaryIO = sockets.stderr_file(listening.path).open("a+b")
    except DeckError as error:
        listening, stderr = error, tempfile.TemporaryFile("a+b")  # noqa: SIM115
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        _show_child(pid, ours, terminal, stderr, listening)
    ours.close()
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for number, source in enumerate((nothing, nothing, stderr.fileno())):
        os.dup2(source, number)
    return theirs, listening


def _show_child(
    pid: int,
    connection: socket.socket,
    terminal: Terminal,
    stderr: BinaryIO,
    listening: Listening | DeckError,
) -> NoReturn:
    if isinstance(listening, Listening):
        listening.socket.close()
    channel = Channel(connection)
    with contextlib.suppress(OSError):
        channel.send(Attach(terminal))

    def wait() -> int:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        stderr.seek(0)
        if isinstance(listening, Listening):
            listening.remove()
        return status

    try:
        ending = _relay(relay.Relay(channel), pid)
    except click.exceptions.Exit:  # a signal came before the first frame
        os.kill(pid, signal.SIGTERM)
        wait()
        raise
    _finish(ending, stderr, wait)


def _relay(shown: relay.Relay, app: int | None) -> object:
    """A signal that ends a program ends the app too, once this terminal has it. Never a server."""

    def end(number: int, _: object) -> None:
        if app is None or not shown.was_attached:
            raise click.exceptions.Exit(128 + number)
        with contextlib.suppress(ProcessLookupError):
            os.kill(app, signal.SIGTERM)

    with relay.handling(dict.fromkeys((signal.SIGTERM, signal.SIGINT, signal.SIGQUIT), end)):
        return shown.run()


def print_last_words(stderr: BinaryIO | None) -> bool:
    """False if the app has said nothing."""
    words = stderr.read().decode(errors="replace") if stderr else ""
    click.echo(text.printable(words), err=True, nl=False)
    return bool(words)


def _finish(ending: object, stderr: BinaryIO | None, wait: Callable[[], int | None]) -> NoReturn:
    """`wait` gives the app's exit status, which only its parent can know."""
    if isinstance(ending, Released):
        click.echo(text.printable(ending.why), err=True)
        if ending.may_be_frozen:
            relay.discard_late_input()
    if isinstance(ending, Released | relay.HungUp):
        raise click.exceptions.Exit(0)
    status = wait()
    last_words = print_last_words(stderr)
    if status is None:
        status = 0 if isinstance(ending, Exiting) and not last_words else 1
    if status and not last_words:
        raise DeckError("The app was killed. The next start brings back the chat and unsent text.")
    raise click.exceptions.Exit(status if status >= 0 else 128 - status)
