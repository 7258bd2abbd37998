"""The command line. Each command is a module, which delays slow imports until it runs."""

import contextlib
import os
import signal
import sys

import click
from click.shell_completion import shell_complete

from tui import __version__
from tui.base import text
from tui.base.errors import Cancelled, DeckError, explain
from tui.cli import (
    app,
    ask,
    attach,
    bench,
    chats,
    completion,
    doctor,
    drafts,
    launch,
    llama_flags,
    models,
    profiles,
    prompts,
    ps,
    pull,
    remove,
    serve,
    stop,
    streams,
    worker,
)

cli = click.version_option(__version__, prog_name="draftdeck")(app.command)
for _module in (
    ask,
    serve,
    launch,
    ps,
    attach,
    stop,
    bench,
    pull,
    remove,
    models,
    drafts,
    profiles,
    prompts,
    chats,
    doctor,
    worker,
    completion,
):
    cli.add_command(_module.command)


def _fail(message: str, status: int) -> int:
    with contextlib.suppress(OSError):
        click.echo(f"draftdeck: {text.printable(message)}", err=True)
    return status


def run(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        if instruction := os.environ.get(completion.VARIABLE):
            return shell_complete(cli, {}, "draftdeck", completion.VARIABLE, instruction)
        with cli.make_context("draftdeck", list(llama_flags.normalize(cli, arguments))) as context:
            cli.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as exit_:
        return exit_.exit_code
    except click.ClickException as error:
        hint = " See --help." if isinstance(error, click.UsageError) else ""
        return _fail(error.format_message() + hint, error.exit_code)
    except (KeyboardInterrupt, Cancelled):
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except DeckError as error:
        return _fail(str(error), error.exit_code)
    except Exception as error:
        import logging

        if logging.getLogger().handlers:
            logging.getLogger("draftdeck").exception("a command failed")
        return _fail(explain(error), 1)
    return 0


def main() -> None:
    # numpy's BLAS threads would only busy-wait and take cores from llama.cpp's threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    streams.prepare()
    status = run(sys.argv[1:])
    streams.finish()
    sys.exit(status)
