"""Commands of the input box: send, clear, attach files and open an external editor."""

import os
import shlex
import shutil

from tui.base import files
from tui.base.errors import DeckError
from tui.message import parts, typed
from tui.message.parts import Text
from tui.session.chat import attachments
from tui.session.tasks import background
from tui.store.journal import InEditor, read_edited
from tui.ui.actions.base import ActionHost, Actions
from tui.ui.panes.completion import parse_command
from tui.ui.panes.composer import Composer
from tui.ui.screens.dialog import InputDialog


class ComposerActions(Actions):
    def __init__(self, host: ActionHost) -> None:
        super().__init__(host)
        self._composer, self._outbox = self.main.chat.composer, self.session.outbox

    def do_send(self, _: str) -> None:
        composer = self._composer
        if composer.accept_suggestion():
            return
        message, value = composer.parts, composer.value
        if not value.strip() and not parts.unknown(message):
            return
        composer.require_whole_labels()
        self._outbox.type(message)
        if composer.text.startswith("/") and (command := parse_command(value)):
            self._outbox.clear()
            composer.parts = ()
            self.host.perform(*command)
            return
        plain = attachments.untyped(message)
        message = attachments.with_mentions(message)
        self.session.conversation.check_images(message)
        self.session.conversation.send(attachments.decoded(message))
        composer.parts = self._outbox.box.parts
        self.main.notices.clear()
        self.main.chat.transcript.go_to(None)
        if missing := attachments.unmatched(message):
            self.host.show_notice(
                f"@{missing[0]} names no file, so it was sent as text.", "warning"
            )
        elif damaged := attachments.with_bad_bytes(message):
            self.host.show_notice(
                f"{damaged[0]} is not all valid text. Bad bytes were replaced.", "warning"
            )
        elif plain:
            self.host.show_notice(f"@{plain[0]} was sent as text: only an @ typed here attaches.")

    def do_newline(self, _: str) -> None:
        self._composer.add(Text("\n"))

    def do_clear(self, _: str) -> None:
        self._outbox.type(self._composer.parts)
        self._outbox.discard()
        self._composer.rewrite(())
        self.main.notices.clear()

    async def do_read(self, names: str) -> None:
        dialog = InputDialog("Attach files", "Paths or globs, with spaces between.")
        if names := (names or await self.host.ask(dialog) or "").strip():
            found = tuple(await background(lambda: attachments.named(names)))
            self.session.conversation.check_images((*self._composer.parts, *found))
            for attachment in await background(lambda: attachments.decoded(found)):
                self._composer.add(attachment)
                self._composer.add(Text(" "))
            self.main.go_to("chat")

    def attach_pasted(self, pasted: Composer.PathsPasted) -> None:
        try:
            found = tuple(map(attachments.read, pasted.paths))
            self.session.conversation.check_images((*self._composer.parts, *found))
            pictures = attachments.decoded(found)
        except DeckError as error:
            self._composer.add(Text(pasted.text))
            self.host.show_notice(f"The path is pasted as text. {error}", "warning")
            return
        for image in pictures:
            self._composer.add(image)
            self._composer.add(Text(" "))

    def do_editor(self, _: str) -> None:
        """Edit the message in $VISUAL or $EDITOR. Attachments and long pastes appear as labels."""
        command, before = _editor_command(), self._composer.shown_text
        self._outbox.type(self._composer.parts)
        box = InEditor(self._outbox.box.key, self._outbox.box.edits, self._composer.labels)
        with self.session.editor_file(box, before) as path:
            failed = self.host.run_external([*command, str(path)])
            written = read_edited(path) if files.exists(path) else before
            if written != before:
                self._composer.rewrite(typed.from_editor(written, box.labels, self._composer.parts))
                self._outbox.type(self._composer.parts)
        if failed and written == before:
            raise DeckError(f"{command[0]} ended with an error. The message is unchanged.")


def _editor_command() -> list[str]:
    named = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        command = shlex.split(named)
    except ValueError:
        command = [named]
    if not command or not shutil.which(command[0]):
        raise DeckError(f"There is no editor {named}. Set $EDITOR, and start draftdeck again.")
    return command
