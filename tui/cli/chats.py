"""draftdeck chats"""

import sys
import time
from pathlib import Path

import click

from tui.base import text
from tui.base.errors import UsageError
from tui.cli import options, output, streams

_chat_id = click.argument("chat_id", metavar="ID", type=int)


@click.group("chats", invoke_without_command=True)
@options.json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, search, export, import, rename and delete chats."""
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
@click.argument("chat_id", metavar="[ID]", type=int, required=False)
@click.option("--all", "is_all", is_flag=True, help="Every chat, as a JSON list.")
@click.option("--format", "layout", type=click.Choice(["markdown", "md", "json"]))
@click.option("-o", "--output", "path", type=Path, metavar="FILE", help="Write to a new file.")
@options.json_option
def export(
    chat_id: int | None, is_all: bool, layout: str | None, path: Path | None, as_json: bool
) -> None:
    """Print a chat as Markdown, or whole as JSON."""
    from tui.base import files
    from tui.store import chat

    if is_all == (chat_id is not None):
        raise UsageError("Give a chat's ID, or --all.")
    if is_all and layout not in (None, "json"):
        raise UsageError("--all exports only JSON.")
    chats = options.open_home().chats

    def load(chat_id: int) -> chat.Chat:
        _warn((stored := chats.load(chat_id)).damage)
        return stored

    if chat_id is None:
        listed = (chat.as_json(load(each.id)).rstrip() for each in reversed(chats.summaries()))
        content = "[" + ",\n".join(listed) + "]\n"
    elif as_json or layout == "json" or (path is not None and path.suffix.lower() == ".json"):
        content = chat.as_json(load(chat_id))
    else:
        content = chat.as_markdown(load(chat_id))
    if path:
        files.write_new(path, content)
    else:
        print(output.for_stdout(content), end="")


@command.command("import")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=Path)
@options.json_option
def import_(paths: tuple[Path, ...], as_json: bool) -> None:
    """Add the chats of JSON exports, or what is new in them. A dash is stdin."""
    from tui.store import importing

    found = []
    for path in paths:
        if str(path) != "-":
            found += importing.read_file(path)
        else:
            data = streams.read_input(importing.MAX_BYTES)
            found += importing.read("The input", text.decode(data))
    chats = options.open_home().chats
    merged = [chats.merge(chat) for chat in found]
    if as_json:
        output.print_json(list(map(vars, merged)))
    else:
        print(output.for_stdout("\n".join(map(str, merged)) or "No chats found."))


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
