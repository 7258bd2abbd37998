"""draftdeck, with no command: the app."""

from typing import TYPE_CHECKING, Any

import click

from tui.base.errors import DeckError
from tui.cli import options

if TYPE_CHECKING:
    from tui.session.setup.launch import Launch

_ANOTHER_BUILD = "Another version of draftdeck is running. `draftdeck stop {pid}` ends it."


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@options.model_options
@options.tool_options
@click.option("--continue", "resume", is_flag=True, help="Open the last chat.")
@click.option("--chat", "chat_id", type=int, metavar="ID", help="Open a stored chat.")
@click.option("--theme", metavar="NAME", help="The theme, for this run.")
@click.option("--ascii", "ascii_only", is_flag=True, help="Draw with ASCII only.")
@click.pass_context
def command(
    context: click.Context,
    /,
    resume: bool,
    chat_id: int | None,
    theme: str | None,
    ascii_only: bool,
    **values: Any,
) -> None:
    """Chat with local GGUF models, faster, with speculative decoding.

    With no command, the app opens on the last pairing, or returns to one that was left.
    """
    if context.invoked_subcommand:
        return
    options.require_one_draft(values)
    from tui.cli import terminal
    from tui.instances import sockets
    from tui.store.paths import Paths

    def launch() -> "Launch":
        from tui.session.setup.launch import for_app

        made = for_app(options.open_home(), flags, values["profile"], resume, chat_id)
        options.apply_tool_options(made, values)
        return made

    flags = options.flags_layer(values)
    if not terminal.is_present():
        launch()  # a mistake in a flag is the more useful error
    here = terminal.describe(theme, ascii_only)
    wanted = options.wanted(values, flags, chat_id)
    notices = []
    for instance in sockets.reachable(home := Paths.find().data):
        if instance.is_this_build:
            terminal.attach(instance, here, wanted)
        elif not instance.is_suspended:
            notices.append(_ANOTHER_BUILD.format(pid=instance.pid))

    first, listening = terminal.start(home, here)
    if isinstance(listening, DeckError):
        notices.append(f"{listening} So the app will exit when its connection drops.")
    socket = None if isinstance(listening, DeckError) else listening
    try:
        started = launch()
        started.notices += notices

        from tui.ui.run import run_app

        run_app(started, here, first, socket)
    finally:
        if socket:
            socket.remove()
