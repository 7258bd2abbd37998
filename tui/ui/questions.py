"""Tells an answer to a question from text that was being typed when the question appeared.

A key answers only if it stands alone: the question has been seen, the user has stopped typing, and
no more text follows. All other text goes to the input box, even behind a dialog.
"""

import math
import re
from collections.abc import Awaitable, Callable
from typing import Any

from textual import events
from textual._time import get_time
from textual.app import App
from textual.widgets import TextArea

from tui.base import text
from tui.session.snapshot import CallInProgress
from tui.ui.commands import RunCommand
from tui.ui.main_screen import MainScreen
from tui.ui.panes.composer import CALL_ANSWERS
from tui.ui.screens.dialog import Dialog

SEEN_SECONDS = 0.3
PAUSE_BEFORE_SECONDS = 1.0
PAUSE_AFTER_SECONDS = 0.5

# Waits for the next input until a time, and gives it without taking it.
Peek = Callable[[float], Awaitable[events.Event | None]]


def _is_text(event: events.Event | None) -> bool:
    return isinstance(event, events.Paste) or (isinstance(event, events.Key) and event.is_printable)


def _is_enter(event: events.Event | None) -> bool:
    return isinstance(event, events.Key) and event.key == "enter"


class Questions:
    """All times are those of Textual's messages, so a key's is when it arrived."""

    def __init__(
        self, app: App[Any], main: MainScreen, current_call: Callable[[], CallInProgress | None]
    ) -> None:
        self._app, self._main, self._current_call = app, main, current_call
        self._box = main.chat.composer
        self._shown_call: CallInProgress | None = None
        self._call_seen_at = self._dialog_seen_at = self._typed_at = -math.inf
        self._answers_enter: events.Event | None = None

    def show_call(self, call: CallInProgress | None) -> None:
        if call is not self._shown_call:
            self._shown_call, self._call_seen_at = call, get_time() + SEEN_SECONDS

    def show_dialog(self, unprompted: bool) -> None:
        """The user expects a dialog that their last key opened, and may answer it at once."""
        if unprompted:
            self._dialog_seen_at = get_time() + SEEN_SECONDS
        else:
            self._dialog_seen_at = self._typed_at = -math.inf

    @property
    def is_open(self) -> bool:
        """Whether `take` may put text in the box, which must then have handled the earlier keys."""
        return bool(self._waiting_call) or self._app.screen is not self._main

    async def take(self, event: events.Event, peek: Peek) -> bool:
        """Handle an input that mustn't reach the focused widget. False if it may."""
        if event is self._answers_enter:
            return True
        if isinstance(screen := self._app.screen, Dialog):
            return await self._take_in_dialog(screen, event, peek)
        if self._app.focused is self._box:
            if isinstance(event, events.Key) and event.key in CALL_ANSWERS and self._waiting_call:
                await self._take_digit(event, peek)
                return True
            if _is_text(event):
                self._typed_at = event.time
        return self._is_early_shortcut(event)

    @property
    def _waiting_call(self) -> CallInProgress | None:
        call = self._current_call()
        return call if call and not call.running else None

    def _has_seen_call(self, event: events.Event) -> bool:
        call = self._waiting_call
        return call is not None and call is self._shown_call and event.time >= self._call_seen_at

    def _is_early_shortcut(self, event: events.Event) -> bool:
        """Whether a key such as Alt+Y was pressed before the call that it would answer was seen."""
        key = event.key if isinstance(event, events.Key) else ""
        commands = (command for command, _ in CALL_ANSWERS.values())
        is_shortcut = any(self._main.keys.is_bound(key, name) for name in commands)
        return is_shortcut and not self._has_seen_call(event)

    async def _take_digit(self, key: events.Key, peek: Peek) -> None:
        may_answer = self._has_paused(key) and self._has_seen_call(key) and not self._box.text
        if may_answer and await self._stands_alone(key, peek) and self._has_seen_call(key):
            self._app.post_message(RunCommand(CALL_ANSWERS[key.key][0]))
        else:
            self._type(key)

    async def _take_in_dialog(self, dialog: Dialog[Any], event: events.Event, peek: Peek) -> bool:
        key = event.key if isinstance(event, events.Key) else ""
        if not (_is_text(event) or key in ("enter", "backspace")):
            return False
        if event.time >= self._dialog_seen_at and self._has_paused(event):
            if isinstance(self._app.focused, TextArea) or not dialog.answer_keys:
                return False
            if key in dialog.answer_keys:
                if key == "enter" or await self._stands_alone(event, peek):
                    return self._app.screen is not dialog
            elif key in dialog.SCROLL_KEYS or not _is_text(event):
                return False
        self._type(event)
        return True

    def _has_paused(self, event: events.Event) -> bool:
        return event.time >= self._typed_at + PAUSE_BEFORE_SECONDS

    async def _stands_alone(self, key: events.Event, peek: Peek) -> bool:
        """An Enter that follows belongs to the answer."""
        end = key.time + PAUSE_AFTER_SECONDS
        following = await peek(end)
        if following is None or following.time >= end:
            return True
        self._answers_enter = following if _is_enter(following) else None
        return not _is_text(following)

    def _type(self, event: events.Event) -> None:
        """Behind a dialog, Enter starts a new line, so that nothing is sent unseen."""
        if isinstance(event, events.Paste):
            self._box.add_pasted(text.wellformed(re.sub(r"\r\n?", "\n", event.text)))
        elif isinstance(event, events.Key):
            if event.key == "backspace":
                self._box.action_delete_left()
            elif _is_enter(event) and not self._box.text:
                return
            else:
                typed = "\n" if _is_enter(event) else event.character or ""
                self._box.replace(typed, *self._box.selection, maintain_selection_offset=False)
        self._typed_at = event.time
