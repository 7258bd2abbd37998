"""draftdeck chats"""

import sys
import time
from pathlib import Path

import click

from tui.base import text
from tui.cli import options, output

_chat_id = click.argument("chat_id", metavar="ID", type=int)


@click.group("chats", invoke_without_command=True)
@options.json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, search, export, rename and delete chats."""
    if context.invoked_subcommand is None:
        context.invoke(search, words=(), as_json=as_json)


@command.command()
@click.argument("words", nargs=-1)
@options.json_option
def search(words: tuple[str, ...], as_json: bool) -> None:
    """List the chats that contain all these words."""
    from tui.store.chat import timestamp

    found = options.open_home().chats.summaries(" ".join(words))
    if as_json:
        output.print_json([vars(chat) | {"updated": timestamp(chat.updated)} for chat in found])
    elif not found:
        print("No chats found.", file=sys.stderr)
    else:
        output.print_table(
            (">id", "updated", ">messages", "title"),
            (
                (
                    str(c.id),
                    time.strftime("%Y-%m-%d %H:%M", time.localtime(c.updated)),
                    str(c.messages),
                    c.title,
                )
                for c in found
            ),
        )


@command.command()
@_chat_id
@click.option("--format", "layout", type=click.Choice(["markdown", "md", "json"]), default="md")
@click.option("-o", "--output", "path", type=Path, metavar="FILE", help="Write to a new file.")
@options.json_option
def export(chat_id: int, layout: str, path: Path | None, as_json: bool) -> None:
    """Print a chat as Markdown or JSON."""
    from tui.base import files
    from tui.store import chat

    stored = options.open_home().chats.load(chat_id)
    _warn(stored.damage)
    as_json = as_json or layout == "json" or (path is not None and path.suffix == ".json")
    content = chat.as_json(stored) if as_json else chat.as_markdown(stored)
    if path:
        files.write_new(path, content)
    else:
        print(output.for_stdout(content), end="")


@command.command()
@_chat_id
@click.argument("title")
def rename(chat_id: int, title: str) -> None:
    """Give a chat another title."""
    options.open_home().chats.rename(chat_id, title)


@command.command()
@_chat_id
def delete(chat_id: int) -> None:
    """Delete a chat."""
    _warn(options.open_home().delete_chat(chat_id))


def _warn(warning: str | None) -> None:
    if warning:
        print(f"draftdeck: {text.printable(warning)}", file=sys.stderr)
