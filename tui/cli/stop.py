"""draftdeck stop"""

import contextlib
import time

import click

from tui.base.errors import DeckError

_PATIENCE_SECONDS = 30


@click.command("stop")
@click.argument("pid", type=int, required=False)
def command(pid: int | None) -> None:
    """End a running app or server. Its chat is saved.

    With several, give the PID that `draftdeck ps` shows.
    """
    from tui.cli import ps, terminal

    with ps.chosen(pid) as instance, instance.later_stderr() as stderr:
        end_process(instance.pid)
        has_failed = terminal.print_last_words(stderr)  # such as text that it couldn't save
    click.echo(f"Stopped {instance.pid}.", err=True)
    if has_failed:
        raise click.exceptions.Exit(1)


def end_process(pid: int) -> None:
    """By a signal, which every version understands."""
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        process, deadline = psutil.Process(pid), time.monotonic() + _PATIENCE_SECONDS
        process.terminate()
        process.resume()  # after Ctrl+Z
        # It shows as a zombie once its first thread has gone, but the last one frees its memory.
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            if time.monotonic() > deadline:
                raise DeckError(f"{pid} hasn't ended in {_PATIENCE_SECONDS} seconds.")
            time.sleep(0.02)
