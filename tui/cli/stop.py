"""draftdeck stop"""

import contextlib
import os
import signal

import click

from tui.base.errors import DeckError

_PATIENCE_SECONDS = 30


@click.command("stop")
@click.argument("pid", type=int, required=False)
def command(pid: int | None) -> None:
    """End a running app or server. Its chat is saved.

    With several, give the PID that `draftdeck ps` shows.
    """
    import time

    import psutil

    from tui.cli import ps

    # A signal, which every version understands.
    with ps.chosen(pid) as instance, contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
        process, deadline = psutil.Process(instance.pid), time.monotonic() + _PATIENCE_SECONDS
        os.kill(instance.pid, signal.SIGTERM)
        while process.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                raise DeckError(f"{instance.pid} hasn't ended in {_PATIENCE_SECONDS} seconds.")
            time.sleep(0.02)
    click.echo(f"Stopped {instance.pid}.", err=True)
