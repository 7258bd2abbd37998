"""The app. It passes commands to the session, and the session's snapshots to the screen."""

import os
import re
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

from textual import events
from textual.command import CommandPalette
from textual.notifications import SeverityLevel
from textual.screen import Screen

from tui.base import text
from tui.base.errors import DeckError, explain
from tui.engine.events import Failed, Notice
from tui.instances.messages import Terminal
from tui.library import measure_memory
from tui.message.parts import Text
from tui.session.events import Changed, Event, InputsNeeded, ShortOfMemory
from tui.session.session import Session
from tui.session.setup.launch import Launch
from tui.session.tasks import background
from tui.ui import colours, terminal, themes
from tui.ui.actions.chat import ChatActions
from tui.ui.actions.chat_history import ChatHistoryActions
from tui.ui.actions.compare import CompareActions
from tui.ui.actions.composer import ComposerActions
from tui.ui.actions.copy_and_save import CopyAndSaveActions
from tui.ui.actions.downloads import DownloadActions
from tui.ui.actions.library import LibraryActions
from tui.ui.actions.models import ModelActions
from tui.ui.actions.server import ServerActions
from tui.ui.actions.settings import SettingsActions
from tui.ui.actions.system_prompts import SystemPromptActions
from tui.ui.actions.tools import ToolActions
from tui.ui.actions.view import ViewActions
from tui.ui.cli_hints import reword_for_app
from tui.ui.command_palette import CommandProvider
from tui.ui.commands import RunCommand
from tui.ui.detachable import DetachableApp
from tui.ui.keys import Keymap, bindings
from tui.ui.main_screen import MainScreen
from tui.ui.markdown.code import prepare_lexers
from tui.ui.markdown.inline import prepare_markup
from tui.ui.ordered_input import OrderedInput
from tui.ui.panes.completion import Completer
from tui.ui.panes.composer import Composer
from tui.ui.panes.drafts import DraftsPane
from tui.ui.panes.library import LibraryPane
from tui.ui.panes.transcript import Transcript
from tui.ui.questions import Questions
from tui.ui.screens.dialog import Dialog, InputDialog

_Answer = TypeVar("_Answer")
_DETACHED = "The app goes on. `draftdeck` returns to it, and `draftdeck stop` ends it."
_LEFT_SERVER = "The server goes on. `draftdeck stop` ends it."


class DeckApp(DetachableApp, inherit_bindings=False):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False  # opened by /palette instead, whose key can be remapped
    BINDINGS = bindings("everywhere")

    def __init__(self, source: Launch | Session, first: Terminal | None = None) -> None:
        """With a session, the app is only a screen on it, and neither starts nor ends it."""
        self._home = home = source.home
        config, state = home.config, home.state.read()
        self.palettes, problems = themes.load(home.paths.themes)
        self.palette = self._palette_for(first, problems)
        super().__init__(first, config.ascii)
        # Hooks that `run_app` sets. The crash guard is installed once the native library can load.
        self.install_crash_guard: Callable[[], None] = lambda: None
        self.after_warm_up: Callable[[], None] = lambda: None  # all slow imports are done by then
        self.can_detach = True
        self.keys = Keymap(config.keys)
        self._problems = ["\n".join(problems), "\n".join(self.keys.problems)]
        self._owns_session = isinstance(source, Launch)
        if isinstance(source, Launch):
            self.session = Session(source, self._handle_session_event)
        else:
            self.session = source
            source.listeners.append(self._handle_session_event)
            self._capture_stdout, self._capture_stderr = sys.stdout, sys.stderr  # type: ignore[assignment]
        completer = Completer(home.profiles.names, list(self.palettes))
        self.main = MainScreen(self.session.snapshot, self.keys, completer, state.hidden_panes)
        self._questions = Questions(self, self.main, lambda: self.session.tool_runner.current)
        self.input = OrderedInput(self, super().on_event, self._questions)
        self._warned: set[str] = set()  # of dry runs that failed
        self._model_actions = ModelActions(self)
        self._tool_actions = ToolActions(self)
        self._composer_actions = ComposerActions(self)
        others = (
            ChatActions,
            CompareActions,
            SystemPromptActions,
            CopyAndSaveActions,
            ChatHistoryActions,
            LibraryActions,
            DownloadActions,
            SettingsActions,
            ServerActions,
            ViewActions,
        )
        self.actions = (
            self._model_actions,
            self._tool_actions,
            self._composer_actions,
            *(actions(self) for actions in others),
        )
        self.animation_level = "none"
        self._apply_theme()

    def get_default_screen(self) -> Screen[None]:
        return self.main

    def _palette_for(self, shown_on: Terminal | None, problems: list[str]) -> themes.Palette:
        terminal.environment = shown_on.environment if shown_on else os.environ
        saved = self._home.state.read().theme or self._home.config_layer.get("theme")
        flag = shown_on.theme if shown_on else None
        return themes.initial_palette(self.palettes, flag, saved, problems)

    def adapt_to(self, shown_on: Terminal) -> None:
        """The theme stays, even one from a flag, unless this terminal needs or names another."""
        had = colours.system_of(terminal.environment)
        terminal.environment = shown_on.environment
        if shown_on.theme or colours.system_of(shown_on.environment) != had:
            self._run_guarded(lambda: self.use_theme(self._palette_for(shown_on, []).name))
        super().adapt_to(shown_on)

    def catch_up(self) -> None:
        self._show_snapshot()
        while self.unseen_notices:
            self.show_notice(*self.unseen_notices.popleft())

    def detach(self) -> None:
        if not self.can_detach:
            raise DeckError("The app has no control socket, so nothing could return to it.")
        self.is_kept = True
        self.release(_DETACHED if self._owns_session else _LEFT_SERVER)

    def quit(self) -> None:
        if self._owns_session:
            self.exit()
        else:
            self.detach()

    def on_mount(self) -> None:
        self.set_keymap(self.keys.overrides)
        if self._owns_session:
            self.session.start()
        for problem in filter(None, self._problems):
            self.show_notice(problem, "warning")
        self._show_snapshot()
        self.has_started.set()
        self.call_after_refresh(self._after_first_frame)

    def on_unmount(self) -> None:
        if self._owns_session:
            self.session.leave_loop()
        else:
            self.session.listeners.remove(self._handle_session_event)

    def _after_first_frame(self) -> None:
        self.start(self._choose_start_pane(self.session.warm_up(self.install_crash_guard)))
        self.run_worker(self.input.run())

    async def _choose_start_pane(self, warming_up: Awaitable[None]) -> None:
        await warming_up
        snapshot = self.session.snapshot
        if not snapshot.requested.settings.target and not snapshot.preparing:
            self.main.go_to("chat" if snapshot.chat.messages or snapshot.box.parts else "library")
            if not any(model.usable for model in snapshot.library.models):
                self.perform("starters")
        await background(prepare_markup)
        await background(prepare_lexers)
        self.after_warm_up()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.input.put(event)
        else:
            await super().on_event(event)

    def _handle_session_event(self, event: Event) -> None:
        match event:
            case Changed() if self.is_running and not self.is_unseen:
                self._show_snapshot()
            case Notice(words, severity):
                self.show_notice(words, severity)
            case Failed(error):
                self.show_notice(explain(error), "error")
            case ShortOfMemory():
                self.start(self._model_actions.ask_about_memory(event))
            case InputsNeeded():
                self.start(self._tool_actions.ask_for_inputs())

    def _show_snapshot(self) -> None:
        outbox, composer = self.session.outbox, self.main.chat.composer
        if outbox.held and not (self.link and self.link.is_lent):  # an editor has the box
            outbox.type(composer.parts)
            if outbox.return_held_to_box():
                composer.parts = outbox.box.parts
        self._follow_input()
        snapshot = self.session.snapshot
        self.main.show(snapshot)
        self._questions.show_call(snapshot.writing.call if snapshot.writing else None)
        for warning in measure_memory.failures(snapshot.target, snapshot.pairing.draft.model):
            if warning not in self._warned:
                self._warned.add(warning)
                self.show_notice(warning, "warning")
        for screen in self.screen_stack:
            if isinstance(screen, Dialog):
                screen.follow(snapshot)

    def _follow_input(self) -> None:
        is_command = re.match(r"/[A-Za-z]*(\s|$)", self.main.chat.composer.document[0])
        message = () if is_command else self.session.outbox.box.parts
        self.session.token_counter.measure(message)
        self.session.read_ahead.follow(message)

    def action_command(self, name: str) -> None:
        self.perform(name)

    def on_run_command(self, run: RunCommand) -> None:
        self.perform(run.command, run.argument)

    def on_text_area_changed(self, changed: Composer.Changed) -> None:
        if isinstance(changed.text_area, Composer):
            self.session.outbox.type(changed.text_area.parts)
            self._follow_input()
        elif isinstance(self.screen, InputDialog):
            self.session.note_dialog(self.screen.typed)

    def on_transcript_stepped(self, stepped: Transcript.Stepped) -> None:
        def step() -> None:
            self.session.conversation.step_version(stepped.step, stepped.message)

        self._run_guarded(step)

    def on_composer_recall(self, recall: Composer.Recall) -> None:
        outbox, composer = self.session.outbox, self.main.chat.composer
        outbox.type(composer.parts)
        if outbox.recall(recall.step):
            composer.show_recalled(outbox.box.parts)

    def on_composer_paths_pasted(self, pasted: Composer.PathsPasted) -> None:
        self._composer_actions.attach_pasted(pasted)

    def on_library_pane_chosen(self, chosen: LibraryPane.Chosen) -> None:
        self._run_guarded(lambda: self._model_actions.load(chosen.model))

    def on_drafts_pane_chosen(self, chosen: DraftsPane.Chosen) -> None:
        self.start(self.session.draft_switcher.choose(chosen.draft))

    def perform(self, command: str, argument: str = "") -> None:
        handlers = (getattr(actions, f"do_{command}", None) for actions in self.actions)
        self._run_guarded(lambda: next(filter(None, handlers))(argument))

    def _run_guarded(self, action: Callable[[], Awaitable[object] | None]) -> None:
        try:
            if pending := action():
                self.start(pending)
        except Exception as error:
            self.session.fail(error)

    def start(self, work: Awaitable[object]) -> None:
        """Run an action in a worker. An exception is shown to the user and doesn't end the app."""

        async def guarded() -> None:
            try:
                await work
            except Exception as error:
                self.session.fail(error)

        self.run_worker(guarded())

    async def ask(self, dialog: Dialog[_Answer], unprompted: bool = False) -> _Answer | None:
        """An `unprompted` dialog may open long after its command, while the user types."""
        self._questions.show_dialog(unprompted)
        answer = await self.push_screen(dialog, wait_for_dismiss=True)
        if isinstance(dialog, InputDialog):
            if answer is None and dialog.typed_prose:
                self.session.outbox.set_aside((Text(dialog.typed_prose),))
                self.show_notice("Cancelled. What you typed is in the box's history: press Up.")
            self.session.note_dialog("")
        return answer

    def show_notice(self, message: str, severity: SeverityLevel = "information") -> None:
        if self.is_unseen:
            self.unseen_notices.append((message, severity))
        else:
            words = text.printable(reword_for_app(message[:2000], self.keys))
            self.main.notices.add(words, severity)

    def open_palette(self) -> None:
        self.push_screen(CommandPalette([CommandProvider], placeholder="Search the commands"))

    def use_theme(self, name: str) -> None:
        if (palette := themes.palette_named(self.palettes, name)) is not self.palette:
            self.palette = palette
            self._apply_theme()
            self.redraw()

    def _apply_theme(self) -> None:
        self.register_theme(theme := self.palette.theme())
        self.theme = theme.name
