"""The app. It only wires the workspace, the actions and the screens together."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from textual import events
from textual.app import App
from textual.filter import LineFilter
from textual.message import Message
from textual.notifications import SeverityLevel
from textual.screen import Screen

from tui import text
from tui.errors import Cancelled, DeckError, explain
from tui.runner.events import Event, Notice, Progress
from tui.runner.launch import Launch
from tui.ui import terminal, themes
from tui.ui.actions.browsing import Browsing
from tui.ui.actions.chatting import Chatting
from tui.ui.actions.configuring import FIELDS, Configuring
from tui.ui.actions.drafting import Drafting
from tui.ui.actions.fetching import Fetching
from tui.ui.actions.keeping import Keeping
from tui.ui.actions.loading import Loading
from tui.ui.actions.starting import Starting
from tui.ui.actions.viewing import Viewing
from tui.ui.keys import Keymap
from tui.ui.main import MainScreen
from tui.ui.pulse import Pulse
from tui.ui.screens.dialog import Dialog
from tui.ui.workspace import Task, Workspace

_log = logging.getLogger("draftdeck.ui")
_Answer = TypeVar("_Answer")


@dataclass
class Heard(Message):
    event: Event | None


class DeckApp(App[None], inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, launch: Launch, theme: str | None = None, ascii_only: bool = False) -> None:
        config = launch.home.config
        self.palettes, problems = themes.load(launch.home.paths.themes)
        self.palette = themes.starting(self.palettes, theme, launch, problems)
        super().__init__(ansi_color=True if os.environ.get("NO_COLOR") else None)
        self.guard: Callable[[], None] = lambda: None  # against native crashes, once it can load
        self.keys = Keymap(config.keys)
        launch.notices += filter(None, ("\n".join(problems), "\n".join(self.keys.problems)))
        self.workspace = Workspace(launch, self._hear)
        self.loading, self.fetching, self.drafting = Loading(self), Fetching(self), Drafting(self)
        self.chatting, self.browsing = Chatting(self), Browsing(self)
        shared = (self.loading, self.fetching, self.drafting, self.chatting, self.browsing)
        self._all_actions = (*shared, Keeping(self), Configuring(self), Viewing(self))
        self._launch, self._pulse, self._interrupted = launch, Pulse(self), 0.0
        plain = terminal.lacks_unicode() if config.ascii is None else config.ascii
        self._plain = terminal.Plain(ascii_only or plain)
        self.main = MainScreen()
        self.animation_level = "none"
        self._apply_theme()

    def get_default_screen(self) -> Screen[None]:
        return self.main

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), self._plain]

    def on_mount(self) -> None:
        if self._launch.chat:
            self.workspace.conversation.open(self._launch.chat)
        self.workspace.preparing = bool(self.workspace.settings.target)
        self.call_after_refresh(self._begin)

    def _begin(self) -> None:
        self._pulse.start()
        self.start(Starting(self).begin(self._launch))

    def release(self) -> None:
        """Stop all work, store the chat and free the models."""
        self._pulse.close()
        self.chatting.keep_unsent()
        self.fetching.cancel()
        self.workspace.runner.close()
        self.workspace.conversation.close()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            command = self.keys.command(event.key, "app")
            if isinstance(self.screen, Dialog) and command != "quit":
                await self.screen.ready.wait()
            elif command or event.key == "ctrl+c":
                self.perform(command or self._interrupt())
                await asyncio.sleep(0.002)  # if it opens a dialog, the next key belongs to that
                return
        await super().on_event(event)

    def _interrupt(self) -> str:
        """Ctrl+C stops work. Twice in a row with nothing to stop, it quits."""
        if self.workspace.active:
            return "stop"
        last, self._interrupted = self._interrupted, time.monotonic()
        self.tell("Press Ctrl+C again to quit.")
        return "quit" if self._interrupted - last < 2 else "chat"

    def perform(self, command: str, argument: str = "") -> None:
        handlers = (getattr(actions, f"do_{command}", None) for actions in self._all_actions)
        try:
            if pending := next(filter(None, handlers))(argument):
                self.start(pending)
        except Exception as error:
            self._complain(error)
        self.sync()

    def start(self, work: Awaitable[object]) -> None:
        """Run an action to its end. If it fails, the user is told and the app goes on."""

        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                self._complain(error)
            self.sync()

        self.run_worker(guarded())

    def _complain(self, error: Exception) -> None:
        if not isinstance(error, DeckError | Cancelled):
            _log.error("an action failed", exc_info=error)
        if not isinstance(error, Cancelled):
            self.tell(explain(error), "error")

    async def ask(self, dialog: Dialog[_Answer]) -> _Answer | None:
        return await self.push_screen_wait(dialog)

    def tell(self, message: str, severity: SeverityLevel = "information") -> None:
        seconds = 3 if severity == "information" else 12
        shown = text.printable(message[:2000])
        self.notify(shown, severity=severity, timeout=seconds, markup=False)

    def arguments(self, command: str) -> Iterable[str]:
        """What a slash command's argument can be completed to."""
        workspace = self.workspace
        sources: dict[str, Callable[[], Iterable[str]]] = {
            "draft": lambda: (d if isinstance(d, str) else d.name for d in workspace.choices),
            "model": lambda: (model.name for model in workspace.models if model.usable),
            "profile": workspace.home.profiles.names,
            "race": self.drafting.workloads,
            "set": FIELDS.keys,
            "theme": self.palettes.keys,
        }
        return sources.get(command, list)()

    def use_theme(self, name: str) -> None:
        if (palette := themes.named(self.palettes, name)) is not self.palette:
            self.palette = palette
            self._apply_theme()
            self.sync()

    def _apply_theme(self) -> None:
        self.register_theme(theme := self.palette.theme())
        self.theme = theme.name

    def sync(self) -> None:
        if self.is_running and self.main.is_attached:
            self.main.sync()
            self._pulse.adjust()

    def wake(self) -> None:
        """`sync`, from any thread."""
        self.post_message(Heard(None))

    def _hear(self, event: Event) -> None:
        if isinstance(event, Progress):
            tasks = self.workspace.tasks
            known = event.what in tasks
            if event.fraction is None:
                tasks.pop(event.what, None)
            else:
                tasks[event.what] = Task(event.what, event.fraction)
                if known:  # the pulse draws it
                    return
        self.post_message(Heard(event))

    def on_heard(self, heard: Heard) -> None:
        if isinstance(heard.event, Notice):
            self.tell(heard.event.text, "error" if heard.event.error else "warning")
        self.sync()
