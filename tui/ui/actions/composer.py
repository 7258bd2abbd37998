"""Commands of the input box: send, clear, attach files and open an external editor."""

import asyncio
import concurrent.futures
import shlex
import shutil
from collections.abc import Awaitable

from tui.base import files
from tui.base.errors import DeckError
from tui.message import parts, typed
from tui.message.parts import Parts, Text
from tui.session.chat import attachments, folders
from tui.session.tasks import background, start_thread
from tui.store.journal import InEditor, read_edited
from tui.ui import terminal
from tui.ui.actions.base import ActionHost, Actions
from tui.ui.panes.completion import parse_command
from tui.ui.panes.composer import Composer
from tui.ui.screens.dialog import InputDialog

_AT_ONCE = 0.2  # seconds that the screen waits for files, so that keys keep their order


class ComposerActions(Actions):
    def __init__(self, host: ActionHost) -> None:
        super().__init__(host)
        self._composer, self._outbox = self.main.chat.composer, self.session.outbox
        self._is_reading = False  # the files of a message that is to be sent

    def _attacher(self) -> attachments.Attacher:
        requested = self.session.snapshot.requested
        return attachments.Attacher(attachments.can_see(requested.target, requested.settings.load))

    def do_send(self, _: str) -> Awaitable[None] | None:
        composer = self._composer
        if self._is_reading or composer.accept_suggestion():
            return None
        message, value = composer.parts, composer.value
        if not value.strip() and not parts.unknown(message):
            return None
        composer.require_whole_labels()
        self._outbox.type(message)
        if composer.text.startswith("/") and (command := parse_command(value)):
            self._outbox.clear()
            composer.parts = ()
            self.host.perform(*command)
            return None
        attacher = self._attacher()

        def read() -> Parts:
            whole = attacher.with_mentions(message)
            self.session.conversation.check_images(whole)
            return attachments.decoded(whole)

        reading = start_thread(read) if typed.mentions(message) else None
        if reading and not concurrent.futures.wait([reading], _AT_ONCE).done:
            self._is_reading = True
            return self._send_when_read(message, composer.text, reading, attacher)
        self._send(message, reading.result() if reading else read(), attacher)
        return None

    async def _send_when_read(
        self,
        as_typed: Parts,
        shown: str,
        reading: concurrent.futures.Future[Parts],
        attacher: attachments.Attacher,
    ) -> None:
        """The message stays in the box meanwhile, and what is typed after it stays there."""
        place = self.session.snapshot.chat.key, self._outbox.box.edits
        self.host.show_notice("Reading the files…")
        try:
            message = await asyncio.wrap_future(reading)
        finally:
            self._is_reading = False
            self.main.notices.clear()
        later = self._composer.parts_after(shown)
        if later is None or place != (self.session.snapshot.chat.key, self._outbox.box.edits):
            raise DeckError("Not sent: the message or the chat changed while its files were read.")
        self._outbox.type(as_typed)
        try:
            self._send(as_typed, message, attacher, later)
        finally:
            self._outbox.type(self._composer.parts)

    def _send(
        self, as_typed: Parts, message: Parts, attacher: attachments.Attacher, later: Parts = ()
    ) -> None:
        self.session.conversation.send(message)
        self._composer.parts = (*self._outbox.box.parts, *later)
        self.main.notices.clear()
        self.main.chat.transcript.go_to(None)
        self._tell_left_out(attacher)
        if missing := attachments.unmatched(message):
            self.host.show_notice(
                f"@{missing[0]} names no file, so it was sent as text.", "warning"
            )
        elif damaged := attachments.with_bad_bytes(message):
            self.host.show_notice(
                f"{damaged[0]} is not all valid text. Bad bytes were replaced.", "warning"
            )
        elif plain := attachments.untyped(as_typed):
            self.host.show_notice(f"@{plain[0]} was sent as text: only an @ typed here attaches.")

    def _tell_left_out(self, attacher: attachments.Attacher) -> None:
        if attacher.left_out:
            self.host.show_notice(f"Left out: {folders.listed(attacher.left_out, 2)}.")

    def do_newline(self, _: str) -> None:
        self._composer.add(Text("\n"))

    def do_clear(self, _: str) -> None:
        self._outbox.type(self._composer.parts)
        self._outbox.discard()
        self._composer.rewrite(())
        self.main.notices.clear()

    async def do_read(self, names: str) -> None:
        dialog = InputDialog("Attach files", "Files, folders or globs, with spaces between.")
        if names := (names or await self.host.ask(dialog) or "").strip():
            attacher = self._attacher()
            found = tuple(await background(lambda: attacher.named(names)))
            self.session.conversation.check_images((*self._composer.parts, *found))
            for attachment in await background(lambda: attachments.decoded(found)):
                self._composer.add(attachment)
                self._composer.add(Text(" "))
            self.main.go_to("chat")
            self._tell_left_out(attacher)

    def attach_pasted(self, pasted: Composer.PathsPasted) -> None:
        try:
            found = tuple(file for path in pasted.paths for file in self._attacher().at(str(path)))
            self.session.conversation.check_images((*self._composer.parts, *found))
            pictures = attachments.decoded(found)
        except DeckError as error:
            self._composer.add(Text(pasted.text))
            self.host.show_notice(f"The path is pasted as text. {error}", "warning")
            return
        for image in pictures:
            self._composer.add(image)
            self._composer.add(Text(" "))

    async def do_editor(self, _: str) -> None:
        """Edit the message in $VISUAL or $EDITOR. Attachments and long pastes appear as labels."""
        command, before = _editor_command(), self._composer.shown_text
        self._outbox.type(self._composer.parts)
        box = InEditor(self._outbox.box.key, self._outbox.box.edits, self._composer.labels)
        with self.session.editor_file(box, before) as path:
            failed = await self.host.run_external([*command, str(path)])
            written = read_edited(path) if files.exists(path) else before
            if written != before:
                self._composer.rewrite(typed.from_editor(written, box.labels, self._composer.parts))
                self._outbox.type(self._composer.parts)
        if failed and written == before:
            raise DeckError(f"{command[0]} ended with an error. The message is unchanged.")


def _editor_command() -> list[str]:
    variable = terminal.environment.get
    named = variable("VISUAL") or variable("EDITOR") or "vi"
    try:
        command = shlex.split(named)
    except ValueError:
        command = [named]
    if not command or not shutil.which(command[0], path=variable("PATH")):
        raise DeckError(f"There is no editor {named}. Set $EDITOR, and start draftdeck again.")
    return command
