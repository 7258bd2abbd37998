"""The part of the app that lets its terminal leave, and another one come."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console, RenderableType
from textual import events
from textual.app import App
from textual.filter import LineFilter, Monochrome, NoColor
from textual.message import Message
from textual.notifications import SeverityLevel
from textual.screen import Screen
from textual.widget import Widget

from tui.instances.messages import Copy, Terminal
from tui.ui import terminal
from tui.ui.driver import Link, LinkDriver
from tui.ui.widgets.editor import Editor
from tui.ui.widgets.lines import Lines

_UNSEEN_NOTICES = 20


class DetachableApp(App[None], inherit_bindings=False):
    def __init__(self, first: Terminal | None, ascii_only: bool | None) -> None:
        """With `ascii_only` None, each terminal's encoding decides."""
        super().__init__(driver_class=LinkDriver)
        self.console = Console(  # as Textual's, but always in true colour, which a link reduces
            color_system="truecolor",
            file=self.console.file,
            highlight=False,
            emoji=False,
            force_terminal=True,
            safe_box=False,
            _environ={},
        )
        self.has_started = asyncio.Event()
        self.is_kept = False  # by /detach, however long it is idle
        self.is_unseen = False  # its terminal has left
        self.unseen_notices: deque[tuple[str, SeverityLevel]] = deque(maxlen=_UNSEEN_NOTICES)
        self._ascii_only = ascii_only
        self._use_traits(first)
        terminal.recognise_alt_enter()

    def _use_traits(self, of: Terminal | None) -> None:
        self._traits = of and replace(of, size=(0, 0))
        needs_ascii = self._ascii_only
        if needs_ascii is None:
            needs_ascii = bool(of and "utf" not in of.encoding.lower())
        self._output_filter = terminal.OutputFilter(needs_ascii or bool(of and of.ascii_only))

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Textual's filters for NO_COLOR would outlast the terminal that asked for them."""
        own = (f for f in super().get_line_filters() if not isinstance(f, Monochrome | NoColor))
        return [*own, self._output_filter]

    @property
    def link(self) -> Link | None:
        return self._driver.link if isinstance(self._driver, LinkDriver) else None

    def attach(self, link: Link | None) -> None:
        """Draw on that terminal from now on, or on none."""
        assert isinstance(self._driver, LinkDriver)
        self._driver.link, self.is_unseen = link, link is None
        if not link:
            return
        self.is_kept = self._sync_available = False
        link.repaint = lambda: self.screen.refresh(layout=True)
        self.post_message(events.AppFocus())  # the last terminal may have reported losing it
        with self._context():
            if self._traits != replace(link.terminal, size=(0, 0)):
                self._use_traits(link.terminal)
                self.adapt_to(link.terminal)
                self.redraw()
            self.catch_up()

    def adapt_to(self, shown_on: Terminal) -> None:
        """The terminal has other traits than the last."""
        for screen in self.screen_stack:
            for editor in screen.query(Editor):
                editor.cursor_blink = not terminal.over_ssh()

    def catch_up(self) -> None:
        """Show what has happened while the app was unseen."""

    def redraw(self) -> None:
        for screen in self.screen_stack:
            for widget in screen.walk_children(Widget):
                if isinstance(widget, Lines):
                    widget.redraw()
                widget.refresh()

    def post_from(self, link: Link, message: Message) -> None:
        if self._driver and link is self.link:
            self._driver.process_message(message)

    def _display(self, screen: Screen[object], renderable: RenderableType | None) -> None:
        super()._display(screen, renderable if self.link and self.link.takes_frames else None)

    def release(self, why: str) -> None:
        if self.link:
            self.link.release(why)
            self.attach(None)

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        if self.link:
            self.link.peer.send(Copy(text))

    async def run_external(self, command: Sequence[str]) -> int:
        """Lend the terminal to another program. Replies go on meanwhile."""
        return await self.link.run(command) if self.link else 1
