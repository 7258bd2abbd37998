"""draftdeck prompts"""

import sys
from pathlib import Path

import click

from tui.base import text
from tui.base.errors import DeckError, UsageError
from tui.cli import completion, options, output, streams

_PREVIEW_LENGTH = 60
_name = click.argument("name", shell_complete=completion.system_prompts)


@click.group("prompts", invoke_without_command=True)
@options.json_option
@click.pass_context
def command(context: click.Context, as_json: bool) -> None:
    """List, save, rename and delete system prompts."""
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json)


@command.command("list")
@options.json_option
def list_(as_json: bool) -> None:
    """List the system prompts. This is the default."""
    saved = options.open_home().system_prompts.listing()
    if as_json:
        output.print_json([vars(prompt) for prompt in saved])
    elif not saved:
        print("No system prompts yet. `draftdeck prompts save` adds one.", file=sys.stderr)
    else:
        output.print_table(("name", "text"), ((p.name, p.problem or _start(p.text)) for p in saved))


def _start(content: str) -> str:
    line = " ".join(content[: 10 * _PREVIEW_LENGTH].split())
    return line if len(line) <= _PREVIEW_LENGTH else f"{line[: _PREVIEW_LENGTH - 3]}..."


@command.command()
@_name
def show(name: str) -> None:
    """Print a system prompt."""
    print(output.for_stdout(options.open_home().system_prompts.load(name)))


@command.command()
@_name
@click.argument("words", metavar="[TEXT]...", nargs=-1)
@click.option(
    *("-f", "--file", "path"),
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Take the text from a file.",
)
@click.option("--replace", is_flag=True, help="Replace a system prompt that has this name.")
def save(name: str, words: tuple[str, ...], path: Path | None, replace: bool) -> None:
    """Save a text, a file or the piped input as a system prompt."""
    from tui.store.system_prompts import NameTaken, read_prompt

    if (path and words) or not (path or words or not sys.stdin.isatty()):
        raise UsageError("Give the text, or -f FILE, or pipe it in.")
    if path:
        content = read_prompt(path)
    elif words in ((), ("-",)):
        content = text.decode(streams.read_input())
    else:
        content = text.wellformed(" ".join(words))
    if "\ufffd" in content and not path:
        raise DeckError("The system prompt is not all valid text. Give it as UTF-8.")
    try:
        saved = options.open_home().system_prompts.save(name, content, replace)
    except NameTaken as error:
        raise DeckError(f"{error} --replace replaces it.") from None
    print(output.for_stdout(str(saved)))


@command.command()
@_name
@click.argument("new_name")
def rename(name: str, new_name: str) -> None:
    """Rename a system prompt."""
    options.open_home().system_prompts.rename(name, new_name)


@command.command()
@_name
def delete(name: str) -> None:
    """Delete a system prompt. Chats and profiles keep their copy of its text."""
    options.open_home().system_prompts.delete(name)
