"""A chat in progress: sending, editing, regenerating and continuing, with every step stored."""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import Future

from tui.engine.events import Reading, Round, Stats
from tui.errors import Cancelled, DeckError
from tui.prompt.template import Turn
from tui.runner.autosave import Autosave
from tui.runner.events import Event, Notice, draft_label
from tui.runner.reply import Reply, Request, check_message
from tui.runner.runner import Runner
from tui.settings import Settings
from tui.store.chat import Chat, Message
from tui.store.chats import Chats

_TITLE_LENGTH = 60


class Conversation:
    """One turn runs at a time. The screen reads `chat`, `stats` and `reading` as they change.

    If a turn fails before its reply begins, the chat goes back to what it was.
    """

    def __init__(self, runner: Runner, chats: Chats, emit: Callable[[Event], None]) -> None:
        self.chat = Chat()
        self.busy = False
        self.stats: Stats | None = None
        self.reading: Reading | None = None
        self.autosave = Autosave(chats, lambda problem: emit(Notice(problem, error=True)))
        self._runner = runner
        self._emit = emit
        self._dropped = (0, 0)  # messages left out of the last prompt, and its context's size

    def open(self, chat: Chat) -> None:
        self._require_idle()
        self.chat, self.stats, self._dropped = chat, None, (0, 0)

    def send(self, text: str, settings: Settings, replacing: int | None = None) -> Future[Reply]:
        """With `replacing`, the message takes that one's place and what followed it goes."""
        message = Message("user", check_message(text))
        return self._turn([*self.chat.messages[:replacing], message], settings)

    def regenerate(self, settings: Settings) -> Future[Reply]:
        asked = [index for index, m in enumerate(self.chat.messages) if m.role == "user"]
        if not asked:
            raise DeckError("There is no message to answer yet.")
        return self._turn(self.chat.messages[: asked[-1] + 1], settings)

    def carry_on(self, settings: Settings) -> Future[Reply]:
        """Continue the last reply from where it stopped."""
        if not self.chat.messages:
            raise DeckError("There is no reply to continue yet.")
        return self._turn(list(self.chat.messages), settings)

    def _require_idle(self) -> None:
        if self.busy:
            raise DeckError("A reply is being written. Esc stops it.")

    def _turn(self, messages: list[Message], settings: Settings) -> Future[Reply]:
        self._require_idle()
        chat, before = self.chat, self.chat.messages
        added = [message for message in messages[-1:] if message not in before]
        if not before:
            chat.title = _title(messages[0].content)
        chat.messages, chat.system, chat.updated = messages, settings.system, time.time()
        self.busy, self.stats = True, None
        self.autosave.note(chat, added)
        return self._runner.submit(lambda: self._run(chat, before, added, settings))

    def _run(
        self, chat: Chat, before: list[Message], added: list[Message], settings: Settings
    ) -> Reply:
        kept = set(chat.messages)
        replaced = [message for message in before if message not in kept]
        answer = chat.messages[-1]
        if answer.role != "assistant":
            answer = Message("assistant", "")
        try:
            return self._answer(chat, answer, replaced, settings)
        except BaseException:
            if answer not in chat.messages:
                chat.messages = before
                self.autosave.note(chat, removed=added)
            raise
        finally:
            if answer not in chat.messages and not added:  # stopped before a new reply began
                chat.messages = before
            elif chat.messages is not before:
                self.autosave.note(chat, removed=replaced)
            self.busy, self.reading = False, None

    def _answer(
        self, chat: Chat, answer: Message, replaced: list[Message], settings: Settings
    ) -> Reply:
        runner = self._runner
        self.autosave.flush()
        if runner.target is None and runner.stopping():
            raise Cancelled
        loaded = runner.loaded_target().resident.loaded
        dropped = self._dropped[0] * (self._dropped[1] == loaded.n_ctx)
        dropped *= dropped < len(chat.messages) - 1  # an edit has gone back past that point
        request = Request([Turn(m.role, m.content) for m in chat.messages], settings, dropped)
        prompt = runner.prompt(request)
        self._dropped = (prompt.dropped, loaded.n_ctx)
        if prompt.dropped > dropped:
            self._emit(
                Notice(
                    f"The chat has outgrown the context of {loaded.n_ctx} tokens, so the model no "
                    f"longer sees its first {prompt.dropped} messages. They stay in the chat."
                )
            )

        def listen(event: Reading | Round) -> None:
            if isinstance(event, Reading):
                self.reading = event
                return
            self.reading, self.stats = None, event.stats
            if chat.messages[-1] is not answer:
                if event.stats.stop_reason == "cancelled":
                    return
                chat.messages = [*chat.messages, answer]
                self.autosave.note(chat, removed=replaced)
            _extend(answer, event)
            answer.details = answer.details | {
                "model": loaded.model.label,
                "draft": draft_label(runner.drafts.active),
                "stats": vars(event.stats),
            }
            chat.updated = time.time()
            self.autosave.note(chat, [answer])

        reply = runner.write(prompt, request, listen)
        if chat.messages[-1] is answer:
            answer.details = answer.details | {"seed": reply.seed}
            self.autosave.note(chat, [answer])
        return reply

    def close(self) -> None:
        self.autosave.close()


def _title(message: str) -> str:
    line = " ".join(message[: 4 * _TITLE_LENGTH].split())
    if len(line) <= _TITLE_LENGTH:
        return line
    return (line[:_TITLE_LENGTH].rpartition(" ")[0] or line[: _TITLE_LENGTH - 1]) + "…"


def _extend(answer: Message, event: Round) -> None:
    spans = answer.details.setdefault("spans", [])
    for token in event.tokens:
        if spans and spans[-1][1] == token.source and not token.rejected:
            spans[-1][0] += len(token.text)
        else:
            spans.append([len(token.text), token.source, token.rejected])
    answer.content += "".join(token.text for token in event.tokens)


def stats_of(message: Message) -> Stats | None:
    stored = message.details.get("stats")
    names = {field.name for field in dataclasses.fields(Stats)}
    return Stats(**{k: v for k, v in stored.items() if k in names}) if stored else None
