"""Lists the app's commands in Textual's command palette."""

import functools
from collections.abc import Callable, Iterator
from typing import cast

from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from tui.ui.commands import COMMANDS, Command, RunCommand
from tui.ui.main_screen import MainScreen

_UNLISTED = ("send", "newline", "palette")


class CommandProvider(Provider):
    def _entries(self) -> Iterator[tuple[Command, Content, Callable[[], object]]]:
        keys = cast(MainScreen, self.screen).keys
        for name, command in COMMANDS.items():
            if name not in _UNLISTED:
                row = Content(f"{command.usage:18}{command.help:44}{' '.join(keys.labels(name))}")
                yield command, row, functools.partial(self.screen.post_message, RunCommand(name))

    async def discover(self) -> Hits:
        for _, row, run in self._entries():
            yield DiscoveryHit(row, run)

    async def search(self, query: str) -> Hits:
        words = query.casefold().removeprefix("/").split()
        for command, row, run in self._entries():
            if all(word in row.plain.casefold() for word in words):
                named = len(words) == 1 and command.name.startswith(words[0])
                yield Hit(len(words[0]) / len(command.name) if named else 0.01, row, run)
