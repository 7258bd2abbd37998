"""Sending, stopping and redoing turns."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import Future

from tui import files, text
from tui.errors import DeckError
from tui.runner.reply import Reply, check_message
from tui.settings import MAX_MESSAGE_BYTES
from tui.store.chat import Chat
from tui.ui.actions.base import Actions, background
from tui.ui.panes.completion import parse
from tui.ui.screens.dialog import Prompt
from tui.ui.screens.picker import Choice, Picker


class Chatting(Actions):
    def do_send(self, _: str) -> None:
        workspace, composer = self.workspace, self.app.main.chat.composer
        typed = composer.value
        if not typed.strip():
            return
        composer.require_whole_labels()
        if composer.text.startswith("/") and (command := parse(typed)):
            composer.take()
            self.app.perform(*command)
            return
        if not workspace.preparing:
            self.target()
        message = check_message(typed[1:] if re.match(r"//[A-Za-z]+(\s|$)", typed) else typed)
        composer.take()
        workspace.waiting.append((message, workspace.editing))
        workspace.editing = self.app.main.chat.transcript.top = None
        self.resume()

    def do_newline(self, _: str) -> None:
        self.app.main.chat.composer.add("\n")

    def resume(self) -> None:
        """Send the message that has waited longest, if its turn has come."""
        workspace = self.workspace
        if workspace.preparing or self.conversation.busy or not workspace.waiting:
            return
        if workspace.target is None:
            self._return_waiting()
            return
        message, replacing = workspace.waiting.pop(0)
        before = self.conversation.chat.messages
        turn = self.conversation.send(message, workspace.settings, replacing)

        def refused() -> None:
            if self.conversation.chat.messages is before:
                self.app.main.chat.composer.give_back(message)
                workspace.editing = replacing

        self.app.start(self._follow(turn, refused))

    def keep_unsent(self) -> None:
        """At the exit, from any thread: the next start puts this back in the box."""
        texts = [*(text for text, _ in self.workspace.waiting), self.app.main.chat.composer.value]
        if unsent := "\n".join(texts).strip():
            with self.home.state.remember() as state:
                state.unsent = text.wellformed(unsent)

    def _return_waiting(self) -> None:
        while self.workspace.waiting:
            self.app.main.chat.composer.give_back(self.workspace.waiting.pop()[0])

    async def _follow(self, turn: Future[Reply], failed: Callable[[], None] = lambda: None) -> None:
        self.app.main.chat.transcript.top = None
        self.app.sync()
        try:
            await asyncio.wrap_future(turn)
        except Exception:
            self._return_waiting()
            failed()
            raise
        finally:
            self.resume()

    def do_stop(self, _: str) -> None:
        workspace, main = self.workspace, self.app.main
        pairing = self.runner.pairing
        if workspace.preparing:
            self._return_waiting()
            self.app.loading.stop()
        elif self.conversation.busy:
            self._return_waiting()
            self.runner.stop()
        elif workspace.editing is not None:
            workspace.editing = None
            main.chat.composer.take()
        elif self.app.fetching.cancel():
            self.app.tell("Stopped. Fetching it again carries on from here.")
        elif workspace.tasks and workspace.target:
            self.runner.stop()
            self.app.start(self.app.drafting.choose(pairing.draft))
        elif main.focused_pane == "library" and main.library.words:
            main.library.words = ""
        else:
            self.app.clear_notifications()
            main.go_to("chat")

    def _ready(self) -> None:
        self.target()
        if self.workspace.preparing:
            raise DeckError("The model is still loading.")

    async def do_regenerate(self, _: str) -> None:
        self._ready()
        await self._follow(self.conversation.regenerate(self.workspace.settings))

    async def do_continue(self, _: str) -> None:
        self._ready()
        await self._follow(self.conversation.carry_on(self.workspace.settings))

    async def do_edit(self, number: str) -> None:
        messages = self.conversation.chat.messages
        asked = {
            str(n): i
            for n, i in enumerate((i for i, m in enumerate(messages) if m.role == "user"), 1)
        }
        if not asked or (number and number not in asked):
            raise DeckError(f"You have sent {len(asked)} messages in this chat.")
        index = asked.get(number, max(asked.values()))
        if not number and len(asked) > 1:
            choices = [
                Choice(i, messages[i].content[:200], n, messages[i].content)
                for n, i in asked.items()
            ]
            picked = await self.app.ask(Picker("Edit a message", choices, "edit", start=index))
            if picked is None:
                return
            index = picked[1]
        composer = self.app.main.chat.composer
        if composer.text:
            composer.take()
        self.workspace.editing, composer.value = index, messages[index].content
        self.app.main.go_to("chat")

    async def open(self, chat: Chat) -> None:
        self._return_waiting()
        while self.conversation.busy:
            self.runner.stop()
            await asyncio.sleep(0.02)
        self.conversation.open(chat)
        self.workspace.editing = None
        self.workspace.chat_system = None if chat.id is None else chat.system or ""
        self.app.main.go_to("chat")

    async def do_new(self, _: str) -> None:
        await self.open(Chat())

    async def do_system(self, words: str) -> None:
        asked = "It applies from the next reply. Leave it empty for the model's own."
        prompt = Prompt("System prompt", asked, self.workspace.settings.system or "", lines=True)
        answer = words or await self.app.ask(prompt)
        if answer is not None:
            overrides = "" if self.home.config.system else None
            self.workspace.change({"system": check_message(answer).strip() or overrides})
            self.app.tell("The system prompt is set." if answer.strip() else "No system prompt.")

    async def do_read(self, name: str) -> None:
        name = name or await self.app.ask(Prompt("Add a file", "The path of a text file.")) or ""
        if not name:
            return
        path = files.expand(name.strip("\"'"))
        content = text.decode(await background(lambda: files.read_limited(path, MAX_MESSAGE_BYTES)))
        if "\0" in content:
            raise DeckError(f"{path} is not a text file.")
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
        block = f"{path.name}:\n{fence}{path.suffix[1:]}\n{content.rstrip()}\n{fence}\n"
        self.app.main.chat.composer.add(text.wellformed(block), path.name)
        self.app.main.chat.composer.add(" ")
        self.app.main.go_to("chat")
