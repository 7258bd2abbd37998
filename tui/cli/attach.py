"""draftdeck attach"""

import click

from tui.base.errors import DeckError


@click.command("attach")
@click.argument("pid", type=int, required=False)
def command(pid: int | None) -> None:
    """Show a running app or server here, even if another terminal has it.

    With several, give the PID that `draftdeck ps` shows.
    """
    from tui.cli import ps, terminal

    outer = click.get_current_context().find_root().params
    here = terminal.describe(outer["theme"], outer["ascii_only"])
    with ps.chosen(pid) as instance:
        if instance.is_suspended:
            raise DeckError(f"{instance.pid} is suspended. `bg` or `fg` in its shell resumes it.")
        if not instance.is_this_build:
            raise DeckError(
                f"{instance.pid} runs another version or installation of draftdeck. "
                f"`draftdeck stop {instance.pid}` ends it, and saves its chat."
            )
        terminal.attach(instance, here)
    raise DeckError(f"{instance.pid} has just ended.")
