"""draftdeck, with no command: the app."""

import sys
from typing import Any

import click

from tui.base.errors import DeckError
from tui.cli import options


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

    With no command, the app opens on the last pairing.
    """
    if context.invoked_subcommand:
        return
    options.require_one_draft(values)
    from tui.session.setup.launch import for_app

    flags = options.flags_layer(values)
    launch = for_app(options.open_home(), flags, values["profile"], resume, chat_id)
    options.apply_tool_options(launch, values)
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise DeckError("The app needs a terminal (over SSH, use ssh -t). Scripts can use `ask`.")

    from tui.ui.run import run_app

    run_app(launch, theme, ascii_only)
