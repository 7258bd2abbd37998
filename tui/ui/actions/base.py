"""The base class of the command handlers, which turn commands into calls on the session."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from textual.notifications import SeverityLevel

from tui.session.session import Session
from tui.ui.main_screen import MainScreen
from tui.ui.screens.dialog import Dialog
from tui.ui.themes import Palette

_Answer = TypeVar("_Answer")


class ActionHost(Protocol):
    """The part of the app that command handlers use."""

    session: Session
    main: MainScreen
    palette: Palette
    palettes: dict[str, Palette]

    async def ask(self, dialog: Dialog[_Answer], unprompted: bool = False) -> _Answer | None: ...
    def show_notice(self, message: str, severity: SeverityLevel = "information") -> None: ...
    def perform(self, command: str, argument: str = "") -> None: ...
    def use_theme(self, name: str) -> None: ...
    def copy_to_clipboard(self, text: str) -> None: ...
    async def run_external(self, command: Sequence[str]) -> int: ...
    def open_palette(self) -> None: ...
    def detach(self) -> None: ...
    def quit(self) -> None: ...


class Actions:
    def __init__(self, host: ActionHost) -> None:
        self.host = host
        self.session = host.session
        self.main = host.main
