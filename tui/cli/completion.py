"""draftdeck completion, and the shell completions for models, drafts and profiles."""

import contextlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem, get_completion_class

from tui.base.errors import DeckError
from tui.config.settings import HEAD, LOOKUP, OFF

if TYPE_CHECKING:
    from tui.session.setup.home import Home

VARIABLE = "_DRAFTDECK_COMPLETE"


def _matching(names: Callable[["Home"], Iterable[str]], typed: str) -> list[CompletionItem]:
    from tui.session.setup.home import Home

    with contextlib.suppress(DeckError):
        return [CompletionItem(n) for n in names(Home()) if n.lower().startswith(typed.lower())]
    return []


def models(_context: object, _option: object, typed: str) -> list[CompletionItem]:
    found = _matching(lambda home: (m.name for m in home.catalog.models() if m.usable), typed)
    return found or [CompletionItem(typed, type="file")]


def drafts(_context: object, _option: object, typed: str) -> list[CompletionItem]:
    def names(home: "Home") -> list[str]:
        return [HEAD, LOOKUP, OFF, *(m.name for m in home.catalog.models() if m.can_draft)]

    return _matching(names, typed) or [CompletionItem(typed, type="file")]


def profiles(_context: object, _option: object, typed: str) -> list[CompletionItem]:
    return _matching(lambda home: home.profiles.names(), typed)


def system_prompts(_context: object, _option: object, typed: str) -> list[CompletionItem]:
    return _matching(lambda home: home.system_prompts.names(), typed)


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, models and profiles in a shell."""
    script = get_completion_class(shell)
    assert script
    print(script(context.find_root().command, {}, "draftdeck", VARIABLE).source())
