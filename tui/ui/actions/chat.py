"""Commands that act on the open chat: stop, regenerate, edit and switch versions."""

import time

from tui.base import text
from tui.base.errors import DeckError
from tui.message import parts
from tui.session.chat.conversation import ONE_VERSION
from tui.store.chat import Chat
from tui.store.message import Message
from tui.ui.actions.base import ActionHost, Actions
from tui.ui.panes.chat_rows import Position
from tui.ui.screens.dialog import ChoiceDialog
from tui.ui.screens.picker import Choice, Picker
from tui.ui.widgets.editor import one_line_summary

_DOUBLE_PRESS_SECONDS = 2


class ChatActions(Actions):
    def __init__(self, host: ActionHost) -> None:
        super().__init__(host)
        self._composer, self._transcript = self.main.chat.composer, self.main.chat.transcript
        self._conversation, self._outbox = self.session.conversation, self.session.outbox
        self._last_interrupt = 0.0

    @property
    def _selected(self) -> Message | None:
        return selected.message if (selected := self._transcript.selected) else None

    def _sync_composer(self) -> None:
        self._composer.parts = self._outbox.box.parts

    def do_stop(self, _: str) -> None:
        self._outbox.type(self._composer.parts)
        box = self._outbox.box
        if self.main.focused_pane == "transcript":
            self.main.go_to("chat")
        elif self.session.stop():
            if self._outbox.box is not box:
                self._sync_composer()
        elif self.main.focused_pane == "library" and self.main.library.filter_text:
            self.main.library.filter("")
        else:
            self.main.notices.clear()
            self.main.go_to("chat")

    def do_interrupt(self, _: str) -> None:
        """Ctrl+C stops the work in progress. With nothing to stop, a double press quits."""
        if self.session.snapshot.busy:
            self.main.go_to("chat" if self._selected else self.main.focused_pane)
            self.do_stop("")
            return
        last, self._last_interrupt = self._last_interrupt, time.monotonic()
        if self._last_interrupt - last < _DOUBLE_PRESS_SECONDS:
            self.host.quit()
        else:
            self.host.show_notice("Press Ctrl+C again to quit.")

    def do_regenerate(self, model: str) -> None:
        if model:
            self.host.perform("compare", model)
            return
        self._conversation.regenerate(self._selected)
        self.main.go_to("chat")
        self._transcript.go_to(None)

    def do_continue(self, _: str) -> None:
        self._conversation.continue_reply()
        self._transcript.go_to(None)

    async def do_edit(self, number: str) -> None:
        questions = (m for m in self._conversation.chat.messages if m.role == "user")
        by_number = {str(n): message for n, message in enumerate(questions, 1)}
        if not by_number or (number and number not in by_number):
            raise DeckError(
                f"You have sent {text.counted(len(by_number), 'message')} in this chat."
            )
        last = str(len(by_number))
        if (selected := self._selected) and not number:
            keys = (selected.key, selected.parent)
            number = next((n for n in reversed(by_number) if by_number[n].key in keys), "")
        if not number and len(by_number) > 1:
            choices = [
                Choice(n, one_line_summary(m.parts, 200), n, one_line_summary(m.parts, 1000))
                for n, m in by_number.items()
            ]
            picked = await self.host.ask(Picker("Edit a message", choices, "edit", start=last))
            if picked is None:
                return
            number = picked[1]
        self._outbox.type(self._composer.parts)
        self._conversation.edit(by_number[number or last])
        self._sync_composer()
        self.main.go_to("chat")

    def do_amend(self, _: str) -> None:
        """Edit the selected turn's reply, or else the last."""
        messages, selected = self._conversation.chat.messages, self._selected
        replies = [
            message
            for message in messages
            if message.role == "assistant"
            and (selected is None or selected.key in (message.key, message.parent))
        ]
        if not replies:
            raise DeckError("There is no reply to edit yet.")
        self._outbox.type(self._composer.parts)
        self._conversation.edit(replies[-1])
        self._sync_composer()
        self.main.go_to("chat")

    async def do_remove(self, _: str) -> None:
        """Delete the selected message, or else the last question, with what follows it."""
        self._conversation.require_idle()
        chat = self._conversation.chat
        questions = [message for message in chat.messages if message.role == "user"]
        if not questions:
            raise DeckError("This chat is still empty.")
        tree, message = chat.tree, self._selected or questions[-1]
        branch, turn = tree.descendants(message.key), tree.turn_of(message.key)
        after = text.counted(len(branch) - 1, "message")
        answers = {"y": f"Delete it and the {after} under it" if len(branch) > 1 else "Delete it"}
        if turn and tree.path[-1] not in turn:
            answers["t"] = "Delete only its turn, and keep the later ones"
        question = f'"{one_line_summary(message.parts, 120)}"\n\nThis can\'t be undone.'
        if answer := await self.host.ask(ChoiceDialog("Delete a message", question, answers)):
            self.main.go_to("chat")
            keys = branch if answer == "y" else turn
            if warning := await self.session.archive.remove_messages(keys):
                self.host.show_notice(warning, "warning")

    def do_think(self, mode: str) -> None:
        modes = {"on": True, "off": False, "auto": None}
        snapshot = self.session.snapshot
        if mode and mode.lower() not in modes:
            raise DeckError("/think takes on, off or auto.")
        thinking = snapshot.requested.settings.prompt.thinking
        if thinking is None:  # go by what the model did when left to itself
            thinking = any(parts.reasoning(m.parts) for m in snapshot.chat.messages[-2:])
        thinking = modes[mode.lower()] if mode else not thinking
        self.session.set("prompt.thinking", thinking)
        words = {True: "on", False: "off", None: "as the model prefers"}[thinking]
        self.host.show_notice(f"Reasoning is {words}, from the next reply.")

    def do_older(self, _: str) -> None:
        self._step_version(-1)

    def do_newer(self, _: str) -> None:
        self._step_version(1)

    def _step_version(self, step: int) -> None:
        if key := self._conversation.step_version(step, self._selected):
            self._scroll_to_message(key)

    def _scroll_to_message(self, key: str) -> None:
        snapshot = self.session.snapshot
        self._transcript.show(snapshot)
        index = snapshot.chat.tree.path.index(key)
        self._transcript.go_to(Position(index))
        if self._selected:
            self._transcript.select(index)

    async def do_versions(self, _: str) -> None:
        tree, choices = self._conversation.chat.tree, list[Choice]()
        turn = 0
        for shown in tree.branch:
            turn += shown.role == "user"
            versions = tree.versions(shown)
            for number, key in enumerate(versions if len(versions) > 1 else (), 1):
                note = f"turn {turn} ‹ {number}/{len(versions)} ›"
                choices.append(_version_choice(tree.messages[key], note, key == shown.key))
        if not choices:
            raise DeckError(ONE_VERSION)
        start = [choice.value for choice in choices if choice.value in tree.path][-1]
        if picked := await self.host.ask(Picker("Versions", choices, "show", start=start)):
            self._conversation.choose_version(picked[1])
            self._scroll_to_message(picked[1])

    async def do_new(self, _: str) -> None:
        await self._conversation.open(Chat())
        self.main.go_to("chat")


def _version_choice(message: Message, note: str, shown: bool) -> Choice:
    words, details = one_line_summary(message.parts, 1000), message.details
    who = "you" if message.role == "user" else details.model or "assistant"
    about = f"draft: {details.draft}, seed {details.seed}\n" if details.draft else ""
    role = "accent" if shown else "muted"
    return Choice(
        message.key, f"{'●' if shown else ' '} {who}: {words[:200]}", note, about + words, role
    )
